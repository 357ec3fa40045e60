from dataclasses import replace
from itertools import permutations, product
from math import prod

import pytest

from sds.models import search
from sds.models.layouts import Layout
from sds.models.read_costs import ReadCosts
from sds.proto.array_pb2 import ROW_MAJOR, Dataset
from support.model import PROFILE, pattern

SHAPE = (128, 256, 512)


def costs(*lengths):
    return ReadCosts(
        Dataset(shape=SHAPE, element_bytes=8),
        [pattern(each, SHAPE) for each in lengths],
        PROFILE,
        b"",
        1 << 40,
    )


@pytest.mark.parametrize("lengths", [(128, 1, 1), (128, 256, 1), (1, 256, 1), (20, 20, 20), (64, 3, 100)])
def test_the_search_comes_close_to_an_exhaustive_one(lengths):
    wanted = costs(lengths)
    tiles = [
        tile
        for tile in product(*([1 << n for n in range(extent.bit_length())] for extent in SHAPE))
        if search.MIN_TILE_BYTES <= 8 * prod(tile) <= search.MAX_TILE_BYTES
    ]
    layouts = (
        Layout(order, tile, ROW_MAJOR, (0, 0, 0), SHAPE) for order in permutations(range(3)) for tile in tiles
    )
    best = min(sum(wanted.seconds(layout)) for layout in layouts)
    assert min(sum(wanted.seconds(layout)) for layout in search.candidates(wanted)) <= 1.25 * best
    assert best < sum(wanted.original) / 2


def test_each_of_two_conflicting_patterns_gets_a_candidate_of_its_own():
    both = costs((128, 256, 1), (128, 1, 512))
    found = [both.seconds(layout) for layout in search.candidates(both)]
    for index, lengths in enumerate([(128, 256, 1), (128, 1, 512)]):
        alone = costs(lengths)
        assert min(seconds[index] for seconds in found) <= alone.seconds(search.candidates(alone)[0])[0]


def test_traced_times_scale_a_pattern_and_refine_the_cost_of_decoding():
    dataset = Dataset(shape=SHAPE, element_bytes=8, chunk=(1, 256, 512), filters=[32015])
    predicted = ReadCosts(dataset, [pattern((128, 1, 1), SHAPE)], PROFILE, b"", 1 << 40).original[0]
    slow = ReadCosts(dataset, [pattern((128, 1, 1), SHAPE, seconds=10 * predicted)], PROFILE, b"", 1 << 40)
    assert slow.original == [pytest.approx(10 * predicted)]
    assert 10 * slow.predicted_original[0] == pytest.approx(10 * predicted, rel=0.1)


@pytest.mark.parametrize(
    ("storage", "least_gain", "most_gain"),
    [
        ({}, 3, 100),
        ({"chunk": (1, 256, 512), "filters": [2, 1]}, 3, 100),
        ({"chunk": (1, 256, 512), "filters": [307]}, 1, 1),  # only HDF5 decodes bzip2
    ],
)
def test_a_replica_is_compared_with_the_original_as_sds_reads_it(storage, least_gain, most_gain):
    dataset, series = Dataset(shape=SHAPE, element_bytes=8, **storage), pattern((128, 1, 1), SHAPE)
    by_hdf5, by_sds = (
        ReadCosts(dataset, [series], replace(PROFILE, direct_threads=threads), b"", 1 << 40).original[0]
        for threads in (0, 4)
    )
    assert least_gain <= by_hdf5 / by_sds <= most_gain
