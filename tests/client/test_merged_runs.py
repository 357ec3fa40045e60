"""A run of steps is one read only of a replica that has all of them, one after the other."""

import netCDF4
import numpy as np

from support.site import python


def test_a_replica_that_only_the_first_steps_own_route_names(site):
    names = [f"{step}.nc" for step in range(10)]
    for step, name in enumerate(names):
        with netCDF4.Dataset(site.folder / name, "w") as file:
            for dimension, side in ("time", None), ("y", 400), ("x", 400):
                file.createDimension(dimension, side)
            file.createVariable("time", "f8", ("time",))[0] = step
            values = file.createVariable("v", "f4", ("time", "y", "x"), zlib=True, chunksizes=(1, 200, 200))
            values[0] = step + np.random.default_rng(step).random((400, 400)) / 2
    site.sds("reorganize", *names, "--dataset", "v", "--tile", "1,400,400", "--codec", "ratio")
    site.sds("reorganize", *names[2::2], "--dataset", "v", "--tile", ":,4,4")
    code = """
        import xarray as xr
        values = xr.open_dataset("*.nc", engine="sds").v
        values[0, 0, 0].values  # the later steps borrow this one's route
        print(values[2:6, 307, 307].values.astype(int))
    """
    done = site.run(python(code), "auto")
    assert done.stdout == "[2 3 4 5]\n"
    assert done.redirected >= 1
