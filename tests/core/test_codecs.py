import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sds.core import native
from sds.proto.array_pb2 import AUTO, RATIO, SPEED
from support.data import read_replica, write_replica


def as_bytes(values):
    return values.view(np.uint8).reshape(*values.shape, -1)


def stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.glob("tiles.*"))


def flags(folder):
    return np.fromfile(folder / "index", np.uint64)[6::8]


def smooth(shape, dtype):
    return (1000 * np.sin(sum(np.ogrid[tuple(map(slice, shape))]) / 40)).astype(dtype)


@given(
    st.data(),
    st.lists(st.integers(1, 30), min_size=1, max_size=3),
    st.sampled_from([1, 2, 3, 4, 6, 8, 12, 16, 24]),
    st.sampled_from([AUTO, SPEED, RATIO]),
    st.sampled_from(["noise", "ramps", "few values", "mostly constant"]),
)
def test_every_codec_and_element_size_round_trips(data, shape, element_bytes, codec, kind):
    rng, full = np.random.default_rng(data.draw(st.integers(0, 99))), (*shape, element_bytes)
    values = {
        "noise": rng.integers(0, 256, full),
        "ramps": sum(np.ogrid[tuple(map(slice, full))]) // rng.integers(1, 99, element_bytes),
        "few values": rng.integers(0, 256, (3, element_bytes))[rng.integers(0, 3, shape)],
        "mostly constant": 9 + (rng.random(full) < 0.002),
    }[kind].astype(np.uint8)
    order = data.draw(st.permutations(range(len(shape))))
    tile = [data.draw(st.integers((extent + 2) // 3, extent)) for extent in shape]
    with tempfile.TemporaryDirectory() as folder:
        write_replica(Path(folder), values, order, tile, codec=codec, storage_bytes_per_second=1e6, threads=2)
        assert (
            read_replica(folder, [0] * len(shape), shape, f"V{element_bytes}").tobytes() == values.tobytes()
        )
        assert stored_bytes(Path(folder)) <= values.size


@pytest.mark.parametrize("codec", [SPEED, RATIO])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8"])
def test_nan_payloads_and_signed_zeros_survive(tmp_path, codec, dtype):
    values = smooth((200, 300), dtype)
    values[::7, ::5], values[3] = np.nan, -0.0
    values.view(dtype.replace("f", "u"))[::7, ::5] += np.arange(60, dtype="u1")
    write_replica(tmp_path, as_bytes(values), (0, 1), (100, 300), codec=codec)
    assert read_replica(tmp_path, (0, 0), values.shape, dtype).tobytes() == values.tobytes()
    assert stored_bytes(tmp_path) < values.nbytes / 2


def test_noise_is_stored_raw_and_a_constant_tile_takes_no_space(tmp_path):
    values = smooth((3, 20_000), "i4")
    values[0], values[1] = np.frombuffer(np.random.default_rng(0).bytes(80_000), "i4"), -5
    write_replica(tmp_path, as_bytes(values), (0, 1), (1, 20_000), codec=RATIO)
    raw, constant, encoded = np.fromfile(tmp_path / "index", np.uint32)[10::16]
    assert (raw, constant) == (80_000, 0) and 0 < encoded < 20_000
    assert np.array_equal(read_replica(tmp_path, (0, 0), values.shape, "i4"), values)


@pytest.mark.parametrize("dtype", ["<i4", ">i4"])
@pytest.mark.parametrize("axis", range(3))
def test_the_predictor_follows_the_smoothest_axis(tmp_path, axis, dtype):
    rng = np.random.default_rng(0)
    start = rng.integers(0, 1 << 20, [1 if each == axis else 48 for each in range(3)])
    values = (start + rng.integers(-3, 4, (48, 48, 48)).cumsum(axis)).astype(dtype)
    write_replica(tmp_path, as_bytes(values), (0, 1, 2), values.shape, codec=RATIO)
    assert flags(tmp_path) >> 32 == [1 << axis]
    assert stored_bytes(tmp_path) < values.nbytes / 6


@pytest.mark.parametrize(("speed", "compressed"), [(1e7, True), (1e12, False)])
def test_auto_compresses_on_slow_storage_and_not_on_fast(tmp_path, speed, compressed):
    values = smooth((300, 300), "f4")
    write_replica(tmp_path, as_bytes(values), (0, 1), (100, 300), codec=AUTO, storage_bytes_per_second=speed)
    assert (stored_bytes(tmp_path) < values.nbytes) == compressed


def test_isobars_analyzer():
    assert native.is_noise([1420] + [998] * 165 + [999] * 90)
    assert not native.is_noise([1421] + [998] * 166 + [999] * 89)
    noise = np.random.default_rng(0).integers(0, 256, 375_000)
    assert native.is_noise(np.bincount(noise).tolist())
    assert not native.is_noise(np.bincount(noise[:2000], minlength=256).tolist())  # so tiles do not decide


@pytest.mark.parametrize(
    ("share", "shrinks_to", "gain"), [(0.25, 0.527, 13.4), (0.25, 0.019, 32.5), (0.375, 0.152, 46.6)]
)
def test_the_gain_of_hybrid_io(share, shrinks_to, gain):
    hybrid = native.hybrid_read_seconds(1 - share + share * shrinks_to, 1e-9, 1e8)
    assert 100 * (native.hybrid_read_seconds(1, 0, 1e8) / hybrid - 1) == pytest.approx(gain, abs=0.05)


def test_subfiles_are_added_as_the_data_grows(tmp_path):
    values = np.frombuffer(np.random.default_rng(0).bytes(9 << 20), "u1").reshape(-1, 1024)
    write_replica(tmp_path, values[..., None], (0, 1), (64, 1024), subfile_bytes=3 << 20)
    assert len(list(tmp_path.glob("tiles.*"))) == 3
    assert np.array_equal(read_replica(tmp_path, (0, 0), values.shape, "u1"), values)


def test_damage_that_a_decoding_thread_meets_reaches_the_caller(tmp_path):
    values = smooth((2000, 2000), "f4") + np.random.default_rng(0).random((2000, 2000), "f4")
    write_replica(tmp_path, as_bytes(values), (0, 1), (20, 2000), codec=SPEED)
    os.truncate(tmp_path / "tiles.0", stored_bytes(tmp_path) // 2)
    with pytest.raises(native.DamagedError):
        read_replica(tmp_path, (0, 0), values.shape, "f4")
