from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sds.core.errors import SdsError
from sds.proto import array_pb2 as pb
from sds.reorganizers.blocks import Box, Grid
from sds.reorganizers.plan import make_plan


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
    return (
        pb.Dataset(shape=shape, element_bytes=8, chunk=chunk, filters=[1]),
        layout,
        draw(st.integers(1, 9)),
        memory,
    )


def assert_each_cell_is_in_one_block(cells, blocks, region):
    assert sum(cells.count(block) for block in blocks) == cells.count(region)
    assert sum(block.elements for block in blocks) == region.elements


@given(jobs())
def test_a_plan_keeps_to_memory_and_touches_each_chunk_and_tile_once(job):
    dataset, layout, _, memory = job
    plan = make_plan(*job)
    written, read = list(plan.write.cut(plan.region)), list((plan.read or plan.write).cut(plan.region))
    assert max(block.elements for block in written + read) <= plan.block_elements
    assert 2 * plan.block_elements * 8 <= memory
    assert_each_cell_is_in_one_block(Grid(plan.region.start, tuple(layout.tile)), written, plan.region)
    assert_each_cell_is_in_one_block(Grid((0,) * len(dataset.shape), tuple(dataset.chunk)), read, plan.region)


@given(jobs())
def test_packed_blocks_follow_each_other(job):
    plan = make_plan(*job)
    blocks = list(plan.write.cut(plan.region))
    assert [block.offset_in(plan.region) for block in blocks] == [
        0,
        *np.cumsum([b.elements for b in blocks])[:-1],
    ]


def whole(shape, order, tile):
    return pb.Layout(order=order, tile=tile, region=pb.Box(start=[0] * len(shape), size=shape))


def test_one_pass_where_the_order_stays_and_two_where_it_turns():
    dataset = pb.Dataset(shape=(256, 256, 2048), element_bytes=8)
    assert make_plan(dataset, whole(dataset.shape, (0, 1, 2), (32, 32, 32)), 2, 256 << 20).read is None
    assert make_plan(dataset, whole(dataset.shape, (2, 0, 1), (256, 256, 1)), 2, 256 << 20).read is not None


def test_the_memory_that_a_refusal_names_is_enough():
    dataset = pb.Dataset(shape=(1000, 1000), element_bytes=8, chunk=(1000, 1000), filters=[1])
    layout = whole(dataset.shape, (1, 0), (1000, 4))
    with pytest.raises(SdsError, match=r"--memory (\d+)M") as refusal:
        make_plan(dataset, layout, 1, 1 << 20)
    enough = int(str(refusal.value).split()[-1][:-1]) << 20
    assert make_plan(dataset, layout, 1, enough).region == Box((0, 0), (1000, 1000))
    assert make_plan(dataset, layout, 1, 1 << 20, firm=False).block_elements == 1000 * 1000
