"""Whole programs, as people write them, and their synthetic inputs. They know nothing of SDS."""

import ctypes
import hashlib
import json
import os
import sys
import time
from pathlib import Path

import h5py
import numpy as np

if sys.argv[1:2] == ["year-deep-bound"]:  # as Julia loads it
    ctypes.CDLL(str(next(Path(h5py.__file__).parents[1].glob("net*4.libs/libnetcdf*"))), os.RTLD_DEEPBIND)

import netCDF4
from inputs import Array, Rng

GRID = (181, 360)
_CACHE_SLOTS = 100_003


def maps(first: int, count: int) -> Array:
    t, y, x = np.ogrid[first : first + count, -1.5 : 1.5 : GRID[0] * 1j, 0 : 6.28 : GRID[1] * 1j]
    noise = np.random.default_rng(first).normal(0, 0.25, (count, *GRID))
    return np.asarray(250 + 45 * np.cos(y) + 6 * np.sin(3 * x + t / 9) + noise, "f4")


def write_netcdf(path: Path, first: int, count: int, packed: bool) -> None:
    with netCDF4.Dataset(path, "w") as f:
        for name, size in ("time", None), ("lat", GRID[0]), ("lon", GRID[1]):
            f.createDimension(name, size)
            f.createVariable(name, "f8", (name,))
        f["time"].units = "hours since 2020-01-01"
        f["time"][:] = 6 * np.arange(first, first + count)
        f["lat"][:], f["lon"][:] = np.linspace(90, -90, GRID[0]), np.arange(GRID[1])
        for name in ("t2m", "d2m") if packed else ("t2m",):
            kind, fill = ("i2", -32767) if packed else ("f4", 1e20)
            v = f.createVariable(
                name,
                kind,
                ("time", "lat", "lon"),
                "zlib",
                complevel=1,
                fill_value=fill,
                chunksizes=(1, *GRID),
            )
            if packed:  # each file has its own, as ERA5's have
                v.scale_factor, v.add_offset = 0.002 + first * 1e-7, 275.0
            v[:] = maps(first, count)


def make_daily(folder: Path) -> None:
    for day in range(366):
        write_netcdf(folder / f"day_{day:04}.nc", 4 * day, 4, packed=True)


def make_year(folder: Path) -> None:
    write_netcdf(folder / "year.nc", 0, 1464, packed=False)


def make_stack(folder: Path) -> None:
    """A detector's frames in four files, behind one virtual dataset."""
    import hdf5plugin

    layout, rng = h5py.VirtualLayout((1200, 256, 256), "u4"), np.random.default_rng(0)
    for part in range(4):
        with h5py.File(folder / f"frames_{part}.h5", "w") as f:
            frames = rng.poisson(3, (300, 256, 256)).astype("u4")
            f.create_dataset("data", data=frames, chunks=(1, 256, 256), **hdf5plugin.Bitshuffle())
        layout[300 * part : 300 * part + 300] = h5py.VirtualSource(f"frames_{part}.h5", "data", frames.shape)
    with h5py.File(folder / "master.h5", "w") as f:
        f.create_virtual_dataset("data", layout)


def make_counts(folder: Path) -> None:
    """Genes by cells: mostly zeros, so the file is a fifteenth of the data."""
    rng = np.random.default_rng(0)
    counts = (rng.random((2000, 40_000), "f4") < 0.08) * rng.integers(1, 6, (2000, 40_000), "u1")
    with h5py.File(folder / "counts.h5", "w") as f:
        f.create_dataset(
            "matrix", data=counts.astype("f4"), chunks=(64, 64), compression="gzip", compression_opts=2
        )


def grow(folder: Path) -> None:
    with netCDF4.Dataset(folder / "year.nc", "a") as f:
        first = len(f["time"])
        f["t2m"][first : first + 4], f["time"][first : first + 4] = (
            maps(first, 4),
            6 * np.arange(first, first + 4),
        )


def with_xarray(task: str, folder: Path, rng: Rng, engine: str) -> Array:
    import xarray as xr

    chunks: dict[str, int] | None = {} if task == "dask" else None
    if engine in ("zarr", "kerchunk"):
        t2m = xr.open_dataset(str(folder), engine=engine, chunks=chunks).t2m
    elif engine == "sds":
        t2m = xr.open_dataset(str(folder / "*.nc"), engine=engine).t2m
    elif not (folder / "year.nc").exists():
        t2m = xr.open_mfdataset(sorted(folder.glob("*.nc")), engine=engine or None).t2m
    else:
        t2m = xr.open_dataset(folder / "year.nc", chunks=chunks, engine=engine or None).t2m
    if task == "open":
        return np.array(t2m.shape)
    lat, lon = rng.uniform(-60, 60), rng.uniform(0, 320)
    if task == "box":
        return np.asarray(t2m.sel(lat=slice(lat + 25, lat), lon=slice(lon, lon + 30)).max(("lat", "lon")))
    if task == "months":
        return np.asarray(t2m.groupby("time.month").max())
    return np.asarray(t2m.sel(lat=lat, lon=lon, method="nearest"))


def run(name: str, folder: Path, rng: Rng, engine: str) -> Array:
    cache = None
    if engine == "cache":
        netCDF4.set_chunk_cache(cache := 2 << 30, _CACHE_SLOTS)
        engine = ""
    slots = cache and _CACHE_SLOTS
    if name == "sinograms":
        with h5py.File(folder / "master.h5", rdcc_nbytes=cache, rdcc_nslots=slots) as f:
            return np.array([f["data"][:, row, :] for row in rng.integers(256, size=12)])
    if name == "cells":  # loompy and pandas open for writing unless told not to, and loompy stamps the file
        with h5py.File(folder / "counts.h5", "r+", rdcc_nbytes=cache, rdcc_nslots=slots) as f:
            f.attrs["last_opened"] = time.time()
            return np.array(
                [f["matrix"][:, np.sort(rng.choice(40_000, 100, replace=False))] for _ in range(8)]
            )
    if name == "year-frames":  # as CDO and GDAL do: one map after the other
        with netCDF4.Dataset(folder / "year.nc") as f:
            f.set_auto_mask(False)
            return np.array([f["t2m"][step].max() for step in range(len(f["time"]))])
    if name in ("year-stations", "year-deep-bound"):
        with netCDF4.Dataset(folder / "year.nc") as f:
            return np.array([f["t2m"][:, y, x] for y, x in rng.integers(181, size=(10, 2))])
    return with_xarray(name.partition("-")[2], folder, rng, engine)


INPUTS = {
    **dict.fromkeys(["daily-point", "daily-box", "daily-months"], make_daily),
    **dict.fromkeys(["year-point", "year-dask", "year-months", "year-frames", "year-stations"], make_year),
    "sinograms": make_stack,
    "cells": make_counts,
}


if __name__ == "__main__":
    name, folder, seed, engine = sys.argv[1:]
    if name == "sinograms":
        import hdf5plugin  # noqa: F401
    elif name not in ("cells", "year-frames", "year-stations", "year-deep-bound"):
        import dask.array  # noqa: F401
        import xarray  # noqa: F401
    if engine in ("zarr", "kerchunk"):
        import zarr  # noqa: F401
    started = time.perf_counter()
    result = run(name, Path(folder), np.random.default_rng(int(seed)), engine)
    seconds = time.perf_counter() - started
    print(json.dumps([seconds, hashlib.sha256(np.ascontiguousarray(result).data).hexdigest()]))
