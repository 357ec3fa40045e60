"""The types of a table's columns, and the bounds that index records hold for them."""

from ast import literal_eval
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from sds.core import native

Array = NDArray[Any]
Dtype = np.dtype[Any]

_BOUND_WORDS = (3, 4, 6)  # minimum, maximum and flags, among the eight words of an index record


@lru_cache(256)
def dtype_text(dtype: Dtype) -> str:
    return repr(dtype_to_descr(np.lib.format.drop_metadata(dtype)))


@lru_cache(256)
def dtype_of(text: str) -> Dtype:
    return np.dtype(text[1:-1]) if text.startswith("'") else descr_to_dtype(literal_eval(text))


def is_number(dtype: Dtype) -> bool:
    """Such columns can be keys, and have bounds."""
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def tile_bounds(values: Array, tile_rows: int) -> NDArray[np.uint64]:
    """For ReplicaWriter.write."""
    whole = len(values) - len(values) % tile_rows
    native_type = values.dtype.newbyteorder("=")
    parts = [part for part in (values[:whole].reshape(-1, tile_rows), values[None, whole:]) if part.size]
    result = np.zeros((-(-len(values) // tile_rows), 3), np.uint64)
    with np.errstate(invalid="ignore"):
        least, most = (
            np.concatenate([extreme(part, axis=1) for part in parts]) for extreme in (np.min, np.max)
        )
        has_nan = least != least
        for tile in np.flatnonzero(has_nan):
            tile_values = values[tile * tile_rows : (tile + 1) * tile_rows]
            if len(numbers := tile_values[tile_values == tile_values]):
                least[tile], most[tile] = numbers.min(), numbers.max()
    result[:, 0], result[:, 1] = (
        each.astype(native_type).view(f"u{native_type.itemsize}") for each in (least, most)
    )
    result[:, 2] = native.HAS_BOUNDS | native.HAS_NAN * has_nan
    return result


def stored_bounds(index: bytes, dtype: Dtype) -> tuple[Array, Array, NDArray[np.bool_]] | None:
    """Each tile's least and greatest value, and whether it also has a NaN."""
    words = np.frombuffer(index, np.uint64).reshape(-1, 8)
    least, most, flags = (words[:, word] for word in _BOUND_WORDS)
    if not (flags & native.HAS_BOUNDS).all():
        return None
    least, most = (each.astype(f"u{dtype.itemsize}").view(dtype.newbyteorder("=")) for each in (least, most))
    return least, most, flags & native.HAS_NAN != 0
