"""The writer and the reader, against NumPy's indexing."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sds.core import native
from sds.proto.array_pb2 import HILBERT, ROW_MAJOR
from support.data import flip, write_replica


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@st.composite
def ranges(draw, extent):
    start = draw(st.integers(0, extent - 1))
    block = draw(st.integers(1, extent - start))
    stride = block + draw(st.integers(0, 5))
    return start, stride, draw(st.integers(1, (extent - start - block) // stride + 1)), block


@given(st.data(), st.lists(st.integers(1, 24), min_size=1, max_size=4), st.sampled_from([1, 2, 3, 4, 8, 16]))
def test_any_hyperslab_of_any_layout(data, shape, element_bytes):
    values = random_bytes(*shape, element_bytes)
    order = data.draw(st.permutations(range(len(shape))))
    tile = [data.draw(st.integers(1, extent + 1)) for extent in shape]
    reader = native.ReplicaReader()
    reader.set_cache_limit(data.draw(st.sampled_from([0, 2000, 1 << 20])))
    with tempfile.TemporaryDirectory() as folder:
        replica = write_replica(
            Path(folder), values, order, tile, data.draw(st.sampled_from([ROW_MAJOR, HILBERT]))
        )
        for _ in range(4):
            hyperslab = [data.draw(ranges(extent)) for extent in shape]
            indices = [
                (start + stride * np.arange(count)[:, None] + np.arange(block)).ravel()
                for start, stride, count, block in hyperslab
            ]
            expected = values[np.ix_(*indices)]
            result = np.zeros(expected.size, np.uint8)
            reader.read(replica, hyperslab, result)
            assert result.tobytes() == expected.tobytes()


def test_a_read_of_more_tiles_than_one_batch_holds(tmp_path):
    values = random_bytes(600, 500, 2)
    result = np.zeros(values.size, np.uint8)
    native.ReplicaReader().read(
        write_replica(tmp_path, values, (1, 0), (2, 1)), [(0, 1, 600, 1), (0, 1, 500, 1)], result
    )
    assert result.tobytes() == values.tobytes()


def test_only_the_tiles_that_hold_a_selected_element_are_loaded(tmp_path):
    reader = native.ReplicaReader()
    reader.read(
        write_replica(tmp_path, random_bytes(100, 100, 1), (0, 1), (10, 10)),
        [(0, 30, 4, 1), (5, 1, 10, 1)],
        np.zeros(40, np.uint8),
    )
    assert reader.tiles_loaded == 4 * 2


@pytest.mark.parametrize(("limit", "loads"), [(1 << 20, 2), (0, 50)])
def test_a_loop_over_one_tile_is_served_by_the_cache(tmp_path, limit, loads):
    replica, reader = write_replica(tmp_path, random_bytes(50, 8, 4), (1, 0), (50, 2)), native.ReplicaReader()
    reader.set_cache_limit(limit)
    for step in range(50):
        reader.read(replica, [(step, 1, 1, 1), (3, 1, 1, 1)], np.zeros(4, np.uint8))
    assert reader.tiles_loaded == loads


@pytest.mark.parametrize("name", ["manifest", "index", "tiles.0"])
def test_every_flipped_byte_and_every_truncation_is_noticed(tmp_path, name):
    write_replica(tmp_path, random_bytes(6, 5, 2), (1, 0), (3, 3))
    native.verify_replica(tmp_path)
    intact = (tmp_path / name).read_bytes()
    for offset in range(len(intact)):
        flip(tmp_path / name, offset)
        with pytest.raises(native.DamagedError):
            native.verify_replica(tmp_path)
        (tmp_path / name).write_bytes(intact[:offset])
        with pytest.raises(native.DamagedError):
            native.verify_replica(tmp_path)
        (tmp_path / name).write_bytes(intact)


def test_the_files_of_another_replica_do_not_pass(tmp_path):
    write_replica(tmp_path / "a", random_bytes(6, 6, 1), (0, 1), (3, 3), replica_id=1)
    write_replica(tmp_path / "b", random_bytes(6, 6, 1) + 1, (0, 1), (3, 3), replica_id=2)
    for name in ("index", "tiles.0"):
        (tmp_path / "b" / name).replace(tmp_path / "a" / name)
    with pytest.raises(native.DamagedError, match="index"):
        native.verify_replica(tmp_path / "a")


def test_a_later_format_version_is_refused():
    sealed = bytearray(native.seal(native.Format.ROUTE, b"message"))
    assert native.unseal(native.Format.ROUTE, bytes(sealed)) == (b"message", len(sealed))
    sealed[4] += 1
    with pytest.raises(native.DamagedError, match="version"):
        native.unseal(native.Format.ROUTE, bytes(sealed))


@pytest.mark.parametrize("columns", [1024, 700])
def test_long_runs_between_short_ones_are_read_and_verified(tmp_path, columns):
    values = random_bytes(24, 1024, 1024)
    replica, reader = write_replica(tmp_path, values, (0, 1), (1, 1024)), native.ReplicaReader()
    reader.set_cache_limit(8 << 20)
    for row in (1, 1, 3, 3, 13, 13):  # cached tiles break the scan into runs of 1, 1, 9 and 10 MiB
        reader.read(replica, [(row, 1, 1, 1), (0, 1, 1, 1)], np.zeros(1024, np.uint8))
    scan, result = [(0, 1, 24, 1), (0, 1, columns, 1)], np.zeros(24 * columns * 1024, np.uint8)
    reader.read(replica, scan, result)
    assert result.tobytes() == values[:, :columns].tobytes()
    assert reader.tiles_loaded == 6 + 21
    flip(tmp_path / "tiles.0", values.size - 1)
    with pytest.raises(native.DamagedError):
        native.ReplicaReader().read(replica, scan, result)


@pytest.mark.parametrize("shift", [0, 1, 16, 31, 32, 4095])
def test_tiles_read_straight_into_a_result_at_any_place_in_its_page(tmp_path, shift):
    values = random_bytes(5, 20_480, 4)
    memory = np.zeros(values.size + 3 * 4096, np.uint8)
    start = 4096 + (shift - memory.ctypes.data) % 4096
    expected = memory.copy()
    expected[start : start + values.size] = values.ravel()
    replica = write_replica(tmp_path, values, (0, 1), (1, 20_480))
    native.ReplicaReader().read(replica, [(0, 1, 5, 1), (0, 1, 20_480, 1)], memory[start:][: values.size])
    assert np.array_equal(memory, expected)
