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

    def overlap(self, other: "Box") -> "Box | None":
        start = tuple(map(max, self.start, other.start))
        ends = (min(a + m, b + n) for a, m, b, n in zip(*self, *other, strict=True))
        size = tuple(map(int.__sub__, ends, start))
        return Box(start, size) if min(size) > 0 else None

    @property
    def hyperslab(self) -> list[tuple[int, int, int, int]]:
        """As the core takes it."""
        return [(start, 1, size, 1) for start, size in zip(*self, strict=True)]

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

    def cut(self, box: Box, order: Sequence[int] = ()) -> Iterator[Box]:
        """The parts of `box` that lie in one cell each, with the last axis of `order` fastest."""
        order = order or range(len(self.cell))
        places = sorted(range(len(order)), key=order.__getitem__)
        for spans in product(*(self._spans(box, axis) for axis in order)):
            start, size = zip(*map(spans.__getitem__, places), strict=True)
            yield Box(start, size)

    def counts(self, box: Box) -> Sizes:
        return tuple(
            (start + size - 1 - origin) // side - (start - origin) // side + 1
            for start, size, origin, side in zip(*box, *self, strict=True)
        )

    def count(self, box: Box) -> int:
        return prod(self.counts(box))

    def part(self, box: Box, number: int, order: Sequence[int] = ()) -> Box:
        """The one that `cut` gives in that place."""
        counts, start = self.counts(box), list(self.position(box))
        for axis in reversed(order or range(len(counts))):
            number, step = divmod(number, counts[axis])
            start[axis] = self.origin[axis] + (start[axis] + step) * self.cell[axis]
        part = Box(tuple(start), self.cell).overlap(box)
        assert part is not None and not number
        return part

    def number(self, box: Box, part: Box) -> int:
        """The place in `cut(box)` of the cell in which `part` begins."""
        number = 0
        for count, first, at in zip(self.counts(box), self.position(box), self.position(part), strict=True):
            number = number * count + at - first
        return number

    def position(self, box: Box) -> Sizes:
        return tuple((at - origin) // side for at, origin, side in zip(box.start, *self, strict=True))


def clipped(cell: Sequence[int], size: Sequence[int]) -> int:
    """The elements of the largest part of a box of that size that a cell can hold."""
    return prod(map(min, cell, size))


def aligned_down(start: Sizes, unit: Sizes) -> Sizes:
    return tuple(at - at % side for at, side in zip(start, unit, strict=True))


def stretch_of(count: int, rank: int, ranks: int) -> range:
    """Deals so many things, so that each rank's follow each other."""
    return range(-(-count * rank // ranks), -(-count * (rank + 1) // ranks))


def run_elements(cell: Sequence[int], unit: Sequence[int], size: Sequence[int], order: Sequence[int]) -> int:
    """How many elements of a cell lie together, where whole units are stored in `order`."""
    run = list(map(min, cell, unit))
    for axis in reversed(order):
        run[axis] = cell[axis]
        if cell[axis] < size[axis]:
            break
    return clipped(run, size)


def split(unit: Sequence[int], size: Sequence[int], order: Sequence[int], parts: int) -> tuple[Sizes, Sizes]:
    """A cell of whole units that cuts a box into at most so many parts, each one piece if stored in `order`.

    Also returns the axes that it leaves whole.
    """
    cell, whole = list(size), list(order)
    while whole:
        axis = whole.pop(0)
        units = -(-size[axis] // unit[axis])
        cell[axis] = -(-units // parts) * unit[axis]
        if (parts := parts // units) < 2:
            break
    return tuple(cell), tuple(whole)


def slab(unit: Sequence[int], size: Sequence[int], order: Sequence[int], elements: int) -> Sizes:
    """The largest block of whole units, up to that many elements, that is one piece when stored in `order`.

    Along the axis that it does not fill, it is no longer than an even split needs.
    """
    block = list(unit)
    for axis in reversed(order):
        across = clipped(block, size) // min(block[axis], size[axis])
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
        if clipped(doubled, size) > elements:
            break
        block = doubled
    return block
