"""Searches axis order, tile shape and tile order for the layouts that the cost model likes best."""

from collections.abc import Sequence
from itertools import permutations
from math import prod
from operator import sub

from sds.models import patterns, smart_io
from sds.models.layouts import (
    DEFAULT_TILE_BYTES,
    Layout,
    Sizes,
    grown,
    order_by_coverage,
    shrunk,
    sorted_layout,
)
from sds.models.read_costs import ReadCosts
from sds.proto.array_pb2 import HILBERT, ROW_MAJOR, Codec, TileOrder
from sds.proto.trace_pb2 import Pattern

MIN_TILE_BYTES = 2 << 10  # below this, the index is more than 3% of the replica
MIN_COMPRESSED_TILE_BYTES = 16 << 10  # below this, the solver's tables take much of the gain
MAX_TILE_BYTES = 4 << 20  # above this, few tiles fit in the tile cache
_SLAB_BYTES = 128 << 10
_SPECIALISTS = 4  # so many of a dataset's patterns each get a layout of their own
_HILBERT_MARGIN = 0.9  # its cost is an estimate of a mean, so it has to win clearly

Arrangement = tuple[Sizes, Sizes]  # axis order and tile shape


class _Search:
    """Climbs from the best of some seeds to a layout that no small change improves."""

    def __init__(
        self,
        costs: ReadCosts,
        indices: Sequence[int],
        start: Sizes,
        size: Sizes,
        split: bool,
        least_bytes: int = MIN_TILE_BYTES,
    ) -> None:
        self._region, self._split = (start, size), split
        self.size = size = self.layout(((), size), ROW_MAJOR).held(costs.dataset).size
        self._element_bytes = min(costs.element_bytes, 8) if split else costs.element_bytes
        self._workload, self._weights = costs.workload, [0.0] * len(costs.patterns)
        for index in indices:
            self._weights[index] = (
                costs.original[index] / costs.predicted_original[index] if indices[1:] else 1
            )
        self.fewest = min(prod(size), -(-least_bytes // self._element_bytes))
        self.most = max(2 * self.fewest, MAX_TILE_BYTES // costs.element_bytes)

    def layout(self, arrangement: Arrangement, tile_order: TileOrder.ValueType) -> Layout:
        return Layout(*arrangement, tile_order, *self._region, self._split)

    def fitted(self, order: Sizes, tile: Sequence[int]) -> Arrangement:
        """The nearest arrangement within the region and the limits of size."""
        sides = tuple(map(min, tile, self.size))
        if not self.fewest <= prod(sides) <= self.most:
            sides = grown(shrunk(sides, self.most), self.size, order, self.fewest)
        return order, sides

    def climb(self, seeds: Sequence[Arrangement], keep_order: bool = False) -> Layout:
        limits = self.size, self.fewest, self.most, keep_order
        (order, tile), curved_share = self._workload.climbed(
            list(dict.fromkeys(seeds)), self._region, self._split, self._weights, self._element_bytes, *limits
        )
        return self.layout(
            (tuple(order), tuple(tile)), HILBERT if curved_share < _HILBERT_MARGIN else ROW_MAJOR
        )


def _job_seeds(pattern: Pattern, spans: Sequence[int], search: _Search, elements: int) -> list[Arrangement]:
    """Tiles that neighbouring ranks share, and slabs in each order of the axes that are read most fully."""
    together = [
        min(extent, span + max(0, axis.rank_places - 1) * axis.rank_step)
        for axis, span, extent in zip(pattern.axes, spans, search.size, strict=True)
    ]
    order = order_by_coverage(together, search.size)
    return [
        search.fitted(each, tile)
        for each in ((*order[:-3], *fastest) for fastest in permutations(order[-3:]))
        for tile in (
            tuple(spans),
            shrunk(together, elements),
            grown([1] * len(spans), search.size, each, elements),
        )
    ]


def _seeds(costs: ReadCosts, index: int, search: _Search, order: Sizes = ()) -> list[Arrangement]:
    pattern = costs.patterns[index]
    axes = [(axis.length - 1, axis.stride, axis.block) for axis in pattern.axes]
    spans = [last // block * stride + 1 + last % block for last, stride, block in axes]
    if swept := patterns.loop(pattern):
        axis, turns = swept
        spans[axis] += (turns - 1) * pattern.axes[axis].step
    spans = list(map(min, spans, search.size))
    asked, order = order, order or order_by_coverage(spans, search.size)
    optimized = costs.profile.optimized_chunk_bytes
    tiles = [
        tuple(spans),
        shrunk(spans, DEFAULT_TILE_BYTES // costs.element_bytes),
        smart_io.resized(costs.dataset.chunk or spans, costs.element_bytes, optimized),
    ]
    seeds = [search.fitted(order, tile) for tile in dict.fromkeys(tiles)]
    # Results are row-major, so plain slabs in that order need the least copying.
    for each in dict.fromkeys([asked or tuple(range(len(spans))), order]):
        slab = grown([1] * len(spans), spans, each, _SLAB_BYTES // costs.element_bytes)
        seeds.append(search.fitted(each, slab))
    if pattern.readers > 1:
        seeds += _job_seeds(pattern, spans, search, DEFAULT_TILE_BYTES // costs.element_bytes)
    if any(stride > 1 for _, stride, _ in axes):  # tiles as thin as the blocks skip what lies between
        thin = [block if stride > 1 else span for (_, stride, block), span in zip(axes, spans, strict=True)]
        seeds.append(search.fitted(order, thin))
        seeds.append(search.fitted(order_by_coverage(thin, search.size), thin))
    return seeds


def _region(costs: ReadCosts, indices: Sequence[int]) -> tuple[Sizes, Sizes]:
    lows, highs = zip(*[costs.bounds[i] for i in indices], strict=True)
    start = tuple(map(min, lows[0], *lows))
    return start, tuple(map(sub, map(max, highs[0], *highs), start))


def _heaviest(costs: ReadCosts) -> list[int]:
    return sorted(costs.reads, key=costs.original.__getitem__, reverse=True)


def _takes_few_members(costs: ReadCosts, index: int) -> bool:
    return 0 < costs.patterns[index].member_bytes <= costs.element_bytes / 2


def candidates(costs: ReadCosts) -> list[Layout]:
    """The best layout for each of the heaviest patterns, compromises, and one for each key of queries."""
    if prod(costs.shape) * costs.element_bytes < MIN_TILE_BYTES:
        return []  # such as a coordinate, whose traced time is mostly noise
    heaviest = _heaviest(costs)
    keys = [each.key for pattern in costs.patterns for each in pattern.key_shares if each.share < 1]
    found = []
    for index in heaviest[:_SPECIALISTS]:
        search = _Search(costs, [index], *_region(costs, [index]), _takes_few_members(costs, index))
        found.append(search.climb(_seeds(costs, index, search)))
    if len(heaviest) > 1:
        search = _Search(costs, costs.reads, *_region(costs, heaviest), found[0].split_fields)
        seeds = [search.fitted(layout.order, layout.tile) for layout in found]
        cube = shrunk(search.size, DEFAULT_TILE_BYTES // costs.element_bytes)
        plain = [search.fitted(layout.order, layout.tile) for layout in transpositions(costs)]
        compromise = search.climb([*seeds, *plain, search.fitted(found[0].order, cube)])
        # Light patterns often differ from a heavy one only in length or place, so its layout may suit them.
        found += [compromise, search.layout(seeds[0], found[0].tile_order)]
        found += [search.layout(each, ROW_MAJOR) for each in plain if len(costs.shape) > 1]
    if costs.profile.targets:  # another stripe count may spread the reads as well as the curve does
        found += [each._replace(tile_order=ROW_MAJOR) for each in found]
    return list(dict.fromkeys([*found, *(sorted_layout(costs.dataset, key) for key in keys)]))


def best_whole(costs: ReadCosts, order: Sizes, split: bool, compressed: bool) -> Layout:
    """One layout of the whole dataset for all its patterns, in this axis order if one is given."""
    least_bytes = MIN_COMPRESSED_TILE_BYTES if compressed else MIN_TILE_BYTES
    search = _Search(costs, costs.reads, (0,) * len(costs.shape), costs.shape, split, least_bytes)
    seeds = [
        seed for index in _heaviest(costs)[:_SPECIALISTS] for seed in _seeds(costs, index, search, order)
    ]
    return search.climb([seed for seed in seeds if not order or seed[0] == order], keep_order=bool(order))


def compressed(costs: ReadCosts, layout: Layout, codec: Codec.ValueType) -> Layout:
    elements = MIN_COMPRESSED_TILE_BYTES // (4 if layout.split_fields else costs.element_bytes)
    size = layout.held(costs.dataset).size
    tile = layout.tile if layout.sort_by else grown(layout.tile, size, layout.order, elements)
    return layout._replace(tile=tile, codec=codec)


def transpositions(costs: ReadCosts) -> list[Layout]:
    """The paper's candidates: each axis in turn as the fastest."""
    rank, elements = len(costs.shape), DEFAULT_TILE_BYTES // costs.element_bytes
    orders = [(*(a for a in range(rank) if a != fastest), fastest) for fastest in range(rank)]
    return [
        Layout(o, grown([1] * rank, costs.shape, o, elements), ROW_MAJOR, (0,) * rank, costs.shape)
        for o in orders
    ]
