"""Has xarray decode and combine the files, and writes down the result as a recipe that needs none of them."""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, cast

import numpy as np
import xarray as xr

from sds.client.archives.chunking import chunked, chunks_end_to_end
from sds.client.archives.decoding import plan_decoding
from sds.client.archives.errors import RefusedError, TooIntricateError, library_may_refuse
from sds.client.archives.files import File
from sds.client.archives.messages import pack, pack_array, pack_variable, unpack_dtype
from sds.client.archives.nesting import nested
from sds.client.archives.options import COMBINING
from sds.client.archives.symbols import Patched, Repeated, Stored, Symbol, Taken
from sds.core.arrays.columns import Array
from sds.proto import archive_pb2 as pb

_MAX_EAGER_BYTES = 16 << 20  # of variables that are no numbers, which the recipe holds itself


def _combine(datasets: list[xr.Dataset], options: Mapping[str, Any]) -> xr.Dataset:
    given: dict[str, Any] = {"combine_attrs": "override", "concat_dim": None}
    given |= {key: options[key] for key in COMBINING & options.keys()}
    combine: Callable[..., xr.Dataset] = xr.combine_nested
    if given.pop("combine", "by_coords") == "by_coords":
        combine = cast("Callable[..., xr.Dataset]", xr.combine_by_coords)
        if given.pop("concat_dim") is not None or "nesting" in options:
            raise TooIntricateError  # for xarray to refuse in its own words
    with library_may_refuse():
        return combine(nested(datasets, options["nesting"]) if "nesting" in options else datasets, **given)


def _with_indexes(dataset: xr.Dataset) -> xr.Dataset:
    """As `open_dataset` adds them, but without aligning the Dataset with its own coordinates."""
    coords = xr.Coordinates({name: v for name, v in dataset.variables.items() if v.dims == (name,)})
    return dataset._replace({**dataset.variables, **coords.variables}, indexes=dict(coords.xindexes))


def _is_lazy(file: File, name: str) -> bool:
    """xarray reads strings of variable length when it opens a file."""
    return not unpack_dtype(file.variables[name].dtype).hasobject


def _files_in(plan: pb.Plan) -> set[int]:
    return set(plan.files).union(*map(_files_in, plan.parts))


