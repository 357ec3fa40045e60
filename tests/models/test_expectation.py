import pytest

from sds.models.expectation import generalized
from sds.proto.array_pb2 import Dataset
from support.model import pattern

SHAPE = (100, 200, 300)


def spans(reads, places, whole_fits=True, width=20):
    """Of point series that began at so many indices on each of the last two axes."""
    traced = pattern((100, 1, 1), SHAPE, reads)
    for axis in traced.axes[1:]:
        axis.low, axis.high, axis.places = 50, 50 + width, (1 << places) - 1
    return [axis.high - axis.low for axis in generalized(traced, Dataset(shape=SHAPE), whole_fits).axes]


def test_a_few_reads_generalize_to_anywhere_and_many_to_their_region():
    assert spans(3, 20) == list(SHAPE)
    assert spans(500, 20) == [100, 22, 22]


@pytest.mark.parametrize(("places", "width"), [(1, 1), (0, 1), (2, 20), (3, 20)])
def test_many_reads_of_a_few_places_are_no_region(places, width):
    assert spans(5000, places, width=width) == list(SHAPE)


def test_where_the_whole_does_not_fit_the_region_so_far_is_the_guess():
    assert spans(3, 3, whole_fits=False) == [100, 40, 40]
