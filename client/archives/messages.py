"""Puts xarray's metadata and NumPy's arrays into the messages of archive.proto, and takes new copies out."""

import sys
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from sds.client.archives.errors import TooIntricateError
from sds.core.arrays.columns import Array, Dtype, dtype_of, dtype_text
from sds.proto import archive_pb2 as pb

_DATE_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def pack_dtype(dtype: Dtype) -> pb.Dtype:
    if not isinstance(dtype, np.dtype) or dtype.kind == "T":
        raise TooIntricateError
    metadata = None if dtype.metadata is None else dict(dtype.metadata)
    return pb.Dtype(description=dtype_text(dtype), metadata=pack(metadata))


def unpack_dtype(message: pb.Dtype) -> Dtype:
    dtype, metadata = dtype_of(message.description), unpack(message.metadata)
    return dtype if metadata is None else np.dtype(dtype, metadata=metadata)


def pack_array(array: Array) -> pb.Array:
    message = pb.Array(dtype=pack_dtype(array.dtype), shape=array.shape)
    if not array.dtype.hasobject:
        message.data = array.tobytes()
    elif all(type(item) is str for item in array.flat):
        message.strings.extend(array.flat)
    else:
        message.objects.extend(map(pack, array.ravel().tolist()))
    return message


def unpack_array(message: pb.Array) -> Array:
    dtype, shape = unpack_dtype(message.dtype), message.shape[:]
    if dtype.hasobject:
        return np.fromiter(message.strings[:] or map(unpack, message.objects), dtype).reshape(shape)
    return np.ndarray(shape, dtype, message.data).copy()


def pack_variable(name: str, variable: xr.Variable) -> pb.Variable:
    return pb.Variable(
        name=name,
        dims=map(str, variable.dims),
        shape=variable.shape,
        dtype=pack_dtype(variable.dtype),
        attrs=pack(variable.attrs),
        encoding=pack(variable.encoding),
    )


def unpack_variable(message: pb.Variable, data: Any) -> xr.Variable:
    return xr.Variable(tuple(message.dims), data, unpack(message.attrs), unpack(message.encoding))


def pack(value: Any) -> pb.Value:
    """Raises TooIntricateError for what would not come back the same."""
    kind = type(value)
    if value is None:
        return pb.Value()
    if kind in (bool, float, str, bytes) or (kind is int and value.bit_length() < 64):
        return pb.Value(**{kind.__name__: value})
    if kind in (list, tuple, set):
        fields: dict[str, Any] = {kind.__name__: pb.Items(values=map(pack, value))}
        return pb.Value(**fields)
    if kind is dict and all(type(key) is str for key in value):
        return pb.Value(dict=pb.Items(keys=list(value), values=map(pack, value.values())))
    if kind is np.ndarray:
        return pb.Value(array=pack_array(value))
    if isinstance(value, np.generic):
        return pb.Value(scalar=pack_array(np.array(value)))
    if isinstance(value, np.dtype):
        return pb.Value(dtype=pack_dtype(value))
    if value is str:
        return pb.Value(str_type=True)
    if (cftime := sys.modules.get("cftime")) and isinstance(value, cftime.datetime):
        date = pb.Date(cftime_class=kind.__name__, calendar=value.calendar, has_year_zero=value.has_year_zero)
        date.fields.extend(getattr(value, name) for name in _DATE_FIELDS)
        return pb.Value(date=date)
    raise TooIntricateError


@cache
def _date_class(name: str) -> Any:
    import cftime

    return {each.__name__: each for each in cftime.datetime.__subclasses__()}.get(name, cftime.datetime)


def _unpack_date(date: pb.Date) -> Any:
    kind = _date_class(date.cftime_class)
    return kind(*date.fields[:], calendar=date.calendar, has_year_zero=date.has_year_zero)


_UNPACKERS: dict[str, Any] = {
    "list": lambda items: list(map(unpack, items.values)),
    "tuple": lambda items: tuple(map(unpack, items.values)),
    "set": lambda items: set(map(unpack, items.values)),
    "dict": lambda items: dict(zip(items.keys, map(unpack, items.values), strict=True)),
    "array": unpack_array,
    "scalar": lambda array: unpack_array(array)[()],
    "dtype": unpack_dtype,
    "str_type": lambda _: str,
    "date": _unpack_date,
}


def unpack(message: pb.Value) -> Any:
    if (kind := message.WhichOneof("kind")) is None:
        return None
    return _UNPACKERS[kind](getattr(message, kind)) if kind in _UNPACKERS else getattr(message, kind)
