"""Ordinary h5py and netCDF4 programs, and their synthetic inputs.

    python workloads.py NAME FILE SEED     prints the seconds for opening and reading, and a digest

The seed moves the positions and keeps the shape of the reads.
"""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.array  # noqa: F401  (so that importing it is not timed)
import h5py
import netCDF4
import numpy as np
import xarray
from numpy.typing import NDArray

from sds.client import query

Rng = np.random.Generator
Array = NDArray[Any]
GRID = (361, 720)
COLUMNS = ["energy", "x", "y", "z", "ux", "uy", "uz"]


def _weather(step: int, rng: Rng) -> Array:
    y, x = np.linspace(-1.5, 1.5, GRID[0])[:, None], np.linspace(0, 6.28, GRID[1])
    smooth = 250 + 45 * np.cos(y) + 6 * np.sin(3 * x + step / 9) * np.cos(4 * y - step / 23)
    return np.asarray(smooth + rng.normal(0, 0.05, GRID), "f4")


def climate(path: Path, rng: Rng) -> None:
    """A year of gzipped maps."""
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", (365, *GRID), "f4", chunks=(1, *GRID), compression=1, shuffle=True)
        for step in range(len(data)):
            data[step] = _weather(step, rng)


def steps(path: Path, rng: Rng, count: int = 120) -> None:
    """A folder with one netCDF-4 file for each map."""
    path.mkdir()
    for step in range(count):
        with netCDF4.Dataset(path / f"step_{step}.nc", "w") as file:
            for name, size in zip("tyx", (1, *GRID), strict=True):
                file.createDimension(name, size)
            file.createVariable(
                "data", "f4", tuple("tyx"), compression="zlib", complevel=1, chunksizes=(1, *GRID)
            )[0] = _weather(step, rng)


def plain_steps(path: Path, rng: Rng, count: int = 120) -> None:
    path.mkdir()
    for step in range(count):
        with h5py.File(path / f"step_{step}.h5", "w") as file:
            file.create_dataset(
                "data", data=_weather(step, rng)[None], chunks=(1, *GRID), compression=1, shuffle=True
            )


def cube(path: Path, rng: Rng) -> None:
    """1 GiB, contiguous."""
    y, z = np.linspace(0, 9, 256)[:, None], np.linspace(0, 40, 2048)
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", (256, 256, 2048), "f8")
        for i in range(len(data)):
            data[i] = np.sin(y + i / 17) * np.cos(z) + rng.normal(0, 0.01, data.shape[1:])


def images(path: Path, rng: Rng) -> None:
    """A contiguous stack of camera frames."""
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", (1000, 512, 512), "u2")
        for frame in range(len(data)):
            data[frame] = rng.integers(0, 4096, data.shape[1:], "u2")


def table(path: Path, rng: Rng) -> None:
    with h5py.File(path, "w") as file:
        values = rng.normal(size=(4_000_000, 6)).round(3)
        file.create_dataset("data", data=values, chunks=(16384, 6), compression=1, shuffle=True)


def fine_chunks(path: Path, rng: Rng) -> None:
    with netCDF4.Dataset(path, "w") as file:
        for name, size in zip("tyx", (96, *GRID), strict=True):
            file.createDimension(name, size)
        data = file.createVariable(
            "data", "f4", tuple("tyx"), compression="zlib", complevel=1, chunksizes=(8, 16, 16)
        )
        data[:] = np.stack([_weather(step, rng) for step in range(96)])


def records(path: Path, rng: Rng) -> None:
    """Four million records of sixteen doubles."""
    dtype, block = np.dtype([(f"m{number}", "f8") for number in range(16)]), 250_000
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", (16 * block,), dtype)
        for at in range(0, len(data), block):
            data[at : at + block] = rng.normal(size=block * 16).view(dtype)


def particles(path: Path, rng: Rng) -> None:
    with h5py.File(path, "w") as file:
        for name in COLUMNS:
            draw = rng.standard_exponential if name == "energy" else rng.standard_normal
            file[f"particles/{name}"] = draw(32_000_000, dtype=np.float32)


def _in_order(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name))


def _files(folder: Path, rng: Rng) -> Iterator[Array]:
    y, x = map(int, rng.integers(GRID))
    for path in _in_order(folder):
        with h5py.File(path, "r") as file:
            yield file["data"][:, y, x]


