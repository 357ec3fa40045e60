"""Plans a transposition that keeps to a memory limit and decodes each chunk once. Pure integer functions.

Ranks write blocks of whole tiles. Where those are also made of whole chunks, one pass does it. Otherwise
a first pass reads blocks of whole chunks into scratch files, cut up so that the second finds each piece in
one run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt, prod

from sds.core.errors import SdsError
from sds.core.wording import size_text
from sds.proto.array_pb2 import HILBERT, Dataset, Layout
from sds.reorganizers.blocks import Box, Grid, Sizes, cube, slab

_BLOCK_BYTES = 16 << 20  # larger blocks only cost cache misses and page faults, until the pieces get small
_PIECE_BYTES = 256 << 10  # the least that is worth a request to storage
_LIBRARY_BYTES = 24 << 20  # HDF5's metadata, MPI's buffers, the writer's
_CHUNK_COPIES = 4  # that a filter pipeline may hold at once
_TILE_COPIES = 2  # one is packed while another is written; encoding takes more
_TILES_PER_BLOCK = 1 << 17


@dataclass(frozen=True)
class Plan:
    region: Box
    write: Grid
    read: Grid | None  # None if one pass does it
    block_elements: int  # each of a rank's two buffers holds so many


def library_bytes(memory_bytes: int) -> int:
    return min(_LIBRARY_BYTES, memory_bytes // 4)


def _unit_of_reading(dataset: Dataset, memory_bytes: int) -> Sizes:
    """HDF5 can read any part of a chunk that has no filter, which matters if the chunk is large."""
    if dataset.chunk and (dataset.filters or 8 * prod(dataset.chunk) * dataset.element_bytes <= memory_bytes):
        return tuple(dataset.chunk)
    return (1,) * len(dataset.shape)


def _reads_well(block: Sizes, region: Box, unit: Sizes, dataset: Dataset) -> bool:
    """Whether write blocks can be read straight from the source."""
    for side, start, size, chunk in zip(block, *region, unit, strict=True):
        if side < size and (side % chunk or start % chunk):
            return False
    if prod(unit) > 1 or all(side >= size for side, size in zip(block, region.size, strict=True)):
        return True
    run = dataset.element_bytes
    for side, size in zip(reversed(block), reversed(region.size), strict=True):
        run *= min(side, size)
        if side < size:
            break
    return run >= min(_PIECE_BYTES, prod(map(min, block, region.size)) * dataset.element_bytes)


def _clipped(block: Sequence[int], size: Sequence[int]) -> int:
    return prod(map(min, block, size))


def make_plan(dataset: Dataset, layout: Layout, ranks: int, memory_bytes: int, firm: bool = True) -> Plan:
    element_bytes, tile = dataset.element_bytes, tuple(layout.tile)
    region = Box(tuple(layout.region.start), tuple(layout.region.size))
    unit = _unit_of_reading(dataset, memory_bytes)
    tile_elements = _clipped(tile, region.size)
    smallest = max(tile_elements, _clipped(unit, region.size))
    fixed = (
        _TILE_COPIES * (4 if layout.codec else 1) * tile_elements
        + bool(dataset.filters) * _CHUNK_COPIES * prod(unit)
    ) * element_bytes
    room = (memory_bytes - library_bytes(memory_bytes) - fixed) // 2 // element_bytes
    if room < smallest and firm:
        needed = fixed + 2 * smallest * element_bytes
        needed += min(_LIBRARY_BYTES, needed // 3)
        raise SdsError(
            f"{size_text(memory_bytes)} a rank is too little for chunks of "
            f"{size_text(prod(unit) * element_bytes)} "
            f"and tiles of {size_text(tile_elements * element_bytes)}; "
            f"give at least --memory {(needed >> 20) + 1}M"
        )
    wanted = max(_BLOCK_BYTES, isqrt(region.elements * element_bytes * _PIECE_BYTES)) // element_bytes
    elements = max(smallest, min(room, wanted, -(-region.elements // ranks)))

    most = min(elements, tile_elements * _TILES_PER_BLOCK)
    curved = layout.tile_order == HILBERT
    write = Grid(
        region.start, cube(tile, region.size, most) if curved else slab(tile, region.size, layout.order, most)
    )
    if _reads_well(write.cell, region, unit, dataset):
        return Plan(region, write, None, _clipped(write.cell, region.size))
    origin = tuple(start - start % side for start, side in zip(region.start, unit, strict=True))
    reach = [start + size - low for start, size, low in zip(*region, origin, strict=True)]
    read = Grid(origin, slab(unit, reach, range(len(unit)), elements))
    return Plan(region, write, read, max(_clipped(grid.cell, region.size) for grid in (read, write)))
