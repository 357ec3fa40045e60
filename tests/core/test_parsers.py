"""What the core's parsers find in a file is what the format's own library reads."""

import netCDF4
import numpy as np
import pytest

from sds.core import native
from sds.core.arrays.columns import dtype_of
from sds.core.arrays.parsers import arrays_in
from sds.core.errors import SdsError

AXES = [("t", "x"), ("t",), ("x", "y"), ()]


def write_netcdf3(path, kind, types, axes):
    rng = np.random.default_rng(0)
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{kind}") as file:
        file.history = "longer than one read of the header " * 1000
        sides = {"t": 5, "x": 3, "y": 7}
        for name, side in sides.items():
            file.createDimension(name, None if name == "t" else side)
        for dtype in types:
            for each in axes:
                variable = file.createVariable("_".join([dtype, *each]), dtype, each)
                variable.valid_range = np.array([0, 99], "i2")
                variable[...] = rng.integers(0, 99, [sides[axis] for axis in each])
    return path


def read_all(path):
    found = {}
    with path.open("rb") as file:
        for name, array in arrays_in(file.fileno()).items():
            values = found[name.decode()[1:]] = np.empty(array.shape, dtype_of(array.dtype))
            reader = native.BlockReader(array.SerializeToString(), native.LocalFile(file.fileno()))
            reader.read([(0, 1, side, 1) for side in array.shape], values.view("u1"))
    return {name: values.ravel().tolist() for name, values in found.items()}


@pytest.mark.parametrize(
    ("kind", "types", "axes"),
    [
        ("CLASSIC", ["i1", "i2", "i4", "f4", "f8"], AXES),
        ("64BIT_OFFSET", ["i1", "f8"], AXES),
        ("64BIT_DATA", ["u1", "u2", "u4", "i8", "u8"], AXES),
        ("CLASSIC", ["i1"], AXES[:1]),  # the only variable of a record is not padded
    ],
)
def test_netcdf3(tmp_path, kind, types, axes):
    path = write_netcdf3(tmp_path / "a.nc", kind, types, axes)
    with netCDF4.Dataset(path) as file:
        assert read_all(path) == {name: each[...].ravel().tolist() for name, each in file.variables.items()}


def test_netcdf3_that_is_cut_short(tmp_path):
    path = write_netcdf3(tmp_path / "a.nc", "CLASSIC", ["f8"], AXES)
    with netCDF4.Dataset(path, "a") as file:
        file["f8_t"][-1] = 0.123
    path.write_bytes(path.read_bytes().partition(np.array(0.123, ">f8").tobytes())[0])
    assert set(read_all(path)) == {"f8_t_x", "f8_x_y", "f8"}
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(SdsError, match="header"):
        read_all(path)
