"""netCDF-4 files with the names and packings that plain HDF5 gets wrong."""

import netCDF4
import numpy as np

ROWS = 2000


def add(group, name, dimensions, stored, **attributes):
    dtype = str if stored.dtype == object else stored.dtype
    variable = group.createVariable(
        name, dtype, dimensions.split(), fill_value=attributes.pop("_FillValue", None)
    )
    variable.set_auto_maskandscale(False)
    variable[...] = stored
    variable.setncatts(attributes)


def write_stations(path, bare_length=3, labels=True):
    """A table. Its column x has the name of a dimension, and no dimension has values."""
    rng = np.random.default_rng(0)
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("row", ROWS)
        file.createDimension("x", bare_length)
        add(file, "x", "row", rng.normal(size=ROWS), _FillValue=np.nan)
        packing = {"scale_factor": np.float32(-0.1), "add_offset": np.float32(3), "_FillValue": 7}
        add(file, "t", "row", rng.integers(-50, 50, ROWS, "i2"), **packing)
        add(file, "count", "row", rng.integers(0, 9, ROWS, "i4"), missing_value=np.array([1, 2], "i4"))
        add(file, "byte", "row", rng.integers(-128, 128, ROWS, "i1"), _Unsigned="true", _FillValue=-1)
        add(file, "wide", "row", rng.integers(0, 9, ROWS, "i4"), scale_factor=np.float32(0.3))
        add(file, "moved", "row", rng.random(ROWS, "f4"), add_offset=1.5)
        if labels:
            add(file, "label", "row", np.array([f"s{n}" for n in range(ROWS)], object))
            add(file, "vector", "row x", rng.random((ROWS, bare_length)), coordinates="label")
    return path
