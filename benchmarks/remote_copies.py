"""remote_copies.py FOLDER URL: VirtualiZarr's references and a rechunked Zarr copy for each program."""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
import zarr
from obspec_utils.registry import ObjectStoreRegistry
from obstore.store import LocalStore
from remote_programs import BEAMS, COLUMNS, FILES, MONTHS, SAMPLES
from virtualizarr import open_virtual_dataset
from virtualizarr.parsers import HDFParser

warnings.filterwarnings("ignore", "Numcodecs codecs")
folder, url = Path(sys.argv[1]), sys.argv[2]


def virtual(name: str, group: str | None = None) -> Any:
    registry = ObjectStoreRegistry({"file://": LocalStore()})
    return open_virtual_dataset(
        (folder / name).as_uri(), registry, HDFParser(group), loadable_variables=[], decode_times=False
    )


def write_references(name: str, groups: dict[str, Any]) -> None:
    references = {
        prefix + key: [f"{url}/{Path(value[0]).name}", *value[1:]] if isinstance(value, list) else value
        for prefix, dataset in groups.items()
        for key, value in dataset.vz.to_kerchunk(format="dict")["refs"].items()
    }
    (folder / f"{name}.json").write_text(json.dumps({"version": 1, "refs": references}))


def write_copy(name: str, array: str, chunks: tuple[int, ...]) -> None:
    values = np.concatenate([h5py.File(folder / file)[array][...] for file in FILES[name]])
    zarr.create_array(
        folder / f"{name}.zarr", name=array, data=values, chunks=chunks, zarr_format=2, overwrite=True
    )


write_references(
    "point", {"": xr.concat([virtual(name)[["t2m"]].reset_coords(drop=True) for name in MONTHS], "time")}
)
write_references("track", {f"beam{beam}/": virtual("granule.h5", f"beam{beam}") for beam in range(BEAMS)})
write_references("channel", {"": virtual("recording.h5")})
write_copy("point", "t2m", (480, 8, 8))
write_copy("channel", "voltage", (SAMPLES, 1))
for column in COLUMNS:
    write_copy("track", column, (50_000,))
