"""Ordinary h5py and netCDF4 programs. The seed moves the positions and keeps the shape of the reads."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import inputs
import numpy as np
from inputs import COLUMNS, GRID, Array, Rng

Selection = tuple[slice | int, ...]
Selector = Callable[[tuple[int, ...], Rng], list[Selection]]
# Reads from a path, with a chunk cache of so many bytes or the default one.
Program = Callable[[Path, Rng, int | None], Iterator[Array]]


def in_order(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name))


def _opened(path: Path, cache: int | None) -> h5py.File:
    return h5py.File(path, "r", rdcc_nbytes=cache, rdcc_nslots=100_003 if cache else None)


def _box(extent: tuple[int, ...], shape: tuple[int, ...], rng: Rng) -> Selection:
    """At a random place. An extent of 0 is the whole axis."""
    sizes = [size or full for size, full in zip(extent, shape, strict=True)]
    starts = [int(rng.integers(full - size + 1)) for size, full in zip(sizes, shape, strict=True)]
    return tuple(slice(at, at + size) for at, size in zip(starts, sizes, strict=True))


def _boxes(count: int, *extents: tuple[int, ...]) -> Selector:
    return lambda shape, rng: [_box(extent, shape, rng) for _ in range(count) for extent in extents]


def _point_series(shape: tuple[int, ...], rng: Rng) -> list[Selection]:
    return [(slice(None), *map(int, rng.integers(GRID)))]


def _scalars(shape: tuple[int, ...], rng: Rng) -> list[Selection]:
    y, x = map(int, rng.integers(GRID))
    return [(t, y, x) for t in range(shape[0])]


def _every_other(shape: tuple[int, ...], rng: Rng) -> list[Selection]:
    return [tuple(slice(int(start), None, 2) for start in rng.integers(2, size=3))]


def _one_row(shape: tuple[int, ...], rng: Rng) -> list[Selection]:
    return [(int(rng.integers(16)), slice(None))]


def _files(folder: Path, rng: Rng, cache: int | None) -> Iterator[Array]:
    (selection,) = _point_series((), rng)
    for path in in_order(folder):
        with _opened(path, cache) as file:
            yield file["data"][selection]


def _mfdataset(folder: Path, rng: Rng, cache: int | None) -> Iterator[Array]:
    import netCDF4
    import xarray

    netCDF4.set_chunk_cache(cache)
    with xarray.open_mfdataset(in_order(folder), combine="nested", concat_dim="t") as files:
        yield files["data"][_point_series((), rng)[0]].values


def _stride(path: Path, rng: Rng, cache: int | None) -> Iterator[Array]:
    import netCDF4

    netCDF4.set_chunk_cache(cache)
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        yield file["data"][_every_other((), rng)[0]]


def _field(path: Path, rng: Rng, cache: int | None) -> Iterator[Array]:
    with _opened(path, cache) as file:
        yield file["data"][f"m{_one_row((), rng)[0][0]}"]


def _cut(rng: Rng) -> float:
    """About a thousandth of the particles lie above it."""
    return 6.9 + int(rng.integers(-5, 5)) / 100


def _hits(path: Path, rng: Rng, cache: int | None) -> Iterator[Array]:
    with _opened(path, cache) as file:
        keep = file["particles/energy"][...] > _cut(rng)
        yield from (file[f"particles/{name}"][keep] for name in COLUMNS[1:])


def _query(path: Path, rng: Rng, cache: int | None) -> Iterator[Array]:
    """The one program that knows of SDS, and uses it when it runs under it."""
    if "LD_PRELOAD" in os.environ:
        from sds.client import query

        yield from query(path, "particles", f"energy > {_cut(rng)}", COLUMNS).values()
        return
    with _opened(path, cache) as file:
        keep = file["particles/energy"][...] > _cut(rng)
        yield from (file[f"particles/{name}"][...][keep] for name in COLUMNS)


class Workload(NamedTuple):
    make: Callable[[Path, Rng], None]
    target: float  # times as fast as plain HDF5, cold
    select: Selector | None = None  # the same elements, from a copy that is one array
    chunks: tuple[int, ...] = ()  # that someone who knows the reads would give that copy
    steady: int = 0  # so many times the selections show the steady state
    program: Program | None = None  # unless it just reads the selections with h5py
    imports: tuple[str, ...] = ()  # that are not to be timed

    def selections(self, shape: tuple[int, ...], seed: int, times: int) -> list[Selection]:
        assert self.select is not None
        rng = np.random.default_rng(seed)
        return [selection for _ in range(times) for selection in self.select(shape, rng)]

    def read(self, path: Path, seed: int, selections: list[Selection], cache: int | None) -> Iterator[Array]:
        if self.program is not None:
            yield from self.program(path, np.random.default_rng(seed), cache)
            return
        with _opened(path, cache) as file:
            data = file["data"]
            yield from (data[selection] for selection in selections)


WORKLOADS = {
    "series": Workload(inputs.climate, 200, _boxes(3, (0, 1, 1)), (365, 4, 4), steady=300),
    "plane": Workload(inputs.cube, 80, _boxes(8, (0, 0, 1)), (256, 256, 1), steady=10),
    "line": Workload(inputs.cube, 30, _boxes(200, (0, 1, 1)), (256, 1, 8), steady=10),
    "subcube": Workload(inputs.cube, 4, _boxes(40, (64, 64, 64)), (32, 32, 32), steady=3),
    "scan": Workload(inputs.climate, 5, _boxes(1, (0, 0, 0)), (1, *GRID), steady=1),
    "alternating": Workload(inputs.images, 10, _boxes(20, (1, 0, 0), (0, 1, 1)), (16, 32, 32)),
    "column": Workload(inputs.table, 5, _boxes(1, (0, 1)), (250_000, 1)),
    "stride": Workload(inputs.fine_chunks, 5, _every_other, (1, *GRID), 0, _stride, ("netCDF4",)),
    "loop": Workload(inputs.climate, 5, _scalars, (365, 4, 4)),
    "files": Workload(inputs.plain_steps, 5, _point_series, (120, 4, 4), program=_files),
    "mfdataset": Workload(inputs.steps, 1, program=_mfdataset, imports=("netCDF4", "xarray", "dask.array")),
    "field": Workload(inputs.records, 8, _one_row, (1, 500_000), program=_field),
    "hits": Workload(inputs.particles, 1.5, program=_hits),
    "query": Workload(inputs.particles, 55, program=_query, imports=("sds.client",)),
}
# Read with the replicas that `alternating` got, which must not slow it.
FRAMES = Workload(inputs.images, 0.9, _boxes(200, (1, 0, 0)))
