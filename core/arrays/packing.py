"""Turns stored numbers into the values that they stand for, by the CF conventions as xarray applies them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sds.core.arrays.columns import Array, Dtype
from sds.core.arrays.netcdf import attribute_text
from sds.core.errors import SdsError

SCALING_ATTRIBUTES = ("scale_factor", "add_offset")
FILLS = ("_FillValue", "missing_value")
PACKING_ATTRIBUTES = (*SCALING_ATTRIBUTES, *FILLS, "_Unsigned")


def numbers_in(value: Any) -> list[Any]:
    """NaN is left out: as a fill value, it stands for itself."""
    values = np.ravel(value)
    return list(values[values == values]) if values.dtype.kind in "iuf" else []


def odd_scaling(attributes: Mapping[str, Any]) -> list[str]:
    """The attributes that should scale the values, but are not one number."""
    return [key for key in SCALING_ATTRIBUTES if key in attributes and len(numbers_in(attributes[key])) != 1]


def packed_by(stored: Dtype, attributes: Mapping[str, Any]) -> list[str]:
    """The attributes that make the values differ from the stored numbers."""
    if stored.kind not in "iuf":
        return []
    names = [name for name in SCALING_ATTRIBUTES if name in attributes]
    names += [name for name in FILLS if numbers_in(attributes.get(name))]
    if (stored.kind, attribute_text(attributes.get("_Unsigned"))) in (("i", "true"), ("u", "false")):
        names.append("_Unsigned")
    return names


def _float_type(stored: Dtype, scale: Any, offset: Any) -> Dtype:
    if scale is None and offset is None:
        return stored if stored.kind == "f" else np.dtype("f4" if stored.itemsize <= 2 else "f8")
    if scale is None or scale.dtype.kind != "f":
        return np.dtype("f8")
    wide_integers = stored.kind in "iu" and stored.itemsize == 4
    return np.dtype(
        scale.dtype if offset is None or (offset.dtype == scale.dtype and not wide_integers) else "f8"
    )


@dataclass(frozen=True)
class Packing:
    """Two that are equal give equal values."""

    meant: Dtype  # the stored type, with the sign that _Unsigned gives it
    dtype: Dtype  # of the values
    scale: Any
    offset: Any
    fills: frozenset[Any]

    @staticmethod
    def of(name: str, stored: Dtype, attributes: Mapping[str, Any]) -> "Packing":
        """`stored` is a type of numbers. `name` is for the message."""
        used, meant = packed_by(stored, attributes), np.dtype(f"{stored.kind}{stored.itemsize}")
        if odd := odd_scaling(attributes):
            raise SdsError(f"cannot unpack {name}: its {odd[0]} is not one number; correct the attribute")
        scale, offset = (
            numbers_in(attributes[key])[0] if key in used else None for key in SCALING_ATTRIBUTES
        )
        fills = {key: numbers_in(attributes.get(key)) for key in FILLS}
        if "_Unsigned" in used:
            meant = np.dtype(f"{'u' if stored.kind == 'i' else 'i'}{stored.itemsize}")
            fills["_FillValue"] = [fill.astype(meant) for fill in fills["_FillValue"]]
        dtype = _float_type(meant, scale, offset) if set(used) - {"_Unsigned"} else meant
        return Packing(meant, dtype, scale, offset, frozenset().union(*fills.values()))

    def _widened(self, stored: Array) -> Array:
        will_change = bool(self.fills) or self.scale is not None or self.offset is not None
        return stored.astype(self.meant, copy=False).astype(self.dtype, copy=will_change)

    def _scaled(self, values: Array) -> Array:
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def unpack(self, stored: Array) -> Array:
        """Fill values become NaN. NumPy warns of an overflow, as it does under xarray."""
        values = self._widened(stored)
        for fill in self.fills:
            values[values == fill] = np.nan
        return self._scaled(values)

    @np.errstate(over="ignore", invalid="ignore")
    def unpack_bounds(self, least: Array, most: Array) -> tuple[Array, Array, Array]:
        """Bounds on the values of stretches with these stored bounds, and where one may be NaN."""
        low, high = self._widened(least), self._widened(most)
        if least.dtype.kind != self.meant.kind:  # the other sign wraps around
            wraps = least.astype(self.meant) > most.astype(self.meant)
            low[wraps], high[wraps] = np.iinfo(self.meant).min, np.iinfo(self.meant).max
        has_nan = np.zeros(len(low), bool)
        for fill in self.fills:
            has_nan |= (low <= fill) & (fill <= high)
        low, high = self._scaled(low), self._scaled(high)
        if (unknown := (low != low) | (high != high)).any():  # such as infinity times 0
            low[unknown], high[unknown] = -np.inf, np.inf
        return np.minimum(low, high), np.maximum(low, high), has_nan | unknown
