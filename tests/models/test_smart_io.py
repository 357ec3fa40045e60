import pytest

from sds.models import smart_io


def test_the_optimized_chunk_size():
    assert smart_io.optimized_chunk_size(250e6, 1.9e-3, 8e-3) == pytest.approx(2.475e6)


@pytest.mark.parametrize(
    ("size", "splits", "level"),
    [
        (128e6, (1, 7, 7), 0),
        (16e6, (1, 2, 2), 0),
        (2e6, (1, 1, 1), 0),
        (256e3, (1, 1, 1), 1),
        (30e3, (1, 1, 1), 2),
    ],
)
def test_chunks_split_stay_or_merge(size, splits, level):
    assert smart_io.subchunk_splits(size, 3, 2.5e6) == splits
    assert smart_io.aggregation_level(size, 3, 2.5e6) == level


def test_256_kb_merge_to_2_mb():
    assert smart_io.resized((32, 32, 32), 8, 2.5e6) == (64, 64, 64)
