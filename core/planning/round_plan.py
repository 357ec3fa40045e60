"""Plans an exchange in rounds. Pure integer functions.

A round is a box that the ranks' memory holds together. Ranks read its blocks, and send each piece to the rank
whose share it lies in. That rank then writes the share's tiles. Where no box of whole tiles is small enough,
a round may hold just the next run of each tile's bytes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import isqrt, lcm, prod

from sds.core.planning.blocks import Box, Grid, Sizes, aligned_down, clipped, cube, run_elements, slab, split
from sds.core.planning.shapes import GOOD_REQUEST_BYTES, Means, Shapes

_BLOCK_BYTES = 8 << 20
_MESSAGE_BYTES = 32 << 10  # blocks grow with the ranks, to keep messages that long
_MAX_MESSAGE_BYTES = (1 << 31) - 1  # before MPI 4
_LEAST_UNITS = 5  # across a round whose edges cut through units, which are then read twice
_TILES_PER_BLOCK = 1 << 15
_BEGUN_TILE_BYTES = 1 << 10  # the writer's note of one


@dataclass(frozen=True)
class Rounds:
    shapes: Shapes
    cell: Sizes  # of a round; like the next three, it is clipped where the region ends
    read: Sizes
    share: Sizes
    write: Sizes
    whole_axes: Sizes  # along which a share is all of its round

    @property
    def block_elements(self) -> int:
        return max(clipped(self.read, self.cell), clipped(self.write, self.share))

    @property
    def share_elements(self) -> int:
        return clipped(self.share, self.cell)

    @property
    def held_bytes(self) -> int:
        """By a rank that has a share."""
        piece = clipped(self.shapes.tile, self.cell)
        begun = self.share_elements // piece if self.cut_axes else 0
        return self.share_elements * self.shapes.element_bytes + begun * _BEGUN_TILE_BYTES

    @property
    def cut_axes(self) -> list[int]:
        """Along which a round holds only a part of each tile. There is at most one."""
        tile = map(min, self.shapes.tile, self.shapes.region.size)
        return [axis for axis, side in enumerate(tile) if self.cell[axis] < side]

    @property
    def stack(self) -> Sizes:
        """Of the rounds that complete the same tiles. The last of them may be shorter."""
        return tuple(self.shapes.tile[a] if a in self.cut_axes else side for a, side in enumerate(self.cell))

    def each(self) -> Iterator[Box]:
        """Tiles are finished soon after they are begun, and subfiles one after the other."""
        region, order = self.shapes.region, sorted(self.shapes.order, key=self.cut_axes.__contains__)
        for stack in Grid(region.start, self.stack).cut(region, order):
            yield from Grid(stack.start, self.cell).cut(stack)

    def blocks(self, box: Box) -> Grid:
        return Grid(aligned_down(box.start, self.shapes.unit), self.read)

    def shares(self, box: Box) -> Grid:
        return Grid(box.start, self.share)

    def holder_of(self, box: Box, piece: Box) -> int:
        """In all rounds alike, so that one rank writes all of a subfile."""
        return self.shares(box).number(Box(box.start, self.cell), piece)

    def share_of(self, box: Box, holder: int) -> Box | None:
        shares, unclipped = self.shares(box), Box(box.start, self.cell)
        return shares.part(unclipped, holder).overlap(box) if holder < shares.count(unclipped) else None

    def stretch_around(self, share: Box) -> Box:
        """The tiles of the subfile that the share belongs to."""
        spans = []
        for axis, (low, extent, tile) in enumerate(zip(*self.shapes.region, self.shapes.tile, strict=True)):
            first, end = share.start[axis] - low, share.start[axis] + share.size[axis] - low
            first, end = (0, extent) if axis in self.whole_axes else (first - first % tile, end + -end % tile)
            spans.append((low + first, min(end, extent) - first))
        start, size = zip(*spans, strict=True)
        return Box(start, size)


@dataclass(frozen=True)
class _Sides:
    """The lengths that a round may have along one axis."""

    size: int
    grain: int  # all of its multiples
    shorter: Sequence[int] = ()  # ascending

    def up_to(self, limit: int) -> int:
        if limit >= self.size:
            return self.size
        return limit - limit % self.grain or max((side for side in self.shorter if side <= limit), default=0)

    def above(self, side: int) -> int:
        return min(
            self.size,
            next((each for each in self.shorter if each > side), side + self.grain - side % self.grain),
        )

    def evened(self, side: int) -> int:
        if side % self.grain:
            return side
        return min(self.size, -(-self.size // (-(-self.size // side) * self.grain)) * self.grain)


def _sides(shapes: Shapes, axis: int, exact: bool, cuts_tiles: bool) -> _Sides:
    start, size = (each[axis] for each in shapes.region)
    unit, tile = shapes.unit[axis], shapes.tile[axis]
    grain = size if start % unit else lcm(unit, tile)
    if cuts_tiles and tile >= size and not start % unit:
        return _Sides(size, unit)
    if not exact:
        grain = min(grain, -(-_LEAST_UNITS * unit // tile) * tile)
    if not cuts_tiles or start % unit:
        return _Sides(size, grain)
    units = 0 if tile % unit else tile // unit
    few = range(1, isqrt(units) + 1)
    shares = {*few, *(-(-units // parts) for parts in few)} - {units}
    return _Sides(size, grain, [unit * share for share in sorted(shares)])


def _runs(cell: Sequence[int], shapes: Shapes) -> list[tuple[int, Sequence[int]]]:
    """In the source and in the replica: the elements that lie together, and the order in which that grows."""
    size, axes = shapes.region.size, range(len(cell))
    read = run_elements(cell, shapes.unit, size, axes), axes
    if cut := [axis for axis in axes if cell[axis] < min(shapes.tile[axis], size[axis])]:
        return [read, (clipped(shapes.tile, cell), cut)]
    return [read, (run_elements(cell, shapes.tile, size, shapes.order), shapes.order)]


def _grown(sides: Sequence[_Sides], shapes: Shapes, elements: int) -> Sizes | None:
    """A round of up to so many elements. The shorter of its two runs is lengthened first."""
    cell = [each.above(0) for each in sides]
    while prod(cell) <= elements:
        for _, order in sorted(_runs(cell, shapes), key=lambda run: run[0]):
            axis = next((axis for axis in reversed(order) if cell[axis] < sides[axis].size), order[0])
            wanted = max(2 * cell[axis], sides[axis].above(cell[axis]))
            if (side := sides[axis].up_to(min(wanted, elements * cell[axis] // prod(cell)))) > cell[axis]:
                cell[axis] = side
                break
        else:
            return tuple(map(_Sides.evened, sides, cell))
    return None


def _block_elements(shapes: Shapes, means: Means) -> int:
    wanted = max(_BLOCK_BYTES, means.ranks * _MESSAGE_BYTES)
    return max(1, min(wanted, shapes.room // 8) // shapes.element_bytes)


def _rounds_of(cell: Sizes, shapes: Shapes, means: Means, holders: int) -> Rounds:
    block, piece = _block_elements(shapes, means), tuple(map(min, shapes.tile, cell))
    share, whole_axes = split(piece, cell, shapes.order, holders)
    share = tuple(map(min, share, cell))
    extent = [
        side + (unit - 1 if start % unit or (side < size and side % unit) else 0)
        for side, unit, start, size in zip(cell, shapes.unit, *shapes.region, strict=True)
    ]
    read = slab(shapes.unit, extent, range(len(cell)), min(block, -(-prod(cell) // (2 * means.ranks))))
    write = slab(piece, share, shapes.order, min(block, prod(piece) * _TILES_PER_BLOCK))
    return Rounds(shapes, cell, read, share, write, whole_axes)


def _shortest_run_bytes(rounds: Rounds) -> int:
    if rounds.cell == rounds.shapes.region.size:
        return GOOD_REQUEST_BYTES
    return min(
        GOOD_REQUEST_BYTES,
        *(run * rounds.shapes.element_bytes for run, _ in _runs(rounds.cell, rounds.shapes)),
    )


def buffer_bytes(flows: Sequence[Rounds]) -> int:
    """Of each buffer for blocks."""
    return max(each.block_elements * each.shapes.element_bytes for each in flows)


def _fits(flows: Sequence[Rounds], held_bytes: int, relays: bool) -> bool:
    block, room = buffer_bytes(flows), min(each.shapes.room for each in flows)
    buffers = 2 + (relays or any(each.shapes.splits_fields for each in flows))
    return block <= _MAX_MESSAGE_BYTES and held_bytes + buffers * block <= room


def _along_curve(shapes: Shapes, means: Means) -> Shapes:
    """Rounds and shares are made of cubes of tiles, each of which the curve visits in one go."""
    if not shapes.curved:
        return shapes
    wanted = min(_block_elements(shapes, means), shapes.region.elements // (4 * means.ranks))
    least = means.least_request_bytes // shapes.element_bytes
    most = clipped(shapes.tile, shapes.region.size) * _TILES_PER_BLOCK
    return replace(shapes, tile=cube(shapes.tile, shapes.region.size, min(most, max(wanted, least))))


def _largest(shapes: Shapes, means: Means, exact: bool, cut_axis: int | None) -> Rounds | None:
    sides = [_sides(shapes, axis, exact, axis == cut_axis) for axis in range(len(shapes.tile))]
    elements = means.ranks * shapes.room // shapes.element_bytes
    while cell := _grown(sides, shapes, elements):
        rounds = _rounds_of(cell, shapes, means, means.ranks)
        if _fits([rounds], rounds.held_bytes, relays=False):
            return rounds
        elements = prod(cell) * 15 // 16
    return None


def plan_rounds(shapes: Shapes, means: Means) -> Rounds | None:
    """None if every round that fits would make too small requests."""
    shapes, size = _along_curve(shapes, means), shapes.region.size
    slowest = next((axis for axis in shapes.order if min(shapes.tile[axis], size[axis]) > 1), None)
    may_cut = shapes.has_final_places and len(size) > 1  # a column's tiles have bounds
    for exact in (True, False):
        found = (
            _largest(shapes, means, exact, axis)
            for axis in dict.fromkeys([None, slowest if may_cut else None])
        )
        best = max(filter(None, found), key=_shortest_run_bytes, default=None)
        if best and _shortest_run_bytes(best) >= means.least_request_bytes:
            return best
    return None


def plan_joint_rounds(
    variables: Sequence[Shapes], holders: Sequence[Sequence[int]], means: Means, relays: bool
) -> list[Rounds] | None:
    """For variables with the same first axis. Each round has the same steps of all, and whole tiles."""
    variables = [_along_curve(each, means) for each in variables]
    steps = variables[0].region.size[0]
    sides = _Sides(steps, lcm(*(side for each in variables for side in (each.unit[0], each.tile[0]))))
    step_bytes = sum(each.region.elements // steps * each.element_bytes for each in variables)
    limit = means.ranks * min(each.room for each in variables) // step_bytes
    while (length := sides.up_to(limit)) > 0:
        length, held = sides.evened(length), [0] * means.ranks
        flows = [
            _rounds_of((length, *each.region.size[1:]), each, means, len(ranks))
            for each, ranks in zip(variables, holders, strict=True)
        ]
        for flow, ranks in zip(flows, holders, strict=True):
            for rank in ranks:
                held[rank] += flow.held_bytes
        if _fits(flows, max(held), relays):
            return flows if min(map(_shortest_run_bytes, flows)) >= means.least_request_bytes else None
        limit = length * 15 // 16
    return None
