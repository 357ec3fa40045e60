"""Boxes, and the grids that cut them. Pure integer functions."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

Sizes = tuple[int, ...]


class Box(NamedTuple):
    start: Sizes
    size: Sizes

    @property
    def elements(self) -> int:
        return prod(self.size)

    def slices_in(self, outer: "Box") -> tuple[slice, ...]:
        offsets = [start - origin for start, origin in zip(self.start, outer.start, strict=True)]
        return tuple(slice(offset, offset + size) for offset, size in zip(offsets, self.size, strict=True))

    def offset_in(self, outer: "Box") -> int:
        """The elements before this box, if a grid cuts `outer` into such boxes, packed row-major."""
        return sum(
            prod(self.size[:axis]) * (self.start[axis] - outer.start[axis]) * prod(outer.size[axis + 1 :])
            for axis in range(len(self.size))
        )


class Grid(NamedTuple):
    origin: Sizes
    cell: Sizes

    def _spans(self, box: Box, axis: int) -> list[tuple[int, int]]:
        low, side = box.start[axis], self.cell[axis]
        high = low + box.size[axis]
        edges = range(low - (low - self.origin[axis]) % side, high, side)
        return [(max(edge, low), min(edge + side, high) - max(edge, low)) for edge in edges]

    def cut(self, box: Box) -> Iterator[Box]:
        """The parts of `box` that lie in one cell each, row-major."""
        for spans in product(*(self._spans(box, axis) for axis in range(len(self.cell)))):
            start, size = zip(*spans, strict=True)
            yield Box(start, size)

    def count(self, box: Box) -> int:
        return prod(
            (start + size - 1 - origin) // side - (start - origin) // side + 1
            for start, size, origin, side in zip(*box, *self, strict=True)
        )

    def position(self, box: Box) -> Sizes:
        return tuple((at - origin) // side for at, origin, side in zip(box.start, *self, strict=True))


def slab(unit: Sequence[int], size: Sequence[int], order: Sequence[int], elements: int) -> Sizes:
    """The largest block of whole units, up to that many elements, that is one piece when stored in `order`.

    Along the axis that it does not fill, it is no longer than an even split needs.
    """
    block = list(unit)
    for axis in reversed(order):
        across = prod(map(min, block, size)) // min(block[axis], size[axis])
        units = -(-size[axis] // unit[axis])
        if across * size[axis] > elements:
            parts = -(-units // max(1, elements // (across * unit[axis])))
            block[axis] = -(-units // parts) * unit[axis]
            break
        block[axis] = units * unit[axis]
    return tuple(block)


def cube(unit: Sequence[int], size: Sequence[int], elements: int) -> Sizes:
    """The largest block of 2^n units a side, up to that many elements.

    A Hilbert curve visits it in one go.
    """
    block = tuple(unit)
    while any(side < extent for side, extent in zip(block, size, strict=True)):
        doubled = tuple(2 * side for side in block)
        if prod(map(min, doubled, size)) > elements:
            break
        block = doubled
    return block
