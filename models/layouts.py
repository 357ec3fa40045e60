"""Layouts as plain values, and the shapes from which a search or a request starts."""

from collections.abc import Sequence
from math import isqrt, prod
from operator import add, sub
from typing import NamedTuple

from sds.core.native import INDEX_RECORD_BYTES
from sds.models import star
from sds.proto import array_pb2

Sizes = tuple[int, ...]

DEFAULT_TILE_BYTES = 32 << 10
# Compression gains from larger tiles.
_TILE_BYTES = {
    array_pb2.NONE: DEFAULT_TILE_BYTES,
    array_pb2.AUTO: 128 << 10,
    array_pb2.SPEED: 128 << 10,
    array_pb2.RATIO: 512 << 10,
}
_SORTED_ROW_BYTES = 6  # its number and its bucket


class Layout(NamedTuple):
    """array_pb2.Layout, hashable and quick to vary."""

    order: Sizes
    tile: Sizes
    tile_order: array_pb2.TileOrder.ValueType
    start: Sizes
    size: Sizes
    split_fields: bool = False
    codec: array_pb2.Codec.ValueType = array_pb2.NONE
    sort_by: bytes = b""

    @classmethod
    def of(cls, message: array_pb2.Layout) -> "Layout":
        region = message.region
        return cls(
            tuple(message.order),
            tuple(message.tile),
            message.tile_order,
            tuple(region.start),
            tuple(region.size),
            message.split_fields,
            message.codec,
            message.sort_by,
        )

    def message(self) -> array_pb2.Layout:
        return array_pb2.Layout(
            order=self.order,
            tile=self.tile,
            tile_order=self.tile_order,
            region=array_pb2.Box(start=self.start, size=self.size),
            split_fields=self.split_fields,
            codec=self.codec,
            sort_by=self.sort_by,
        )

    def held(self, dataset: array_pb2.Dataset) -> "Layout":
        """What a replica stores of it: nothing around the written chunks. The original supplies that."""
        if not dataset.written_chunks or self.sort_by:
            return self
        written = dataset.written
        start = tuple(map(max, self.start, written.start))
        ends = map(min, map(add, self.start, self.size), map(add, written.start, written.size))
        size = tuple(map(sub, ends, start))
        if min(size) <= 0:
            return self
        tile = grown(list(map(min, self.tile, size)), size, self.order, prod(self.tile))
        return self._replace(start=start, size=size, tile=tile)

    def stored_bytes(self, element_bytes: int, stored_share: float = 1) -> int:
        """An estimate where fields are split, as it takes each for four bytes wide."""
        element_bytes += _SORTED_ROW_BYTES * bool(self.sort_by)
        fields = -(-element_bytes // 4) if self.split_fields else 1
        tiles = prod([-(-size // side) for size, side in zip(self.size, self.tile, strict=True)])
        return int(prod(self.size) * element_bytes * stored_share) + tiles * fields * INDEX_RECORD_BYTES


def order_by_coverage(lengths: Sequence[int], shape: Sequence[int]) -> Sizes:
    """The axes that are taken most fully go last, so that what is read together is stored together."""
    return tuple(sorted(range(len(shape)), key=lambda a: (lengths[a] > 1) * lengths[a] / shape[a]))


def grown(tile: Sequence[int], shape: Sequence[int], order: Sequence[int], elements: int) -> Sizes:
    """Extends `tile` along the fastest axes until it has about that many elements."""
    sides = list(tile)
    for axis in reversed(order):
        sides[axis] *= -(-elements // prod(sides)) or 1
        if sides[axis] < shape[axis]:
            break
        sides[axis] = shape[axis]
    return tuple(sides)


def shrunk(tile: Sequence[int], elements: int) -> Sizes:
    """Halves the longest side until the tile has no more than that many elements."""
    sides = list(tile)
    while prod(sides) > max(elements, 1):
        longest = sides.index(max(sides))
        sides[longest] = -(-sides[longest] // 2)
    return tuple(sides)


def sorted_layout(dataset: array_pb2.Dataset, key: bytes) -> Layout:
    """A query reads the key's index, and up to a tile of rows too many. The tile's size balances the two."""
    rows = dataset.shape[0]
    tile = 1 << min(16, max(8, isqrt(rows * INDEX_RECORD_BYTES // dataset.element_bytes).bit_length() - 1))
    return Layout(
        (0,), (min(tile, rows),), array_pb2.ROW_MAJOR, (0,), (rows,), split_fields=True, sort_by=key
    )


def star_tile(dataset: array_pb2.Dataset, memory: int) -> Sizes:
    """For a merged replica.

    A job's block should hold thousands of tiles, so each gets that share of the memory.
    """
    steps, *space = dataset.shape
    axes = sum(extent > 1 for extent in space)
    depth, level = star.aggregation(
        min(DEFAULT_TILE_BYTES, memory / 4096), steps, dataset.element_bytes, axes
    )
    return depth, *(min(extent, 1 << level) for extent in space)


def _order_for(tile: Sizes, shape: Sizes) -> Sizes:
    """Axes that the tile cuts keep the source's order, so that what a build reads together stays so."""
    return tuple(sorted(range(len(shape)), key=lambda a: (tile[a] > 1) + (1 < tile[a] == shape[a])))


def completed(asked: array_pb2.Layout, dataset: array_pb2.Dataset) -> Layout:
    """Fills in what a request leaves out, where no traced reads tell better."""
    shape, order, tile = tuple(dataset.shape), tuple(asked.order), tuple(asked.tile)
    if asked.sort_by:
        layout = sorted_layout(dataset, asked.sort_by)
        return layout._replace(tile=tuple(map(min, tile, shape)) or layout.tile, codec=asked.codec)
    split = asked.split_fields and bool(dataset.members)
    elements = (
        _TILE_BYTES[asked.codec] * (min(len(dataset.members), 16) if split else 1) // dataset.element_bytes
    )
    if tile:
        tile = tuple(map(min, tile, shape))
        order = order or _order_for(tile, shape)
    elif order:  # a plain transposition
        tile = grown([1] * len(shape), shape, order, elements)
    elif asked.codec:  # such tiles keep long repeats, and are decoded straight into a scan's result
        order = tuple(range(len(shape)))
        tile = grown([1] * len(shape), shape, order, 2 * elements)
    else:  # favours no direction
        order, tile = tuple(range(len(shape))), shrunk(shape, 2 * elements)
    return Layout(order, tile, asked.tile_order, (0,) * len(shape), shape, split, asked.codec)
