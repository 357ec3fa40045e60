"""Deals the blocks of a round to the ranks that read them. Pure integer functions."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sds.core.planning.blocks import Box, Grid
from sds.core.planning.round_plan import Rounds

FILES_AT_ONCE = 64  # that a rank keeps open, to read each variable in turn


class Block(NamedTuple):
    flow: int
    box: Box


def _spans_of_files(
    firsts: Sequence[int], start: int, end: int, length: int
) -> Iterator[tuple[int, int, int]]:
    """Of whole files, as many as are no longer together: where the first begins, a start and an end."""
    while start < end:
        file = bisect_right(firsts, start) - 1
        last = min(max(file + 1, bisect_right(firsts, start + length) - 1), file + FILES_AT_ONCE)
        yield firsts[file], start, min(end, firsts[last])
        start = firsts[last]


def _by_files(flows: Sequence[Rounds], boxes: Sequence[Box], firsts: Sequence[int]) -> Iterator[list[Block]]:
    low, length = boxes[0].start[0], min(flow.read[0] for flow in flows)
    for origin, start, end in _spans_of_files(firsts, low, low + boxes[0].size[0], length):
        yield [
            Block(number, block)
            for number, (flow, box) in enumerate(zip(flows, boxes, strict=True))
            for block in Grid((origin, *flow.blocks(box).origin[1:]), flow.read).cut(
                Box((start, *box.start[1:]), (end - start, *box.size[1:]))
            )
        ]


def deal(
    flows: Sequence[Rounds], boxes: Sequence[Box], firsts: Sequence[int], ranks: int
) -> list[list[Block]]:
    """Each rank gets one stretch of the source. A file goes to one rank, if there are enough for all.

    `boxes` has each flow's round. `firsts` has each file's first step and the end of the last, or is empty.
    """
    if firsts:
        lots = list(_by_files(flows, boxes, firsts))
        lots = lots if len(lots) >= ranks else [[block] for lot in lots for block in lot]
    else:
        lots = [[Block(0, block)] for block in flows[0].blocks(boxes[0]).cut(boxes[0])]
    dealt: list[list[Block]] = [[] for _ in range(ranks)]
    done, total = 0, sum(box.elements for box in boxes)
    for lot in lots:
        elements = sum(block.box.elements for block in lot)
        dealt[(2 * done + elements) * ranks // (2 * total)] += lot
        done += elements
    return dealt