def _mfdataset(folder: Path, rng: Rng) -> Iterator[Array]:
    y, x = map(int, rng.integers(GRID))
    with xarray.open_mfdataset(_in_order(folder), combine="nested", concat_dim="t") as files:
        yield files["data"][:, y, x].values


def _field(path: Path, rng: Rng) -> Iterator[Array]:
    with h5py.File(path, "r") as file:
        yield file["data"][f"m{rng.integers(16)}"]


def _cut(rng: Rng) -> float:
    """About a thousandth of the particles lie above it."""
    return 6.9 + int(rng.integers(-5, 5)) / 100


def _hits(path: Path, rng: Rng) -> Iterator[Array]:
    with h5py.File(path, "r") as file:
        keep = file["particles/energy"][...] > _cut(rng)
        yield from (file[f"particles/{name}"][keep] for name in COLUMNS[1:])


def _query(path: Path, rng: Rng) -> Iterator[Array]:
    """The one program that knows of SDS, and uses it when it runs under it."""
    if "LD_PRELOAD" in os.environ:
        yield from query(path, "particles", f"energy > {_cut(rng)}", COLUMNS).values()
        return
    with h5py.File(path, "r") as file:
        keep = file["particles/energy"][...] > _cut(rng)
        yield from (file[f"particles/{name}"][...][keep] for name in COLUMNS)


def _box(extent: tuple[int, ...], shape: tuple[int, ...], rng: Rng) -> tuple[slice, ...]:
    """At a random place. An extent of 0 is the whole axis."""
    sizes = [size or full for size, full in zip(extent, shape, strict=True)]
    starts = [int(rng.integers(full - size + 1)) for size, full in zip(sizes, shape, strict=True)]
    return tuple(slice(at, at + size) for at, size in zip(starts, sizes, strict=True))


def _boxes(count: int, extents: list[tuple[int, ...]], path: Path, rng: Rng) -> Iterator[Array]:
    with h5py.File(path, "r") as file:
        data = file["data"]
        yield from (data[_box(extent, data.shape, rng)] for _ in range(count) for extent in extents)


def _scalar_loop(path: Path, rng: Rng) -> Iterator[Array]:
    with h5py.File(path, "r") as file:
        data = file["data"]
        y, x = map(int, rng.integers(GRID))
        yield np.array([data[t, y, x] for t in range(len(data))])


def _every_other(path: Path, rng: Rng) -> Iterator[Array]:
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        yield file["data"][tuple(slice(int(start), None, 2) for start in rng.integers(2, size=3))]


class Workload(NamedTuple):
    make: Callable[[Path, Rng], None]
    read: Callable[[Path, Rng], Iterator[Array]]
    target: float  # times as fast as plain HDF5, cold


WORKLOADS = {
    "series": Workload(climate, partial(_boxes, 3, [(0, 1, 1)]), 200),
    "plane": Workload(cube, partial(_boxes, 8, [(0, 0, 1)]), 80),
    "line": Workload(cube, partial(_boxes, 200, [(0, 1, 1)]), 30),
    "subcube": Workload(cube, partial(_boxes, 40, [(64, 64, 64)]), 4),
    "alternating": Workload(images, partial(_boxes, 20, [(1, 0, 0), (0, 1, 1)]), 10),
    "column": Workload(table, partial(_boxes, 1, [(0, 1)]), 5),
    "stride": Workload(fine_chunks, _every_other, 5),
    "loop": Workload(climate, _scalar_loop, 5),
    "scan": Workload(climate, partial(_boxes, 1, [(0, 0, 0)]), 5),
    "files": Workload(plain_steps, _files, 5),
    "mfdataset": Workload(steps, _mfdataset, 1),
    "field": Workload(records, _field, 8),
    "hits": Workload(particles, _hits, 1.5),
    "query": Workload(particles, _query, 55),
}
# Read with the replicas that `alternating` got, which must not slow it.
FRAMES = Workload(images, partial(_boxes, 200, [(1, 0, 0)]), 0.9)

if __name__ == "__main__":
    name, file_name, seed = sys.argv[1:]
    arrays = WORKLOADS.get(name, FRAMES).read(Path(file_name), np.random.default_rng(int(seed)))
    began = time.perf_counter()
    results = list(arrays)
    seconds = time.perf_counter() - began
    digest = hashlib.sha256(b"".join(array.tobytes() for array in results)).hexdigest()
    print(json.dumps({"seconds": seconds, "digest": digest}))