class Combiner:
    def __init__(
        self, files: Sequence[File], options: Mapping[str, Any], decoders: Mapping[str, Any]
    ) -> None:
        self._files, self._options, self._decoders = files, options, decoders
        self._has_warned = False
        self._compared: set[Hashable] = set()

    def _decode(self, file: File) -> xr.Dataset:
        file.note_use()
        with library_may_refuse(f"while decoding {file.path}"):
            options = {"cache": False, "create_default_indexes": False, **self._decoders}
            return _with_indexes(xr.open_dataset(file, engine="store", **options))

    def _is_for_read_path(self, origin: Stored) -> bool:
        file = self._files[origin.file]
        return origin.name in file.record.storage and not file.decoded.variables[origin.name].dtype.hasobject

    def _load(self, name: Hashable, variable: xr.Variable) -> Array:
        self._compared.add(name)
        return variable.to_numpy()

    def _with_symbols(self, number: int) -> tuple[xr.Dataset, int]:
        """And the bytes of the variables whose values the recipe has to hold."""
        file = self._files[number]
        dataset, eager_bytes = file.decoded.copy(), 0
        for name, variable in dataset.variables.items():
            origin = Stored(number, str(name))
            if name not in dataset.dims and not self._is_for_read_path(origin):
                eager_bytes += variable.nbytes
            if variable.ndim and variable.size and name not in dataset.xindexes and _is_lazy(file, str(name)):
                load = partial(self._load, name, variable.copy(deep=False))
                variable.data = Symbol(origin, variable.shape, variable.dtype, load)
        return dataset, eager_bytes

    def _culprit(self, datasets: list[xr.Dataset], error: Exception) -> str:
        """The first file with which the same error comes."""

        def fails(last: int) -> bool:
            try:
                _combine(datasets[: last + 1], self._options)
            except (RefusedError, TooIntricateError) as other:
                first, second = (each.__cause__ or each for each in (error, other))
                return type(first) is type(second) and str(first)[:24] == str(second)[:24]
            return False

        number = bisect_left(range(len(datasets) - 1), True, key=fails)
        earlier = self._files[0].path if number == 1 else f"the {number} files before it"
        return f"while combining {self._files[number].path}" + f" with {earlier}" * (number > 0)

    def _combined(self) -> xr.Dataset:
        datasets, eager_bytes = zip(*map(self._with_symbols, range(len(self._files))), strict=True)
        if sum(eager_bytes) > _MAX_EAGER_BYTES:
            raise TooIntricateError
        try:
            return _combine(list(datasets), self._options)
        except (RefusedError, TooIntricateError) as error:
            if "nesting" in self._options:  # the first few files are no archive of their own
                raise
            raise RefusedError(self._culprit(list(datasets), error)) from error

    def _steps(self, symbols: Sequence[Symbol]) -> pb.Plan:
        origins = [each.origin for each in symbols if isinstance(each.origin, Stored)]
        name, files = origins[0].name, [self._files[origin.file] for origin in origins]
        attrs = [file.attrs_for_decoding(name) for file in files]
        decoded = [file.decoded.variables[name] for file in files]
        dtype = unpack_dtype(files[0].variables[name].dtype)
        decoding = plan_decoding(name, dtype, attrs, decoded, self._decoders)
        decoding.has_warned = self._has_warned
        stored = [file.record.storage[name] for file in files]
        storage = pb.Storage(
            descriptions=b"".join(each.descriptions for each in stored),
            dtype=stored[0].dtype,
            filters=sorted({number for each in stored for number in each.filters}),
        )
        steps = pb.Plan.Steps(name=name, new_axis=origins[0].repeats > 0, storage=storage, decoding=decoding)
        steps.lengths.extend(symbol.shape[0] for symbol in symbols)
        return pb.Plan(steps=steps, files=[origin.file for origin in origins])

    def _remembered(self, origin: Stored, shape: tuple[int, ...]) -> pb.Plan:
        with library_may_refuse():
            values = pack_array(self._files[origin.file].decoded.variables[origin.name].values)
        remembered = pb.Plan.Remembered(name=origin.name, values=values, shape=shape)
        return pb.Plan(remembered=remembered, files=[origin.file])

    def _kind_of_step(self, part: Symbol | Array) -> object:
        """Equal for those that can be steps of one run."""
        if not isinstance(part, Symbol) or not isinstance(origin := part.origin, Stored):
            return object()
        if not self._is_for_read_path(origin):
            return object()
        file, name = self._files[origin.file], origin.name
        return name, origin.repeats > 0, file.variables[name].dtype, file.record.storage[name].dtype

    def _plan(self, array: Symbol | Array) -> pb.Plan:
        if not isinstance(array, Symbol):
            return pb.Plan(values=pack_array(np.asarray(array)))
        origin = array.origin
        if isinstance(origin, Stored):
            if self._is_for_read_path(origin):
                return self._steps([array])
            return self._remembered(origin, array.shape)
        if isinstance(origin, Patched):
            return pb.Plan(values=pack_array(origin.values), parts=map(self._plan, origin.parts))
        if isinstance(origin, Repeated):
            return pb.Plan(repeated=True, parts=[self._plan(origin.part)])
        if isinstance(origin, Taken):
            indices = (
                origin.indices % origin.part.shape[origin.axis] if origin.fill is None else origin.indices
            )
            taken = pb.Plan.Taken(axis=origin.axis, indices=pack_array(indices), fill=pack(origin.fill))
            return pb.Plan(taken=taken, parts=[self._plan(origin.part)])
        parts = [part for part in origin.parts if part.shape[origin.axis]]
        kind_of = self._kind_of_step if origin.axis == 0 else lambda _: object()
        runs: list[Any] = [list(run) for _, run in groupby(parts, kind_of)]
        plans = [self._steps(run) if len(run) > 1 else self._plan(run[0]) for run in runs]
        lengths = [sum(part.shape[origin.axis] for part in run) for run in runs]
        joined = pb.Plan.Joined(axis=origin.axis, lengths=lengths)
        return plans[0] if len(plans) == 1 else pb.Plan(joined=joined, parts=plans)

    def _chunked(self, chunks: Any) -> xr.Dataset:
        """What `open_mfdataset` itself makes of the files."""
        import dask.config

        with dask.config.set(scheduler="synchronous"):
            return _combine([chunked(file, chunks) for file in self._files], self._options)

    def _plan_of(self, name: str, variable: xr.Variable, is_loaded: bool) -> pb.Plan:
        """What xarray has read by now must outlast its files, and the rest must follow their changes."""
        if not variable.ndim and not variable._in_memory:
            source = variable.encoding.get("source")
            number = next((n for n, file in enumerate(self._files) if file.path == source), None)
            if number is None:
                raise TooIntricateError
            if _is_lazy(self._files[number], name):
                return self._remembered(Stored(number, name), ())
        with library_may_refuse():
            data = np.asarray(variable.data) if is_loaded or not variable.size else variable.data
        return self._plan(data)

    def _files_held_by(self, name: str, plan: pb.Plan, is_chunked: bool) -> list[int]:
        """A merged variable needs only its first file's values, but dask keeps all its files open."""
        if is_chunked and plan.HasField("values") and not plan.parts:
            having = (pair for pair in enumerate(self._files) if name in pair[1].variables)
            return [number for number, file in having if _is_lazy(file, name)]
        return sorted(_files_in(plan))

    def _in_order_of_use(self) -> list[int]:
        return sorted(range(len(self._files)), key=lambda number: self._files[number].last_use)

    def recipe(self, chunks: Any) -> pb.Recipe:
        """Raises LeftToXarrayError. With `chunks`, it has dask's too."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            for file in self._files:
                file.decoded = self._decode(file)
            while_decoding, self._has_warned = len(caught), bool(caught)
            model = combined = self._combined()
            order = self._in_order_of_use()
            sizes = {} if chunks is None else chunks_end_to_end(self._files, combined, chunks, self._compared)
            if sizes is None:
                del caught[while_decoding:]
                model, order = self._chunked(chunks), self._in_order_of_use()
                sizes = {name: v.chunks for name, v in model.variables.items() if v.chunks is not None}
            said = [(each.category.__module__, each.category.__name__, str(each.message)) for each in caught]
            variables = []
            for name, variable in model.variables.items():
                is_chunked, is_loaded = name in sizes, chunks is not None and name not in sizes
                plan = self._plan_of(str(name), combined.variables[name], is_loaded)
                variables.append(
                    pb.Recipe.Combined(
                        variable=pack_variable(str(name), variable),
                        plan=plan,
                        files=self._files_held_by(str(name), plan, is_chunked),
                        is_chunked=is_chunked,
                        chunks=[pack_array(np.array(each)) for each in sizes.get(name, ())],
                    )
                )
        return pb.Recipe(
            variables=variables,
            coords=map(str, model.coords),
            indexed=map(str, model.xindexes),
            attrs=pack(model.attrs),
            encoding=pack(model.encoding),
            warnings=pack(list(dict.fromkeys(said))),
            order=order,
        )
