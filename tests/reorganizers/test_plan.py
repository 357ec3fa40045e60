from itertools import pairwise
from math import prod
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sds.core.errors import SdsError
from sds.core.planning.blocks import Box, Grid
from sds.core.planning.plan import Passes, count_pieces, make_plan
from sds.core.planning.round_plan import Rounds, plan_rounds
from sds.core.planning.shapes import LEAST_REQUEST_BYTES, Means, shapes_of
from sds.core.text.wording import size_text
from sds.proto import array_pb2 as pb
from sds.reorganizers.dealing import deal
from support.plan_costs import costs_of


@st.composite
def jobs(draw):
    shape = draw(st.lists(st.integers(1, 30), min_size=1, max_size=3))
    start = [draw(st.sampled_from([0, 0, extent // 3])) for extent in shape]
    size = [draw(st.integers(1, extent - at)) for at, extent in zip(start, shape, strict=True)]
    chunk, tile = ([draw(st.integers(1, min(extent, 9))) for extent in shape] for _ in range(2))
    layout = pb.Layout(
        order=draw(st.permutations(range(len(shape)))),
        tile=tile,
        tile_order=draw(st.sampled_from([pb.ROW_MAJOR, pb.HILBERT])),
        region=pb.Box(start=start, size=size),
    )
    memory = 8 * 12 * max(prod(chunk), prod(tile)) * draw(st.integers(1, 20))
    means = Means(draw(st.integers(1, 9)), memory, least_request_bytes=draw(st.sampled_from([8, 64, 16384])))
    return pb.Dataset(shape=shape, element_bytes=8, chunk=chunk, filters=[1]), layout, means


def assert_each_cell_is_in_one_block(cells, blocks, region):
    assert sum(cells.count(block) for block in blocks) == cells.count(region)
    assert sum(block.elements for block in blocks) == region.elements


@given(jobs())
def test_a_plan_keeps_to_memory(job):
    assert 0 < costs_of(make_plan(*job), shapes_of(*job)).buffer_bytes <= job[2].memory_bytes


@given(jobs())
def test_passes_touch_each_chunk_and_tile_once(job):
    dataset, layout, means = job
    plan = make_plan(dataset, layout, Means(means.ranks, means.memory_bytes, least_request_bytes=1 << 30))
    grids, region = (*plan.spills, plan.write), plan.region
    assert max(block.elements for grid in grids for block in grid.cut(region)) <= plan.block_elements
    assert_each_cell_is_in_one_block(
        Grid(region.start, tuple(layout.tile)), [*plan.write.cut(region)], region
    )
    chunks = Grid((0,) * len(dataset.shape), tuple(dataset.chunk))
    assert_each_cell_is_in_one_block(chunks, [*grids[0].cut(region)], region)
    for first, second in pairwise(grids):
        assert count_pieces(first, second, region) == sum(map(second.count, first.cut(region)))


@given(jobs())
def test_rounds_against_their_closed_form(job):
    dataset, _, means = job
    if (plan := plan_rounds(shapes := shapes_of(*job), means)) is None:
        return
    chunks, region = Grid((0,) * len(dataset.shape), tuple(dataset.chunk)), shapes.region
    blocks = [
        (box, each.box) for box in plan.each() for own in deal([plan], [box], [], means.ranks) for each in own
    ]
    assert sum(block.elements for _, block in blocks) == region.elements
    assert max(block.elements for _, block in blocks) <= plan.block_elements
    assert sum(chunks.count(block) for _, block in blocks) <= 1.25 ** len(region.size) * chunks.count(region)
    costs = costs_of(plan, shapes)
    assert costs.messages == sum(plan.shares(box).count(block) for box, block in blocks)
    assert costs.rounds == len(list(plan.each()))
    shares = [
        (rank, share)
        for box in plan.each()
        for rank in range(means.ranks)
        if (share := plan.share_of(box, rank))
    ]
    assert sum(share.elements for _, share in shares) == region.elements
    stretches = {(rank, plan.stretch_around(share)) for rank, share in shares}
    assert sum(stretch.elements for _, stretch in stretches) == region.elements  # so each has one writer


@given(jobs())
def test_blocks_by_number_and_packed_blocks_follow_each_other(job):
    _, layout, _ = job
    region = shapes_of(*job).region
    grid = Grid((0,) * len(region.size), tuple(3 * side for side in layout.tile))
    blocks = list(grid.cut(region))
    assert [block.offset_in(region) for block in blocks] == [0, *np.cumsum([b.elements for b in blocks])[:-1]]
    assert [grid.number(region, block) for block in blocks] == list(range(len(blocks)))
    assert [grid.part(region, n, layout.order) for n in range(len(blocks))] == [
        *grid.cut(region, layout.order)
    ]


def whole(shape, order, tile):
    return pb.Layout(order=order, tile=tile, region=pb.Box(start=[0] * len(shape), size=shape))


def test_scratch_files_only_where_the_pieces_would_be_too_small():
    dataset = pb.Dataset(shape=(256, 256, 2048), element_bytes=8)
    cubes, planes = (
        whole(dataset.shape, (0, 1, 2), (32, 32, 32)),
        whole(dataset.shape, (2, 0, 1), (256, 256, 1)),
    )
    assert make_plan(dataset, cubes, Means(2, 256 << 20)).spills == ()
    assert isinstance(make_plan(dataset, planes, Means(2, 256 << 20)), Rounds)
    assert isinstance(make_plan(dataset, planes, Means(2, 8 << 20)), Passes)


def test_requests_through_scratch_files_grow_about_as_the_data_does():
    def requests(steps):
        dataset = pb.Dataset(shape=(steps, 256, 2048), element_bytes=8)
        job = dataset, whole(dataset.shape, (2, 0, 1), (256, 256, 1)), Means(2, 8 << 20)
        return costs_of(make_plan(*job), shapes_of(*job)).requests

    assert requests(256_000) < 11 * requests(25_600) < 11**2 * requests(2_560)
    assert requests(2_560) < 2 * (10 << 30) / LEAST_REQUEST_BYTES  # it takes two stages


def test_the_memory_that_a_refusal_names_is_enough():
    dataset = pb.Dataset(shape=(1000, 1000), element_bytes=8, chunk=(1000, 1000), filters=[1])
    layout = whole(dataset.shape, (1, 0), (1000, 4))
    with pytest.raises(SdsError, match=r"--memory (\d+)M") as refusal:
        make_plan(dataset, layout, Means(1, 1 << 20))
    enough = int(str(refusal.value).split()[-1][:-1]) << 20
    assert make_plan(dataset, layout, Means(1, enough)).region == Box((0, 0), (1000, 1000))
    assert make_plan(dataset, layout, Means(1, 1 << 20, firm=False)).block_elements == 1000 * 1000


MAPS = pb.Dataset(shape=(102_400, 16_384, 16_384), element_bytes=4, chunk=(1, 1024, 1024), filters=[1])
CUBE = pb.Dataset(shape=(25_600, 16_384, 32_768), element_bytes=8)


@pytest.mark.parametrize("memory", [256 << 20, 2 << 30])
@pytest.mark.parametrize(
    ("name", "dataset", "order", "tile"),
    [
        ("Maps to series", MAPS, (1, 2, 0), (102_400, 2, 2)),
        ("A cube to planes", CUBE, (2, 0, 1), (512, 512, 1)),
    ],
)
def test_100_tib_on_4096_ranks_as_the_admins_guide_has_it(name, dataset, order, tile, memory):
    assert prod(dataset.shape) * dataset.element_bytes == 100 << 40
    job = dataset, whole(dataset.shape, order, tile), Means(4096, memory, least_request_bytes=128 << 10)
    costs = costs_of(make_plan(*job), shapes_of(*job))
    assert costs.buffer_bytes < memory and costs.requests < (100 << 40) / (32 << 10)
    counts = [
        f"{count:,}" for count in (costs.rounds, costs.spills, costs.requests // 4096, costs.messages // 4096)
    ]
    row = " | ".join([name, size_text(memory), *counts, size_text(costs.buffer_bytes)])
    assert f"| {row} |" in (Path(__file__).parents[2] / "docs/admin.md").read_text().splitlines()
