"""The synthetic files that the benchmarks read, and the timing of a program that reads one."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

Rng = np.random.Generator
Array = NDArray[Any]
GRID = (361, 720)
COLUMNS = ["energy", "x", "y", "z", "ux", "uy", "uz"]


def print_timing(pending: Iterator[Array]) -> None:
    """Runs the reads, and prints what `Bench.time_script` expects."""
    began = time.perf_counter()
    results = list(pending)
    seconds = time.perf_counter() - began
    digest = hashlib.sha256()
    for result in results:
        digest.update(np.ascontiguousarray(result).data)
    print(json.dumps([seconds, digest.hexdigest(), [result.nbytes for result in results]]))


@contextmanager
def _netcdf_variable(path: Path, shape: tuple[int | None, ...], chunks: tuple[int, ...]) -> Iterator[Any]:
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        for name, size in zip("tyx", shape, strict=True):
            file.createDimension(name, size)
        yield file.createVariable("data", "f4", tuple("tyx"), "zlib", complevel=1, chunksizes=chunks)


def _weather(step: int, rng: Rng) -> Array:
    y, x = np.linspace(-1.5, 1.5, GRID[0])[:, None], np.linspace(0, 6.28, GRID[1])
    smooth = 250 + 45 * np.cos(y) + 6 * np.sin(3 * x + step / 9) * np.cos(4 * y - step / 23)
    return np.asarray(smooth + rng.normal(0, 0.05, GRID), "f4")


def climate(path: Path, rng: Rng, scale: int = 1) -> None:
    """A year of gzipped maps."""
    with h5py.File(path, "w") as file:
        data = file.create_dataset(
            "data", (365 * scale, *GRID), "f4", chunks=(1, *GRID), compression=1, shuffle=True
        )
        for step in range(len(data)):
            data[step] = _weather(step, rng)


def bricks(path: Path, rng: Rng) -> None:
    """The same maps in gzipped chunks that are short on every axis, as a simulation's ranks write them."""
    with h5py.File(path, "w") as file:
        maps = np.array([_weather(step, rng) for step in range(365)])
        file.create_dataset("data", data=maps, chunks=(32, 64, 128), compression=1, shuffle=True)


def unfiltered_maps(path: Path, rng: Rng) -> None:
    with h5py.File(path, "w") as file:
        file["data"] = np.array([_weather(step, rng) for step in range(365)])


def episodes(path: Path, rng: Rng) -> None:
    """Sixty films, each in two gzipped chunks."""
    with h5py.File(path, "w") as file:
        for number in range(60):
            images = rng.integers(0, 8, (48, 128, 128, 3), "u1")
            file.create_dataset(f"episode{number}/rgb", data=images, chunks=(24, 128, 128, 3), compression=1)


def year(path: Path, rng: Rng) -> None:
    """Four maps a day at one degree, in netCDF-4 with an unlimited time axis."""
    with _netcdf_variable(path, (None, 181, 360), (1, 181, 360)) as data:
        for step in range(1464):
            data[step] = _weather(step, rng)[::2, ::2]


def one_chunk(path: Path, rng: Rng) -> None:
    """90 MB of maps in a single gzipped chunk."""
    maps = np.array([_weather(step, rng) for step in range(87)])
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=maps, chunks=maps.shape, compression=1, shuffle=True)


def steps(path: Path, rng: Rng) -> None:
    """A folder with one netCDF-4 file for each map."""
    path.mkdir()
    for step in range(120):
        with _netcdf_variable(path / f"step_{step}.nc", (1, *GRID), (1, *GRID)) as data:
            data[0] = _weather(step, rng)


def plain_steps(path: Path, rng: Rng, count: int = 120) -> None:
    path.mkdir()
    for step in range(count):
        with h5py.File(path / f"step_{step}.h5", "w") as file:
            file.create_dataset(
                "data", data=_weather(step, rng)[None], chunks=(1, *GRID), compression=1, shuffle=True
            )


def cube(path: Path, rng: Rng, scale: int = 1) -> None:
    """1 GiB, contiguous."""
    y, z = np.linspace(0, 9, 256)[:, None], np.linspace(0, 40, 2048)
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", (256 * scale, 256, 2048), "f8")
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
    with _netcdf_variable(path, (96, *GRID), (8, 16, 16)) as data:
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
