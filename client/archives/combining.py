"""Has xarray decode and combine the files, and writes down the result as a recipe that needs none of them."""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, cast

import numpy as np
import xarray as xr

from sds.client.archives.chunking import chunked, chunks_end_to_end
from sds.client.archives.decoding import describe_decoding
from sds.client.archives.errors import ScatteredError, TooIntricateError, UncombinedError
from sds.client.archives.files import File
from sds.client.archives.options import COMBINING
from sds.client.archives.symbols import Joined, Patched, Stored, Symbol
from sds.core.arrays.columns import Array

_MAX_EAGER_BYTES = 16 << 20  # of variables that are no numbers, which the recipe holds itself


def _combine(datasets: list[xr.Dataset], options: Mapping[str, Any]) -> xr.Dataset:
    given: dict[str, Any] = {"combine_attrs": "override", "concat_dim": None}
    given |= {key: options[key] for key in COMBINING & options.keys()}
    combine: Callable[..., xr.Dataset] = xr.combine_nested
    if given.pop("combine", "by_coords") == "by_coords":
        combine = cast("Callable[..., xr.Dataset]", xr.combine_by_coords)
        if given.pop("concat_dim") is not None:
            raise TooIntricateError  # for xarray to refuse in its own words
    return combine(datasets, **given)


def _is_lazy(file: File, name: str) -> bool:
    """xarray reads strings of variable length when it opens a file."""
    return not file.record["variables"][name]["dtype"].hasobject


def _files_in(plan: Mapping[str, Any]) -> set[int]:
    if plan["kind"] == "steps":
        return set(plan["files"].tolist())
    if plan["kind"] == "remembered":
        return {plan["file"]}
    return set().union(*map(_files_in, [plan["part"]] if "part" in plan else plan.get("parts", [])))


