"""Chooses how a transposition keeps to a memory limit. Pure integer functions.

Where blocks of whole tiles can be read straight from the source, each rank copies its own. Otherwise the
ranks exchange the data in rounds. Only if a round's requests would be too small do they go through scratch
files, in stages whose blocks turn from the shape that is read into the shape that is written.
"""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from math import isqrt, lcm, prod

from sds.core.planning.blocks import Box, Grid, Sizes, aligned_down, clipped, cube, run_elements, slab
from sds.core.planning.round_plan import Rounds, plan_rounds
from sds.core.planning.shapes import GOOD_REQUEST_BYTES, Means, Shapes, shapes_of
from sds.proto.array_pb2 import Dataset, Layout

_BLOCK_BYTES = 16 << 20  # larger blocks only cost cache misses and page faults, until the pieces get small
_TILES_PER_BLOCK = 1 << 17
_LEAST_PIECES_PER_BLOCK = 16  # with fewer, there would be many stages
_MAX_STAGES = 8


@dataclass(frozen=True)
class Passes:
    """In each pass a rank works alone, on one stretch of the blocks."""

    region: Box
    spills: tuple[Grid, ...]  # whose blocks go to scratch files, cut up by the next grid
    write: Grid

    @property
    def block_elements(self) -> int:
        """Each of a rank's two buffers holds so many."""
        return max(clipped(grid.cell, self.region.size) for grid in (*self.spills, self.write))


def count_pieces(first: Grid, second: Grid, box: Box) -> int:
    """Into which both grids together cut the box."""
    pieces = 1
    for axis, (low, size) in enumerate(zip(*box, strict=True)):
        (a, m), (b, n) = ((grid.origin[axis], grid.cell[axis]) for grid in (first, second))
        shared = next(
            (edge for edge in range(a, min(a + lcm(m, n), low + size), m) if (edge - b) % n == 0), None
        )
        span = Box((low,), (size,))
        both = 1 if shared is None else Grid((shared,), (lcm(m, n),)).count(span)
        pieces *= Grid((a,), (m,)).count(span) + Grid((b,), (n,)).count(span) - both
    return pieces


def _reads_well(block: Sizes, shapes: Shapes) -> bool:
    """Whether write blocks can be read straight from the source."""
    region, axes = shapes.region, range(len(block))
    if shapes.is_chunk:
        return not any(
            side < size and (side % chunk or start % chunk)
            for side, start, size, chunk in zip(block, *region, shapes.unit, strict=True)
        )
    run = run_elements(block, (1,) * len(block), region.size, axes)
    return run * shapes.element_bytes >= GOOD_REQUEST_BYTES or run == clipped(block, region.size)


def _between(first: int, last: int, step: int, steps: int) -> int:
    """On a geometric scale. In integers, so that all hosts agree."""
    power = first ** (steps - step) * last**step
    return bisect_right(range(1, max(first, last) + 1), power, key=lambda side: side**steps)


def _stages(read: Grid, write: Grid, region: Box, piece_elements: int) -> tuple[Grid, ...]:
    """The fewest whose pieces are that large on average, or else those with the largest."""
    sides = [
        (min(a, size), min(b, size)) for a, b, size in zip(read.cell, write.cell, region.size, strict=True)
    ]
    tried = []
    for count in range(1, _MAX_STAGES + 1):
        cells = (tuple(_between(a, b, step, count) for a, b in sides) for step in range(1, count))
        stages = (read, *(Grid(region.start, cell) for cell in cells))
        pieces = max(count_pieces(*pair, region) for pair in pairwise((*stages, write)))
        if pieces * piece_elements <= region.elements:
            return stages
        tried.append((pieces * count, stages))
    return min(tried)[1]


def make_plan(dataset: Dataset, layout: Layout, means: Means) -> Passes | Rounds:
    shapes = shapes_of(dataset, layout, means)
    region, tile, element_bytes = shapes.region, shapes.tile, shapes.element_bytes
    wanted = max(_BLOCK_BYTES, isqrt(region.elements * element_bytes * GOOD_REQUEST_BYTES))
    elements = min(min(shapes.room // 2, wanted) // element_bytes, -(-region.elements // means.ranks))
    elements = max(shapes.smallest_block, elements)
    most = min(elements, clipped(tile, region.size) * _TILES_PER_BLOCK)
    cell = cube(tile, region.size, most) if shapes.curved else slab(tile, region.size, shapes.order, most)
    write = Grid(region.start, cell)
    if _reads_well(write.cell, shapes):
        return Passes(region, (), write)
    if rounds := plan_rounds(shapes, means):
        return rounds
    unit = shapes.unit if shapes.is_chunk or prod(shapes.unit) <= elements else (1,) * len(tile)
    origin = aligned_down(region.start, unit)
    extent = [start + size - low for start, size, low in zip(*region, origin, strict=True)]
    read = Grid(origin, slab(unit, extent, range(len(unit)), elements))
    piece = min(means.least_request_bytes // element_bytes, elements // _LEAST_PIECES_PER_BLOCK)
    return Passes(region, _stages(read, write, region, piece), write)
