"""remote_programs.py NAME URL SEED WAY: a program that reads over HTTP, as people do from S3.

WAY is plain, remfile, h5coro, references, zarr, backend, or fsspec's cache as in blockcache:4194304.
"""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

MONTHS = [f"month_{month:02}.nc" for month in range(4)]
GRID = 181, 360
BEAMS, FIELDS, ROWS, TAKEN_ROWS = 6, 60, 200_000, 30_000
COLUMNS = [f"beam{beam}/field{field}" for beam in range(BEAMS) for field in range(0, FIELDS, 12)]
SAMPLES, CHANNELS = 800_000, 128
FILES = {"point": MONTHS, "track": ["granule.h5"], "channel": ["recording.h5"]}

Index = tuple[slice, ...]


def _opened(url: str, way: str) -> Any:
    if way == "remfile":
        return import_module("remfile").File(url)
    cache, _, block = way.partition(":")
    options = {"cache_type": cache, "block_size": int(block)} if block else {}
    return import_module("fsspec").open(url, **options).open()


def _by_h5coro(url: str, names: list[str], index: Index) -> list[Any]:
    driver = import_module("h5coro.webdriver").HTTPDriver
    file = import_module("h5coro.h5coro").H5Coro(url, driver, credentials=None)
    wanted = [{"dataset": name, "hyperslice": [[each.start, each.stop] for each in index]} for name in names]
    promise = file.readDatasets(wanted, block=True)
    return [promise[name] for name in names]


def _by_zarr(url: str, way: str, names: list[str], index: Index) -> list[Any]:
    from concurrent.futures import ThreadPoolExecutor

    zarr = import_module("zarr")
    zarr.config.set({"async.concurrency": 32})
    if way == "zarr":
        store = zarr.storage.FsspecStore.from_url(f"{url}.zarr", read_only=True)
    else:
        options = {"fo": f"{url}.json", "remote_protocol": "http", "remote_options": {"asynchronous": True}}
        store = zarr.storage.FsspecStore.from_url("reference://", options, read_only=True)
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(lambda name: zarr.open_array(store, path=name, zarr_format=2)[index], names))


def _columns(url: str, name: str, way: str, names: list[str], index: Index) -> Any:
    if way in ("zarr", "references"):
        return _by_zarr(f"{url}/{name}", way, names, index)
    if way == "h5coro":
        return _by_h5coro(f"{url}/{FILES[name][0]}", names, index)
    with import_module("h5py").File(_opened(f"{url}/{FILES[name][0]}", way)) as file:
        return [file[each][index] for each in names]


def point(url: str, way: str, rng: np.random.Generator) -> Any:
    lat, lon = map(int, rng.integers(GRID))
    place, urls = np.s_[lat : lat + 1, lon : lon + 1], [f"{url}/{name}" for name in MONTHS]
    if way in ("zarr", "references"):
        return _by_zarr(f"{url}/point", way, ["t2m"], (slice(None), *place))
    if way == "h5coro":
        return [_by_h5coro(each, ["t2m"], (slice(0, 120), *place)) for each in urls]
    xr = import_module("xarray")
    if way == "backend":
        dataset = xr.open_dataset(urls, engine="sds")
    else:
        dataset = xr.open_mfdataset([_opened(each, way) for each in urls], engine="h5netcdf")
    return dataset.t2m.isel(lat=lat, lon=lon).values


def track(url: str, way: str, rng: np.random.Generator) -> Any:
    first = int(rng.integers(ROWS - TAKEN_ROWS))
    return _columns(url, "track", way, COLUMNS, (slice(first, first + TAKEN_ROWS),))


def channel(url: str, way: str, rng: np.random.Generator) -> Any:
    number = int(rng.integers(CHANNELS))
    return _columns(url, "channel", way, ["voltage"], np.s_[0:SAMPLES, number : number + 1])


PROGRAMS: dict[str, Callable[[str, str, np.random.Generator], Any]] = {
    "point": point,
    "track": track,
    "channel": channel,
}


def _libraries(name: str, way: str) -> list[str]:
    if way == "h5coro":
        return ["h5coro.h5coro", "h5coro.webdriver"]
    access = "remfile" if way == "remfile" else "fsspec.implementations.http"
    if way in ("zarr", "references"):
        return [access, "zarr"]
    return [
        access,
        "h5py",
        *["xarray"] * (name == "point"),
        *["dask.array"] * (name == "point" and way != "backend"),
    ]


if __name__ == "__main__":
    name, url, seed, way = sys.argv[1:]
    for library in _libraries(name, way):
        import_module(library)
    began = time.perf_counter()
    result = np.ascontiguousarray(PROGRAMS[name](url, way, np.random.default_rng(int(seed))))
    print(json.dumps([time.perf_counter() - began, hashlib.sha256(result.tobytes()).hexdigest()[:16]]))