class Combiner:
    def __init__(
        self, files: Sequence[File], options: Mapping[str, Any], decoders: Mapping[str, Any]
    ) -> None:
        self._files, self._options, self._decoders = files, options, decoders
        self._has_warned = False

    def _decode(self, file: File) -> xr.Dataset:
        file.note_use()
        try:
            return xr.open_dataset(file, engine="store", cache=False, **self._decoders)
        except (TooIntricateError, ScatteredError, OSError):
            raise
        except Exception as error:
            raise UncombinedError(f"while decoding {file.path}") from error

    def _is_for_read_path(self, origin: Stored) -> bool:
        file = self._files[origin.file]
        is_stored = "stored" in file.record["variables"][origin.name]
        return is_stored and not file.decoded.variables[origin.name].dtype.hasobject

    def _with_symbols(self, number: int) -> tuple[xr.Dataset, int]:
        """And the bytes of the variables whose values the recipe has to hold."""
        file = self._files[number]
        dataset, eager_bytes = file.decoded.copy(), 0
        for name, variable in dataset.variables.items():
            origin = Stored(number, str(name))
            if name not in dataset.dims and not self._is_for_read_path(origin):
                eager_bytes += variable.nbytes
            if variable.ndim and variable.size and name not in dataset.xindexes and _is_lazy(file, str(name)):
                load = variable.copy(deep=False).to_numpy
                variable.data = Symbol(origin, variable.shape, variable.dtype, load)
        return dataset, eager_bytes

    def _culprit(self, datasets: list[xr.Dataset], error: Exception) -> str:
        """The first file with which the same error comes."""

        def fails(last: int) -> bool:
            try:
                _combine(datasets[: last + 1], self._options)
            except Exception as other:
                return type(other) is type(error) and str(other)[:24] == str(error)[:24]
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
        except Exception as error:
            raise UncombinedError(self._culprit(list(datasets), error)) from error

    def _steps(self, symbols: Sequence[Symbol]) -> dict[str, Any]:
        origins = [each.origin for each in symbols if isinstance(each.origin, Stored)]
        name = origins[0].name
        variables = [self._files[origin.file].record["variables"][name] for origin in origins]
        attrs = [self._files[origin.file].attrs_for_decoding(name) for origin in origins]
        left = [self._files[origin.file].decoded.variables[name].attrs for origin in origins]
        return describe_decoding(name, variables[0]["dtype"], attrs, left, self._decoders) | {
            "has_warned": self._has_warned,
            "kind": "steps",
            "files": np.array([origin.file for origin in origins]),
            "lengths": np.array([symbol.shape[0] for symbol in symbols]),
            "filters": sorted({number for each in variables for number in each["filters"]}),
            "new_axis": origins[0].repeats > 0,
            "stored_dtype": variables[0]["stored_dtype"],
            "stored": b"".join(variable["stored"] for variable in variables),
        }

    def _remembered(self, origin: Stored, shape: tuple[int, ...]) -> dict[str, Any]:
        values = self._files[origin.file].decoded.variables[origin.name].values
        return {
            "kind": "remembered",
            "file": origin.file,
            "name": origin.name,
            "shape": shape,
            "values": values,
        }

    def _kind_of_step(self, part: Symbol | Array) -> object:
        """Equal for those that can be steps of one run."""
        if not isinstance(part, Symbol) or not isinstance(origin := part.origin, Stored):
            return object()
        if not self._is_for_read_path(origin):
            return object()
        variable = self._files[origin.file].record["variables"][origin.name]
        return origin.name, origin.repeats > 0, variable["dtype"], variable["stored_dtype"]

    def _plan(self, array: Symbol | Array) -> dict[str, Any]:
        if not isinstance(array, Symbol):
            return {"kind": "values", "values": np.asarray(array)}
        origin = array.origin
        if isinstance(origin, Stored):
            return (
                self._steps([array])
                if self._is_for_read_path(origin)
                else self._remembered(origin, array.shape)
            )
        if isinstance(origin, Patched):
            return {"kind": "patched", "values": origin.values, "parts": list(map(self._plan, origin.parts))}
        if not isinstance(origin, Joined):
            indices = (
                origin.indices if origin.fill is not None else origin.indices % origin.part.shape[origin.axis]
            )
            part = self._plan(origin.part)
            return {
                "kind": "taken",
                "axis": origin.axis,
                "indices": indices,
                "fill": origin.fill,
                "part": part,
            }
        parts = [part for part in origin.parts if part.shape[origin.axis]]
        kind_of = self._kind_of_step if origin.axis == 0 else lambda _: object()
        runs: list[Any] = [list(run) for _, run in groupby(parts, kind_of)]
        plans = [self._steps(run) if len(run) > 1 else self._plan(run[0]) for run in runs]
        lengths = np.array([sum(part.shape[origin.axis] for part in run) for run in runs])
        return (
            plans[0]
            if len(plans) == 1
            else {"kind": "joined", "axis": origin.axis, "lengths": lengths, "parts": plans}
        )

    def _chunked(self, chunks: Any) -> xr.Dataset:
        """What `open_mfdataset` itself makes of the files."""
        import dask.config

        with dask.config.set(scheduler="synchronous"):
            return _combine([chunked(file, chunks) for file in self._files], self._options)

    def _plan_of(self, name: str, variable: xr.Variable, is_loaded: bool) -> dict[str, Any]:
        """What xarray has read by now must outlast its files, and the rest must follow their changes."""
        if not variable.ndim and not variable._in_memory:
            number = [file.path for file in self._files].index(variable.encoding["source"])
            if _is_lazy(self._files[number], name):
                return self._remembered(Stored(number, name), ())
        data = variable.data
        return self._plan(np.asarray(data) if is_loaded or not data.size else data)

    def _files_held_by(self, name: str, plan: Mapping[str, Any], is_chunked: bool) -> list[int]:
        """A merged variable needs only its first file's values, but dask keeps all its files open."""
        if is_chunked and plan["kind"] == "values":
            having = (pair for pair in enumerate(self._files) if name in pair[1].record["variables"])
            return [number for number, file in having if _is_lazy(file, name)]
        return sorted(_files_in(plan))

    def _in_order_of_use(self) -> Array:
        return np.argsort([file.last_use for file in self._files])

    def recipe(self, chunks: Any) -> dict[str, Any]:
        """Raises TooIntricateError, ScatteredError or UncombinedError. With `chunks`, it has dask's too."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            for file in self._files:
                file.decoded = self._decode(file)
            while_decoding, self._has_warned = len(caught), bool(caught)
            model = combined = self._combined()
            order = self._in_order_of_use()
            sizes = {} if chunks is None else chunks_end_to_end(self._files, combined, chunks)
            if sizes is None:
                del caught[while_decoding:]
                model, order = self._chunked(chunks), self._in_order_of_use()
                sizes = {name: v.chunks for name, v in model.variables.items() if v.chunks is not None}
            said = [(each.category.__module__, each.category.__name__, str(each.message)) for each in caught]
            variables = {}
            for name, variable in model.variables.items():
                is_loaded = chunks is not None and name not in sizes
                plan = self._plan_of(str(name), combined.variables[name], is_loaded)
                variables[name] = {
                    "dims": variable.dims,
                    "shape": variable.shape,
                    "dtype": variable.dtype,
                    "attrs": variable.attrs,
                    "encoding": variable.encoding,
                    "chunks": [np.array(each) for each in sizes[name]] if name in sizes else None,
                    "plan": plan,
                    "files": np.array(self._files_held_by(str(name), plan, name in sizes), int),
                }
        return {
            "variables": variables,
            "coords": list(model.coords),
            "indexed": list(model.xindexes),
            "attrs": model.attrs,
            "encoding": model.encoding,
            "warnings": list(dict.fromkeys(said)),
            "order": order,
        }
