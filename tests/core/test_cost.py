"""The closed forms, against the papers' check values and against loops over every element."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sds.core import native
from sds.proto import model_pb2 as pb
from sds.proto.array_pb2 import HILBERT, Box, Dataset, Layout

ROW, STRIPE = 4096, 1 << 20


def striping(count=1, size=STRIPE):
    return pb.Striping(count=count, bytes=size).SerializeToString()


def papers_loop(offset, length, loops, stripe_count=1, stripe_size=STRIPE):
    """Pseudocode 1 of Liu et al."""
    rows = set()
    for turns in product(*(range(count) for count, _ in loops)):
        start = offset + sum(turn * stride for turn, (_, stride) in zip(turns, loops, strict=True))
        rows.update(range(start // ROW, (start + length - 1) // ROW + 1))
    return max(Counter(row * ROW // stripe_size % stripe_count for row in rows).values())


@st.composite
def boxes(draw, row_multiple=1):
    """The runs of a box in a row-major array of bytes: offset, length and loops."""
    width = draw(st.integers(1, 20_000 // row_multiple)) * row_multiple
    height = draw(st.integers(1, 12))
    length = draw(st.integers(1, width))
    loops = [(draw(st.integers(1, height)), width), (draw(st.integers(1, 8)), width * height)]
    return draw(st.integers(0, width - length)), length, loops


def features(shape, hyperslab, layout=None, **dataset):
    encoded = Dataset(shape=shape, element_bytes=4, **dataset).SerializeToString()
    return native.read_features(encoded, layout and layout.SerializeToString(), hyperslab)


def test_36_blocks_over_8_disks_have_depth_5():
    assert native.block_depth(0, 36 * 512, [], striping()) == 5


def test_100_of_1000_on_a_slow_axis_leave_a_gap_of_900():
    assert features((1000, 50), [(0, 1, 100, 1), (0, 1, 7, 1)])[pb.BLOCK_GAP] == 900 + 7


def test_the_gap_follows_the_axis_order():
    transposed = Layout(order=(1, 0), tile=(1000, 1))
    assert features((1000, 50), [(0, 1, 100, 1), (0, 1, 7, 1)], transposed)[pb.BLOCK_GAP] == 43 + 100


@given(boxes(row_multiple=ROW))
def test_block_depth_equals_the_loop_where_strides_are_whole_rows(box):
    assert native.block_depth(*box, striping()) == papers_loop(*box)


@given(boxes())
def test_block_depth_is_otherwise_the_loops_mean_over_alignments(box):
    offset, length, loops = box
    shifts = range(0, ROW, 67)
    closed = np.mean([native.block_depth(offset + shift, length, loops, striping()) for shift in shifts])
    assert closed == pytest.approx(
        np.mean([papers_loop(offset + shift, length, loops) for shift in shifts]), rel=0.04
    )


@pytest.mark.parametrize("count", [2, 5, 8])
@pytest.mark.parametrize("stride", [1, 2, 3, 4])
def test_block_depth_is_that_of_the_busiest_ost(count, stride):
    runs = (0, 3 * ROW, [(120, stride * STRIPE)])
    assert native.block_depth(*runs, striping(count)) == pytest.approx(papers_loop(*runs, count))


@given(
    st.integers(2, 9),
    st.integers(0, 40),
    st.integers(1, 30),
    st.lists(st.tuples(st.integers(1, 12), st.integers(1, 50)), max_size=2),
)
def test_block_depth_is_the_most_and_not_the_mean_of_uneven_loads(count, offset, length, gaps):
    loops, span = [], length
    for turns, gap in gaps:
        loops.append((turns, (span + gap) * ROW))
        span += (turns - 1) * (span + gap)
    runs, stripe = (offset * ROW, length * ROW, loops), 4 * ROW
    assert native.block_depth(*runs, striping(count, stripe)) == pytest.approx(
        papers_loop(*runs, count, stripe)
    )


@pytest.mark.parametrize(
    ("stripes", "expected"), [(128, [128, 16, 8]), (137, [137, 137, 137]), (160, [160, 80, 10])]
)
def test_concurrency_of_planes_in_row_major_order(stripes, expected):
    k, j, i = (16, STRIPE), (16, 16 * STRIPE), (16, 256 * STRIPE)
    assert [
        native.concurrency(0, STRIPE, plane, striping(stripes)) for plane in ([k, j], [k, i], [j, i])
    ] == expected


def hilbert_positions(counts):
    dataset = Dataset(shape=counts, element_bytes=1)
    layout = Layout(order=range(len(counts)), tile=[1] * len(counts), tile_order=HILBERT)
    keys = native.storage_keys(
        dataset.SerializeToString(), layout.SerializeToString(), list(np.ndindex(*counts))
    )
    assert len(set(keys)) == len(keys)
    return np.argsort(np.argsort(keys)).reshape(counts)


def test_concurrency_of_planes_in_hilbert_order():
    osts = hilbert_positions((16, 16, 16)) % 160
    means = [np.mean([len(np.unique(plane)) for plane in np.moveaxis(osts, axis, 0)]) for axis in range(3)]
    assert [round(mean) for mean in means] == [126, 102, 103]


@pytest.mark.parametrize("counts", [(8, 8), (4, 4, 4), (2, 2, 2, 2), (8, 1, 8)])
def test_the_hilbert_curve_goes_from_neighbour_to_neighbour(counts):
    path = np.array(list(np.ndindex(*counts)))[np.argsort(hilbert_positions(counts).ravel())]
    assert set(np.abs(np.diff(path, axis=0)).sum(axis=1)) == {1}


@given(st.data(), st.lists(st.integers(1, 60), min_size=1, max_size=3))
def test_tiles_and_chunks_touched_equal_a_count(data, shape):
    tile = [data.draw(st.integers(1, extent)) for extent in shape]
    starts = [data.draw(st.integers(0, extent - 1)) for extent in shape]
    hyperslab = [
        (start, 1, data.draw(st.integers(1, extent - start)), 1)
        for start, extent in zip(starts, shape, strict=True)
    ]
    touched = np.prod(
        [
            len({i // side for i in range(at, at + n)})
            for (at, _, n, _), side in zip(hyperslab, tile, strict=True)
        ]
    )
    layout = Layout(order=range(len(shape)), tile=tile, region=Box(start=[0] * len(shape), size=shape))
    assert features(shape, hyperslab, layout)[pb.TILES] == touched
    assert (
        features(shape, hyperslab, chunk=tile, filters=[1])[pb.INFLATED_BYTES] == touched * np.prod(tile) * 4
    )


def test_hdf5_reads_a_sieve_buffer_for_each_distant_element():
    found = features((100, 200, 300), [(0, 1, 100, 1), (5, 1, 1, 1), (5, 1, 1, 1)])
    assert (found[pb.SOURCE_READS], found[pb.SOURCE_GAPS], found[pb.SOURCE_BYTES]) == (100, 100, 100 * 65536)
