"""Has xarray decode and combine the files, and writes down the result as a recipe that needs none of them."""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, cast

import numpy as np
import xarray as xr

from sds.client.archives.chunking import chunked, chunks_end_to_end
from sds.client.archives.decoding import Decoding
from sds.client.archives.files import File
from sds.client.archives.options import COMBINING, DECODING
from sds.client.archives.sources import packing_of
from sds.client.archives.symbols import Joined, Stored, Symbol, TooIntricateError
from sds.core.columns import Array

_MAX_EAGER_BYTES = 16 << 20  # of variables that are no numbers, which the recipe holds itself


class UncombinedError(Exception):
    """Its argument says which file is the cause."""


def _combine(datasets: list[xr.Dataset], options: Mapping[str, Any]) -> xr.Dataset:
    given: dict[str, Any] = {"combine_attrs": "override", "concat_dim": None}
    given |= {key: options[key] for key in COMBINING & options.keys()}
    combine: Callable[..., xr.Dataset] = xr.combine_nested
    if given.pop("combine", "by_coords") == "by_coords":
        combine = cast("Callable[..., xr.Dataset]", xr.combine_by_coords)
        if given.pop("concat_dim") is not None:
            raise TooIntricateError  # for xarray to refuse in its own words
    return combine(datasets, **given)


class Combiner:
    def __init__(self, files: Sequence[File], options: Mapping[str, Any]) -> None:
        self._files, self._options = files, options
        self._decoder_attrs: dict[tuple[int, str], dict[str, Any]] = {}

    def _decode(self, file: File) -> xr.Dataset:
        decoding = {key: self._options[key] for key in DECODING & self._options.keys()}
        try:
            return xr.open_dataset(file, engine="store", cache=False, **decoding)
        except (TooIntricateError, OSError):
            raise
        except Exception as error:
            raise UncombinedError(f"while decoding {file.path}") from error

    def _with_symbols(self, number: int) -> tuple[xr.Dataset, int]:
        """And the bytes of the variables that have none."""
        file = self._files[number]
        dataset, eager_bytes = file.decoded.copy(), 0
        for name, variable in dataset.variables.items():
            raw = file.raw[str(name)]
            if "stored" in file.record["variables"][name] and not variable.dtype.hasobject:
                self._decoder_attrs[number, str(name)] = {
                    key: value
                    for key, value in raw.attrs.items()
                    if key not in variable.attrs or key == "units"
                }
                load = variable.copy(deep=False).to_numpy
                variable.data = Symbol(Stored(number, str(name)), variable.shape, variable.dtype, load)
            elif name not in dataset.dims:
                eager_bytes += variable.nbytes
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
        attrs = [self._decoder_attrs[origin.file, name] for origin in origins]
        return Decoding.describe(name, variables[0]["dtype"], attrs, self._options) | {
            "kind": "steps",
            "files": np.array([origin.file for origin in origins]),
            "lengths": np.array([symbol.shape[0] for symbol in symbols]),
            "packings": np.array([packing_of(each["dtype"], each["attrs"]) for each in variables]),
            "new_axis": origins[0].repeats > 0,
            "stored_dtype": variables[0]["stored_dtype"],
            "stored": b"".join(variable["stored"] for variable in variables),
        }

    def _kind_of_step(self, part: Symbol | Array) -> object:
        """Equal for those that can be steps of one run."""
        if not isinstance(part, Symbol) or not isinstance(origin := part.origin, Stored):
            return object()
        variable = self._files[origin.file].record["variables"][origin.name]
        return origin.name, origin.repeats > 0, variable["dtype"], variable["stored_dtype"]

    def _plan(self, array: Symbol | Array) -> dict[str, Any]:
        if not isinstance(array, Symbol):
            return {"kind": "values", "values": np.asarray(array)}
        origin = array.origin
        if isinstance(origin, Stored):
            return self._steps([array])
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

    def recipe(self, chunks: Any) -> dict[str, Any]:
        """Raises TooIntricateError or UncombinedError. With `chunks`, it has those of dask too."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            for file in self._files:
                file.decoded = self._decode(file)
            while_decoding, combined = len(caught), self._combined()
            model, sizes = (
                combined,
                {} if chunks is None else chunks_end_to_end(self._files, combined, chunks),
            )
            if sizes is None:
                del caught[while_decoding:]
                model = self._chunked(chunks)
                sizes = {name: v.chunks for name, v in model.variables.items() if v.chunks is not None}
            said = list(dict.fromkeys((each.category.__name__, str(each.message)) for each in caught))
            variables = {}
            for name, variable in model.variables.items():
                data = combined.variables[name].data
                lazy = isinstance(data, Symbol) and data.size > 0
                variables[name] = {
                    "dims": variable.dims,
                    "shape": variable.shape,
                    "dtype": variable.dtype,
                    "attrs": variable.attrs,
                    "encoding": variable.encoding,
                    "chunks": [np.array(each) for each in sizes[name]] if name in sizes else None,
                    "plan": self._plan(data) if lazy else {"kind": "values", "values": np.asarray(data)},
                }
        return {
            "variables": variables,
            "coords": list(model.coords),
            "indexed": list(model.xindexes),
            "attrs": model.attrs,
            "encoding": model.encoding,
            "warnings": said,
        }
