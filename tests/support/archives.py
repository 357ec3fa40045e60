"""Archives of netCDF files, and what it means for SDS to open one as xarray does."""

import pickle
import textwrap
import warnings

import netCDF4
import numpy as np
import xarray as xr

from support.originals import settle
from support.site import python

GRID = 30, 40


def write_day(path, day, steps=4, kind="NETCDF4", grid=GRID, names=("t",), **storage):
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w", format=kind) as file:
        for name, size in ("time", None), ("lat", grid[0]), ("lon", grid[1]):
            file.createDimension(name, size)
            file.createVariable(name, "f8", (name,))[:] = np.arange(size or steps)
        file["time"].units = f"hours since {np.datetime64('2020-01-01') + day}"
        if kind == "NETCDF4":
            storage = {"compression": "zlib", "complevel": 1, "chunksizes": (1, *grid)} | storage
        for name in names:
            data = file.createVariable(name, "i2", ("time", "lat", "lon"), fill_value=-99, **storage)
            data.scale_factor, data.add_offset = 0.01 + day * 1e-5, 273.0
            data.set_auto_maskandscale(False)
            data[:] = np.random.default_rng(day).integers(-100, 100, (steps, *grid))
    return path


def write_days(folder, count, **options):
    paths = [write_day(folder / f"day_{day:03}.nc", day, **options) for day in range(count)]
    settle()
    return paths


def program(code, files="days/*.nc"):
    """`open_it()` uses the backend under SDS, and xarray alone otherwise."""
    opening = f"""
import hashlib, xarray as xr, dask.array
def open_it(files={files!r}, **options):
    if "LD_PRELOAD" in os.environ:
        return xr.open_dataset(files, engine="sds", **options)
    return xr.open_mfdataset(files, **options)
def show(*arrays):
    print([(each.shape, hashlib.sha256(np.ascontiguousarray(each)).hexdigest()[:12]) for each in arrays])
"""
    return python(opening + textwrap.dedent(code))


def said_and(call):
    """The warnings, and the result or the exception."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = call()
        except Exception as error:
            result = error
    return {(each.category, str(each.message)) for each in caught}, result


def assert_same(ours, theirs, loaded, chunks=False):
    assert list(ours.variables) == list(theirs.variables)
    assert (list(ours.coords), list(ours.xindexes)) == (list(theirs.coords), list(theirs.xindexes))
    np.testing.assert_equal(ours.encoding, theirs.encoding)
    for name, expected in theirs.variables.items():
        variable = ours.variables[name]
        assert variable.dtype == expected.dtype, name
        assert variable.chunks == (expected.chunks if chunks else None), name
        for part in "attrs", "encoding":
            assert repr(getattr(variable, part)) == repr(getattr(expected, part)), name
    with pickle.loads(pickle.dumps(ours)) as copy:
        xr.testing.assert_identical(copy.compute(), loaded)
