import pytest

from sds.models import patterns
from support.model import pattern

SHAPE = (100, 200, 300)


@pytest.mark.parametrize(
    ("lengths", "name"),
    [
        ((1, 200, 300), "plane, contiguous"),
        ((100, 200, 1), "plane, non-contiguous"),
        ((1, 50, 300), "sub-plane, contiguous"),
        ((100, 1, 1), "line along axis 0, non-contiguous"),
        ((1, 1, 20), "line along axis 2, contiguous"),
        ((8, 8, 8), "sub-cube, non-contiguous"),
        (SHAPE, "whole, contiguous"),
    ],
)
def test_the_papers_names(lengths, name):
    assert patterns.name(pattern(lengths, SHAPE), SHAPE) == name


def test_traced_reads_fade_and_hints_do_not():
    traced, hinted = pattern((1, 1, 1), SHAPE, seconds=4), pattern((1, 1, 1), SHAPE, declared=True)
    for each in (traced, hinted):
        patterns.fade(each, 0.5)
    assert (traced.reads, traced.seconds, hinted.reads) == (5, 2, 10)
