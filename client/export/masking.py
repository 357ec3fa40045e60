"""Finds the values that netCDF4-python takes as missing although no attribute lists them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from sds.client.export.variables import dtype_of, written_by_netcdf
from sds.core.arrays.columns import Array, Dtype


def default_fill(data: h5py.Dataset) -> Any:
    """It marks unwritten values where there is no _FillValue. Bytes have none."""
    stored = dtype_of(data)
    if "_FillValue" in data.attrs or not written_by_netcdf(data):
        return None
    if stored.kind == "f":
        return stored.type(15 * 2.0**119) if stored.itemsize >= 4 else None
    if stored.kind not in "iu" or stored.itemsize == 1:
        return None
    limits, wide = np.iinfo(stored), stored.itemsize == 8
    return stored.type(limits.min + 1 + wide if stored.kind == "i" else limits.max - wide)


def _limits(value: Any, count: int, stored: Dtype, meant: Dtype) -> list[Any]:
    """Empty unless the stored type holds them exactly."""
    given = np.ravel(value)
    if given.dtype.kind not in "iuf" or given.size != count:
        return []
    with np.errstate(invalid="ignore", over="ignore"):
        cast = given.astype(stored)
    return list(cast.astype(meant)) if np.array_equal(cast, given) else []


@dataclass(frozen=True)
class Mask:
    """Two that are equal hide the same stored values."""

    meant: Dtype  # the stored type, with the sign that _Unsigned gives it
    fill: Any
    least: Any
    most: Any

    @staticmethod
    def of(stored: Dtype, meant: Dtype, attributes: Mapping[str, Any], fill: Any) -> "Mask":
        least, most = _limits(attributes.get("valid_range"), 2, stored, meant) or [
            next(iter(_limits(attributes.get(key), 1, stored, meant)), None)
            for key in ("valid_min", "valid_max")
        ]
        return Mask(meant, fill if meant.kind == stored.kind else None, least, most)

    def causes(self) -> list[str]:
        ranged = self.least is not None or self.most is not None
        return ["netCDF's default fill value"] * (self.fill is not None) + [
            "outside the valid range"
        ] * ranged

    def hides(self, stored: Array) -> Array:
        values, hidden = stored.astype(self.meant, copy=False), np.zeros(stored.shape, bool)
        for compare, limit in ((np.equal, self.fill), (np.less, self.least), (np.greater, self.most)):
            if limit is not None:
                hidden |= compare(values, limit)
        return hidden
