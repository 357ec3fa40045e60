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
    message = pb.Dtype(description=dtype_text(dtype), spells_out_order=dtype.byteorder == "<")
    _put(None if dtype.metadata is None else dict(dtype.metadata), message.metadata)
    if dtype.names:
        message.is_aligned = dtype.isalignedstruct
        if repr(unpack_dtype(message)) != repr(dtype):  # as for one that holds another
            raise TooIntricateError
    return message


def unpack_dtype(message: pb.Dtype) -> Dtype:
    dtype, metadata = dtype_of(message.description), unpack(message.metadata)
    dtype = dtype.newbyteorder("<") if message.spells_out_order else dtype
    if message.is_aligned and dtype.fields:
        formats, offsets = zip(*(each[:2] for each in dtype.fields.values()), strict=True)
        fields: Any = {
            "names": dtype.names,
            "formats": formats,
            "offsets": offsets,
            "itemsize": dtype.itemsize,
        }
        dtype = np.dtype(fields, align=True)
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


def _put(value: Any, message: pb.Value) -> None:
    """In place, which is quicker than making a message of each item and copying it."""
    kind = type(value)
    if kind in (bool, float, str, bytes) or (kind is int and value.bit_length() < 64):
        try:
            setattr(message, kind.__name__, value)
        except UnicodeError:  # h5py keeps bytes that are not UTF-8 as surrogates
            raise TooIntricateError from None
    elif kind in (list, tuple, set) or (kind is dict and all(type(key) is str for key in value)):
        (items := getattr(message, kind.__name__)).SetInParent()
        items.keys.extend(value if kind is dict else ())
        for each in value.values() if kind is dict else value:
            _put(each, items.values.add())
    elif kind is np.ndarray:
        message.array.CopyFrom(pack_array(value))
    elif isinstance(value, np.generic):
        message.scalar.CopyFrom(pack_array(np.array(value)))
    elif isinstance(value, np.dtype):
        message.dtype.CopyFrom(pack_dtype(value))
    elif value is str:
        message.str_type = True
    elif (cftime := sys.modules.get("cftime")) and isinstance(value, cftime.datetime):
        date = message.date
        date.cftime_class, date.calendar = kind.__name__, value.calendar
        date.has_year_zero = value.has_year_zero
        date.fields.extend(getattr(value, name) for name in _DATE_FIELDS)
    elif value is not None:
        raise TooIntricateError


def pack(value: Any) -> pb.Value:
    """Raises TooIntricateError for what would not come back the same."""
    _put(value, message := pb.Value())
    return message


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
