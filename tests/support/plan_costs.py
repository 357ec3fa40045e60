"""What a plan asks of storage, the network and a rank's memory, without carrying it out."""

from itertools import pairwise
from math import prod
from typing import NamedTuple

from sds.core.planning.blocks import Box, Grid, clipped, run_elements
from sds.core.planning.plan import Passes, count_pieces
from sds.core.planning.round_plan import Rounds, buffer_bytes
from sds.core.planning.shapes import Shapes

_LONGEST_REQUEST_BYTES = 1 << 20


class Costs(NamedTuple):
    """Of all ranks together, but for the last. Requests are counted as if no run were clipped."""

    rounds: int
    spills: int
    requests: int
    messages: int  # with those that a rank would send to itself
    buffer_bytes: int


def _requests(shapes: Shapes, read: tuple[int, ...], write: tuple[int, ...]) -> int:
    size, total = shapes.region.size, shapes.region.elements * shapes.element_bytes
    cuts_tiles = clipped(shapes.tile, write) < clipped(shapes.tile, size)
    runs = (
        run_elements(read, shapes.unit, size, range(len(size))),
        clipped(shapes.tile, write) if cuts_tiles else run_elements(write, shapes.tile, size, shapes.order),
    )
    return sum(-(-total // min(run * shapes.element_bytes, _LONGEST_REQUEST_BYTES)) for run in runs)


def _spans(plan: Rounds, axis: int) -> list[Box]:
    """Of the rounds along one axis."""
    start, size = (each[axis] for each in plan.shapes.region)
    stacks = Grid((start,), (plan.stack[axis],)).cut(Box((start,), (size,)))
    return [span for stack in stacks for span in Grid(stack.start, (plan.cell[axis],)).cut(stack)]


def _messages_along(plan: Rounds, axis: int) -> int:
    """The grids cut each axis apart, so the pieces of all rounds are a product."""
    unit, read, share = (each[axis] for each in (plan.shapes.unit, plan.read, plan.share))
    return sum(
        count_pieces(Grid((span.start[0] // unit * unit,), (read,)), Grid(span.start, (share,)), span)
        for span in _spans(plan, axis)
    )


def costs_of(plan: Passes | Rounds, shapes: Shapes) -> Costs:
    region = shapes.region
    if isinstance(plan, Rounds):
        return Costs(
            rounds=prod(len(_spans(plan, axis)) for axis in range(len(region.size))),
            spills=0,
            requests=_requests(shapes, plan.read, plan.write),
            messages=prod(_messages_along(plan, axis) for axis in range(len(region.size))),
            buffer_bytes=plan.held_bytes + (2 + shapes.splits_fields) * buffer_bytes([plan]),
        )
    grids = (*plan.spills, plan.write)
    spilled = sum(
        first.count(region) + count_pieces(first, second, region) for first, second in pairwise(grids)
    )
    return Costs(
        rounds=0,
        spills=len(plan.spills),
        requests=_requests(shapes, grids[0].cell, plan.write.cell) + spilled,
        messages=0,
        buffer_bytes=2 * plan.block_elements * shapes.element_bytes,
    )
