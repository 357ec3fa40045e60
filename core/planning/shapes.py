"""What the planners know of a transposition, and how much memory it leaves them. Pure integer functions."""

from dataclasses import dataclass
from math import prod

from sds.core import native
from sds.core.errors import SdsError
from sds.core.planning.blocks import Box, Sizes, clipped
from sds.core.text.wording import size_text
from sds.proto.array_pb2 import HILBERT, Dataset, Layout
from sds.proto.job_pb2 import JobSpec

GOOD_REQUEST_BYTES = 256 << 10  # a longer request to storage is hardly cheaper by the byte
LEAST_REQUEST_BYTES = 16 << 10
_LIBRARY_BYTES = 24 << 20  # HDF5's metadata, MPI's buffers, the writer's
_CHUNK_COPIES = 4  # that a filter pipeline may hold at once
_TILE_COPIES = 2  # one is packed while another is written; encoding takes more


@dataclass(frozen=True)
class Means:
    ranks: int
    memory_bytes: int  # per rank
    firm: bool = True
    least_request_bytes: int = LEAST_REQUEST_BYTES  # a pass through scratch files beats shorter ones


def means_of(spec: JobSpec) -> Means:
    least = spec.least_request_bytes or LEAST_REQUEST_BYTES
    return Means(spec.ranks, spec.memory_bytes, spec.memory_is_firm, least)


@dataclass(frozen=True)
class Shapes:
    region: Box
    element_bytes: int
    unit: Sizes  # that is read as one
    is_chunk: bool  # so that a part of a unit costs as much as all of it
    tile: Sizes
    order: Sizes
    curved: bool
    splits_fields: bool
    has_final_places: bool  # each tile's follows from its number
    room: int  # bytes for a rank's buffers

    @property
    def smallest_block(self) -> int:
        units = (self.tile, self.unit) if self.is_chunk else (self.tile,)
        return max(clipped(each, self.region.size) for each in units)


def library_bytes(memory_bytes: int) -> int:
    return min(_LIBRARY_BYTES, memory_bytes // 4)


def _unit_of_reading(dataset: Dataset, memory_bytes: int) -> Sizes:
    """Any part of unfiltered data can be read, but what is hashed as one is best read as one."""
    cell = tuple(native.cell_shape(dataset.SerializeToString()))
    fits = dataset.filters or 8 * prod(cell) * dataset.element_bytes <= memory_bytes
    return cell if fits else (1,) * len(cell)


def shapes_of(dataset: Dataset, layout: Layout, means: Means) -> Shapes:
    """Refuses memory that cannot hold two blocks."""
    region, tile = Box(tuple(layout.region.start), tuple(layout.region.size)), tuple(layout.tile)
    element_bytes, unit = dataset.element_bytes, _unit_of_reading(dataset, means.memory_bytes)
    tile_bytes, unit_bytes = clipped(tile, region.size) * element_bytes, prod(unit) * element_bytes
    fixed = (
        _TILE_COPIES * (4 if layout.codec else 1) * tile_bytes
        + bool(dataset.filters) * _CHUNK_COPIES * unit_bytes
    )
    curved = layout.tile_order == HILBERT
    shapes = Shapes(
        region=region,
        element_bytes=element_bytes,
        unit=unit,
        is_chunk=bool(dataset.filters) or unit == tuple(dataset.chunk),
        tile=tile,
        order=tuple(layout.order),
        curved=curved,
        splits_fields=layout.split_fields,
        has_final_places=not (curved or layout.split_fields or layout.codec),
        room=means.memory_bytes - library_bytes(means.memory_bytes) - fixed,
    )
    if shapes.room < (blocks := 2 * shapes.smallest_block * element_bytes) and means.firm:
        needed = fixed + blocks + min(_LIBRARY_BYTES, (fixed + blocks) // 3)
        raise SdsError(
            f"{size_text(means.memory_bytes)} a rank is too little for chunks of {size_text(unit_bytes)} "
            f"and tiles of {size_text(tile_bytes)}; give at least --memory {(needed >> 20) + 1}M"
        )
    return shapes
