"""Writes metadata and coordinates as JSON and raw bytes. docs/formats.md describes the result."""

import json
import sys
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, drop_metadata, dtype_to_descr

from sds.core import native

_DATE_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")
_SHARED_BYTES = 4096  # larger arrays are read-only views, so that equal coordinates take memory once


class NotStorableError(Exception):
    pass


class _Packer:
    def __init__(self) -> None:
        self.blobs: dict[bytes, int] = {}

    def _blob(self, data: bytes) -> int:
        return self.blobs.setdefault(data, len(self.blobs))

    def _dtype(self, dtype: np.dtype[Any]) -> Any:
        if dtype.kind == "T":
            raise NotStorableError(dtype)
        metadata = None if dtype.metadata is None else dict(dtype.metadata)
        return {"dtype": self.pack([dtype_to_descr(drop_metadata(dtype)), metadata])}

    def _array(self, array: np.ndarray[Any, Any]) -> Any:
        if array.dtype.hasobject:
            return {"objects": [self._dtype(array.dtype), array.shape, self.pack(array.ravel().tolist())]}
        return {"array": [self._dtype(array.dtype), array.shape, self._blob(array.tobytes())]}

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is list:
            return list(map(self.pack, value))
        if kind in (tuple, set):
            return {kind.__name__: list(map(self.pack, value))}
        if kind is dict:
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if kind is bytes:
            return {"bytes": self._blob(value)}
        if kind is np.ndarray:
            return self._array(value)
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.array(value))}
        if isinstance(value, np.dtype):
            return self._dtype(value)
        if value is str:
            return {"str": None}
        if (cftime := sys.modules.get("cftime")) and isinstance(value, cftime.datetime):
            fields = [getattr(value, name) for name in _DATE_FIELDS]
            return {"date": [kind.__name__, value.calendar, value.has_year_zero, *fields]}
        raise NotStorableError(kind)


def dumps(value: Any) -> bytes:
    """Sealed. Raises NotStorableError."""
    packer = _Packer()
    text = json.dumps(packer.pack(value), separators=(",", ":")).encode()
    lengths = json.dumps([len(text), *map(len, packer.blobs)]).encode()
    return native.seal(native.Format.ARCHIVE, b"".join([lengths, b"\n", text, *packer.blobs]))


def _date(name: str, calendar: str, has_year_zero: bool, *fields: int) -> Any:
    cftime = import_module("cftime")
    kind = {each.__name__: each for each in cftime.datetime.__subclasses__()}.get(name, cftime.datetime)
    return kind(*fields, calendar=calendar, has_year_zero=has_year_zero)


def _dtype(description: Any, metadata: dict[str, Any] | None) -> np.dtype[Any]:
    dtype = descr_to_dtype(description)
    return dtype if metadata is None else np.dtype(dtype, metadata=metadata)


def _objects(dtype: np.dtype[Any], shape: list[int], items: list[Any]) -> Any:
    return np.fromiter(items, dtype, len(items)).reshape(shape)


def loads(sealed: bytes) -> Any:
    """Raises DamagedError, also for the version of a later release."""
    found = native.unseal(native.Format.ARCHIVE, sealed)
    if found is None:
        raise native.DamagedError("it is truncated")
    stored, first = memoryview(found[0]), found[0].index(b"\n") + 1
    ends = accumulate(json.loads(found[0][:first]), initial=first)
    text, *blobs = (stored[start:end] for start, end in pairwise(ends))

    def array(dtype: np.dtype[Any], shape: list[int], number: int) -> Any:
        view = np.ndarray(shape, dtype, blobs[number])
        return view.copy() if view.nbytes <= _SHARED_BYTES else view

    makers: dict[str, Any] = {
        "tuple": tuple,
        "set": set,
        "dict": dict,
        "bytes": lambda number: bytes(blobs[number]),
        "array": lambda parts: array(*parts),
        "scalar": lambda boxed: boxed[()],
        "dtype": lambda parts: _dtype(*parts),
        "objects": lambda parts: _objects(*parts),
        "str": lambda _: str,
        "date": lambda parts: _date(*parts),
    }
    return json.loads(bytes(text), object_pairs_hook=lambda pairs: makers[pairs[0][0]](pairs[0][1]))
