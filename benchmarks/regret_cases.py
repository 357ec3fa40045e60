"""Seeded datasets with their read patterns, and the grid of layouts that is tried on each."""

import random
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from sds.models.layouts import Layout, Sizes, grown, order_by_coverage, shrunk
from sds.proto.array_pb2 import ROW_MAJOR

Read = list[tuple[int, int, int]]  # start, stop and step on each axis

_FILTERS: dict[str, dict[str, Any]] = {
    "none": {},
    "gzip": {"compression": 1, "shuffle": True},
    "zstd": {"shuffle": True, **hdf5plugin.Zstd(1)},
    "lzf": {"compression": "lzf", "shuffle": True},
}


@dataclass(frozen=True)
class Reads:
    kind: str
    lengths: Sizes
    count: int
    stride: int = 1
    loop_axis: int | None = None

    def draw(self, shape: Sizes, seed: int) -> list[Read]:
        rng, reads = random.Random(seed), list[Read]()
        spans = [(length - 1) * self.stride + 1 for length in self.lengths]
        for number in range(self.count):
            start = [rng.randrange(extent - span + 1) for extent, span in zip(shape, spans, strict=True)]
            if (axis := self.loop_axis) is not None:
                start = [low for low, _, _ in reads[-1]] if number else start
                start[axis] = start[axis] + 1 if number else rng.randrange(shape[axis] - self.count + 1)
            reads.append([(low, low + span, self.stride) for low, span in zip(start, spans, strict=True)])
        return reads


@dataclass(frozen=True)
class Case:
    seed: int
    shape: Sizes
    dtype: str
    chunks: Sizes | None
    filter: str
    patterns: list[Reads]

    def write(self, path: Path) -> None:
        """Smooth values with noise."""
        grid, rng = np.ogrid[tuple(map(slice, self.shape))], np.random.default_rng(self.seed)
        values = rng.standard_normal(self.shape, "f4") * 6 + 100
        for axis, index in enumerate(grid):
            values += 15 * np.sin(index / (20 + 13 * axis)).astype("f4")
        with h5py.File(path, "w") as file:
            file["tiny"] = [1]
            file.create_dataset(
                "data", data=values.astype(self.dtype), chunks=self.chunks, **_FILTERS[self.filter]
            )

    def layouts(self) -> list[Layout]:
        """Slabs with each axis as the fastest, cubes, and tiles in the shape of each pattern."""
        shape, rank, width = self.shape, len(self.shape), np.dtype(self.dtype).itemsize
        plain, found = tuple(range(rank)), []
        for fastest in plain:
            order = (*(axis for axis in plain if axis != fastest), fastest)
            found += [
                (order, grown([1] * rank, shape, order, size // width))
                for size in (4 << 10, 64 << 10, 1 << 20)
            ]
        found += [(plain, shrunk(shape, size // width)) for size in (4 << 10, 32 << 10, 256 << 10)]
        for reads in self.patterns:
            spans = [min(extent, n * reads.stride) for n, extent in zip(reads.lengths, shape, strict=True)]
            for order, size in [(order_by_coverage(spans, shape), 16 << 10), (plain, 256 << 10)]:
                found.append((order, grown(shrunk(spans, size // width), shape, order, 4096 // width)))
        return [Layout(order, tile, ROW_MAJOR, (0,) * rank, shape) for order, tile in dict.fromkeys(found)]


def _reads(shape: Sizes, rng: random.Random) -> Reads:
    kind = rng.choice(["line", "line", "plane", "box", "box", "loop", "strided", "whole"])
    axis, others = rng.randrange(len(shape)), list(range(len(shape)))
    line = tuple(extent if a == axis else 1 for a, extent in enumerate(shape))
    others.remove(axis)
    if kind == "line":
        return Reads(kind, line, 16)
    if kind == "loop":
        along = rng.choice(others)
        return Reads(kind, line, min(32, shape[along]), loop_axis=along)
    if kind == "plane":
        return Reads(kind, tuple(1 if a == axis else extent for a, extent in enumerate(shape)), 4)
    if kind == "box":
        return Reads(kind, tuple(max(1, int(extent * 2 ** rng.uniform(-4.5, -0.5))) for extent in shape), 8)
    if kind == "strided":
        return Reads(kind, tuple(max(1, extent // 8) for extent in shape), 2, stride=4)
    return Reads(kind, shape, 1)


def draw(seed: int) -> Case:
    rng = random.Random(seed)
    dtype, rank = rng.choice(["u1", "i2", "f4", "f4", "f8"]), rng.choice([2, 3, 3, 3, 4])
    width = np.dtype(dtype).itemsize
    sides = [2 ** rng.uniform(-1.5, 1.5) for _ in range(rank)]
    scale = (rng.uniform(32e6, 64e6) / width / prod(sides)) ** (1 / rank)
    shape = tuple(round(side * scale) for side in sides)
    elements, order = int(2 ** rng.uniform(14, 22)) // width, rng.sample(range(rank), rank)
    slabs = [grown([1] * rank, shape, each, elements) for each in (range(rank), order)]
    chunks = rng.choice([None, *slabs, shrunk(shape, elements)])
    patterns = {(each := _reads(shape, rng)).lengths: each for _ in range(rng.randint(1, 3))}
    chosen = rng.choice(["none", "gzip", "gzip", "zstd", "lzf"]) if chunks else "none"
    return Case(seed, shape, dtype, chunks, chosen, list(patterns.values()))
