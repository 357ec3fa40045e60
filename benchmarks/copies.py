"""copies.py zarr|kerchunk FOLDER OUTPUT: what people prepare by hand to read an archive faster."""

import json
import sys
from pathlib import Path

import xarray as xr

engine, folder, output = sys.argv[1:]
paths = sorted(map(str, Path(folder).glob("*.nc")))
if engine == "zarr":
    whole = xr.open_mfdataset(paths)[["t2m"]].drop_encoding().load()
    whole.to_zarr(output, mode="w", encoding={"t2m": {"chunks": (whole.sizes["time"], 8, 8)}})
else:
    from kerchunk.combine import MultiZarrToZarr
    from kerchunk.hdf import SingleHdf5ToZarr

    each = [SingleHdf5ToZarr(path).translate() for path in paths]
    joined = MultiZarrToZarr(each, concat_dims="time", identical_dims=["lat", "lon"])
    Path(output).write_text(json.dumps(joined.translate() if len(each) > 1 else each[0]))
