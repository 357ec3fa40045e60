"""The conformance suite of filters. Each that SDS knows has its settings in support/originals.py."""

import ctypes
import hashlib
import itertools
import os

import h5py
import hdf5plugin
import numpy as np
import pytest

from sds.core import native
from sds.server.inspection import inspect
from support.originals import ATTEMPT, BLOCKED_FILTERS, DECODED_FILTERS, compare_all, settle, with_property
from support.site import python

VALUES = np.arange(4000, dtype="i4").reshape(40, 100) // 3
UNCHECKED = ("shuffle alone", "zstd", "bitshuffle none", "scale-offset alone")  # HDF5 notices nothing


@pytest.fixture
def each_filter(site):
    """One dataset for each, by its name."""
    with h5py.File(path := site.folder / "a.h5", "w") as file:
        for name, options in DECODED_FILTERS.items():
            file.create_dataset(name, data=VALUES, chunks=(20, 100), **options)
    return path


def test_the_suite_has_every_filter_that_sds_knows(each_filter):
    tried = {
        number for name in DECODED_FILTERS for number in inspect(bytes(each_filter), name.encode()).filters
    }
    assert tried == set(filter(native.is_known_filter, range(1 << 16)))


def test_a_program_gets_hdf5s_bytes(site):
    rng = np.random.default_rng(0)
    with h5py.File(site.folder / "a.h5", "w") as file:
        for (name, options), dtype, chunk in itertools.product(
            DECODED_FILTERS.items(), ["u1", ">i2", "f4", "f8", "S3", "c16"], [(67, 101), (1, 5)]
        ):
            if name.startswith(("szip", "scale-offset")):  # only for some types, and tested below
                continue
            raw = rng.integers(0, 4, (70 if chunk[0] > 1 else 3, 110 * np.dtype(dtype).itemsize), "u1")
            raw[1], raw[2] = 255, rng.integers(0, 256, raw.shape[1])  # a checksum's extreme, and noise
            file.create_dataset(f"{name} {dtype} {chunk}", data=raw.view(dtype), chunks=chunk, **options)
        count = len(file)
    compare_all(site, "a.h5", count)


def read_as_a_job(path, name, like=VALUES):
    found = np.empty_like(like)
    with path.open("rb") as file:
        dataset = inspect(bytes(path), os.fsencode(name)).SerializeToString()
        native.BlockReader(dataset, native.LocalFile(file.fileno())).read(
            [(0, 1, side, 1) for side in like.shape], found.view("u1")
        )
    return found


def test_a_job_gets_them_too(each_filter):
    for name in DECODED_FILTERS:
        assert (read_as_a_job(each_filter, name) == VALUES).all(), name


def assert_decoded_as_by_hdf5(path):
    with h5py.File(path) as file:
        expected = {name: data[...] for name, data in file.items()}
        for name, data in file.items():
            assert data.id.get_chunk_info(0).filter_mask == 0, f"{name} did not go through its filters"
    for name, values in expected.items():
        assert read_as_a_job(path, name, values).tobytes() == values.tobytes(), name


def test_lzf_matches_of_every_distance_and_length(tmp_path):
    rng = np.random.default_rng(0)
    distances, lengths = [*range(1, 20), 255, 8000], [*range(3, 20), 263, 264, 600]
    repeats = [np.resize(rng.integers(256, size=d), d + n) for d, n in itertools.product(distances, lengths)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for at in range(20):  # a chunk's last bytes are decoded with more care
            values = np.concatenate([np.zeros(3000), *repeats[at::20], repeats[21 * at - 1]]).astype("u1")
            file.create_dataset(str(at), data=values, chunks=values.shape, compression="lzf")
    assert_decoded_as_by_hdf5(tmp_path / "a.h5")


def test_szip_with_each_type_coding_and_padding(tmp_path):
    values = np.random.default_rng(0).poisson(1, (9, 200))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for case in itertools.product(
            ["u1", "<i2", ">u2", "<f4", ">i4", "f8"], ["ec", "nn"], [8, 10, 32], [(9, 160), (7, 45), (9, 13)]
        ):
            dtype, coding, pixels, chunk = case
            options = {"compression": "szip", "compression_opts": (coding, pixels), "chunks": chunk}
            file.create_dataset(str(case), data=values.astype(dtype), **options)
        for bits in 9, 12, 20:
            narrow = (h5py.h5t.STD_U16LE if bits < 16 else h5py.h5t.STD_U32BE).copy()
            narrow.set_precision(bits)
            file.create_dataset(str(bits), data=values, dtype=h5py.Datatype(narrow), compression="szip")
    assert_decoded_as_by_hdf5(tmp_path / "a.h5")


def test_scale_offset_with_each_type_width_and_fill_value(tmp_path):
    rng = np.random.default_rng(0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for order, kind, fill in itertools.product("<>", ["u1", "i1", "i2", "u4", "u8", "i8"], [None, 0, 7]):
            limits = np.iinfo(kind)
            values = np.empty((limits.bits - 1, 37), order + kind)
            for bits, row in enumerate(values):  # each row is a chunk
                least = int(rng.integers(limits.min, limits.max - 2**bits, dtype=kind))
                row[:] = rng.integers(least, least + 2**bits, row.size, dtype=kind)
                row[:: bits + 1] = least if fill is None else fill
            for bits in 0, 5, limits.bits:
                options = {"chunks": (1, 37), "scaleoffset": bits, **fill_value(fill)}
                file.create_dataset(f"{order}{kind} {fill} {bits}", data=values, **options)
        for dtype, fill, digits in itertools.product(
            ["<f4", ">f4", "<f8", ">f8"], [None, -9.5], [0, 1, 3, 7]
        ):
            values = rng.normal(3, [[0], [0.01], [1], [10]], (4, 101)).astype(dtype)
            values[1:, ::9] = fill or 0
            options = {"chunks": (1, 101), "scaleoffset": digits, **fill_value(fill)}
            file.create_dataset(f"{dtype} {fill} {digits}", data=values, **options)
    assert_decoded_as_by_hdf5(tmp_path / "a.h5")


def fill_value(value):
    """With None, it is not defined."""
    if value is not None:
        return {"fillvalue": value}
    kind = ctypes.c_int64(h5py.h5t.NATIVE_INT32.id)
    return {"dcpl": with_property(h5py.h5p.DATASET_CREATE, "H5Pset_fill_value", kind, None)}


def test_scale_offset_in_front_of_each_compressor(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in "deflate shuffled", "zstd", "lz4", "lzf", "szip", "blosc lz4", "blosc2 zstd":
            values = (VALUES // 500).astype("u1")
            file.create_dataset(name, data=values, chunks=(20, 100), scaleoffset=0, **DECODED_FILTERS[name])
    assert_decoded_as_by_hdf5(tmp_path / "a.h5")


def test_blosc_with_each_codec_and_filter(tmp_path):
    values = np.random.default_rng(0).poisson(0.1, (3, 150, 310)).astype("i4")
    values[1], values[2, :140] = 0, 7  # Blosc2 has forms of its own for these
    codecs = "blosclz", "lz4hc", "zlib", "zstd"
    settings = [hdf5plugin.Blosc(codec, 1, shuffle) for codec in codecs for shuffle in range(3)]
    settings += [hdf5plugin.Blosc2(codec, 1, step) for codec in codecs for step in range(4)]
    settings.append(hdf5plugin.Blosc2(clevel=0))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number, options in enumerate(settings):
            file.create_dataset(f"{number} boxes", data=values, chunks=(1, 139, 301), **options)
            file.create_dataset(f"{number} row", data=values.ravel(), chunks=(46_501,), **options)
    assert_decoded_as_by_hdf5(tmp_path / "a.h5")


def test_what_only_some_hdf5s_decode_is_left_to_them(tmp_path):
    values = np.resize(np.array([-128, 127], "i1"), 1000)
    settings = {"all bits kept": {"scaleoffset": 0}, "snappy": hdf5plugin.Blosc("snappy")}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, options in settings.items():
            file.create_dataset(name, data=values, **options)
    for name in settings:
        with pytest.raises(native.DamagedError):
            read_as_a_job(tmp_path / "a.h5", name, values)


def test_what_pytables_writes_is_decoded(site):
    write = """
        import tables
        values = np.arange(120_000).reshape(30, 40, 100) // 7
        rows = np.rec.fromarrays([values.ravel(), values.ravel() / 2, values.ravel().astype("S300")])[:3000]
        with tables.open_file("a.h5", "w") as file:
            for number, name in enumerate(["blosc", "blosc:zstd", "blosc2", "blosc2:lz4"]):
                options = {"filters": tables.Filters(5, name, bitshuffle=number % 2, fletcher32=number == 1)}
                file.create_carray("/", f"carray{number}", obj=values, chunkshape=(21, 33, 70), **options)
                file.create_earray("/", f"earray{number}", obj=values.ravel(), **options)
                file.create_table("/", f"table{number}", obj=rows, **options)
    """
    site.plain(python(write))
    compare_all(site, "a.h5", 12)


def test_parts_of_large_chunks_are_hdf5s_bytes(site):
    values = np.random.default_rng(0).integers(9, size=(13, 150, 210), dtype="i4")
    with h5py.File(site.folder / "a.h5", "w") as file:
        for name, options in {**BLOCKED_FILTERS, "delta": hdf5plugin.Blosc2("lz4", 1, 3)}.items():
            file.create_dataset(name, data=values, chunks=(7, 101, 203), **options)
            file.create_dataset(f"{name} row", data=values.ravel(), chunks=(150_001,), **options)
    settle()
    read = """
        import hashlib, hdf5plugin
        rng = np.random.default_rng(0)
        for name, data in h5py.File("a.h5", rdcc_nbytes=0).items():
            for number in range(24):
                first = rng.integers(data.shape)
                index = tuple(map(slice, first, first + rng.integers(1, 40, data.ndim), [1 + number % 2] * 3))
                if number % 4 == 0:
                    index = (np.unique(rng.integers(len(data), size=3)), *index[1:])
                if number % 6 == 0:
                    index = np.zeros(data.shape, bool)
                    index.flat[rng.integers(data.size, size=5)] = True
                print(name, hashlib.sha256(data[index]).hexdigest())
    """
    done = site.compare(python(read), "original")
    assert done.accelerated == done.report["reads"] == 6 * 24


@pytest.mark.parametrize("name", BLOCKED_FILTERS)
def test_only_the_blocks_that_a_read_needs_are_decoded_until_it_comes_back(site, name):
    """A damaged block shows which are."""
    with h5py.File(site.folder / "a.h5", "w") as file:
        values = np.arange(512 * 512, dtype="i4").reshape(512, 512) // 7
        data = file.create_dataset("data", (10_000, 512), "i4", chunks=values.shape, **BLOCKED_FILTERS[name])
        data[:512] = values
        stored = bytearray(data.id.read_direct_chunk((0, 0))[1])
        stored[stored.rindex(b"\x28\xb5\x2f\xfd")] ^= 1  # zstd's magic number
        data.id.write_direct_chunk((0, 0), stored)
    settle()
    again = "for _ in range(6): attempt('a.h5', 'data', np.s_[:2, :9])"
    lines = site.run(python(ATTEMPT + "    " + again), "original").stdout.splitlines()
    assert lines[0].endswith(hashlib.sha256(values[:2, :9].copy()).hexdigest())
    assert "failed: OSError" in lines[-1]


@pytest.mark.parametrize("kept", [1, 3, -1])
def test_a_chunk_that_is_cut_short_is_never_decoded(each_filter, kept):
    with h5py.File(each_filter, "r+") as file:
        for data in file.values():
            data.id.write_direct_chunk((20, 0), data.id.read_direct_chunk((20, 0))[1][:kept])
    for name in DECODED_FILTERS:
        with pytest.raises(native.DamagedError):
            read_as_a_job(each_filter, name)


def test_blosc_ignores_the_programs_settings(each_filter, monkeypatch, capfd):
    with h5py.File(each_filter, "r+") as file:
        data = file["blosc2 zstd"].id
        stored = bytearray(data.read_direct_chunk((0, 0))[1])
        stored[11:15] = bytes(4)  # the length of the frame's header
        data.write_direct_chunk((0, 0), stored)
    monkeypatch.setenv("BLOSC_TRACE", "1")
    with pytest.raises(native.DamagedError):
        read_as_a_job(each_filter, "blosc2 zstd")
    assert capfd.readouterr() == ("", "")


def place_in_payload(name, stored, at):
    """The plugins trust the sizes of their blocks, and may crash on a wrong one."""
    if not name.startswith(("lz4", "bitshuffle lz4", "bitshuffle zstd")):
        return at % len(stored)
    payload, start = [], 12
    while start + 4 < len(stored) and (end := start + 4 + int.from_bytes(stored[start : start + 4])) <= len(
        stored
    ):
        payload += range(start + 4, end)
        start = end
    return payload[at % len(payload)]


def test_a_corrupt_chunk_gives_what_hdf5_makes_of_it(site):
    places = range(24, 340, 47)
    with h5py.File(site.folder / "a.h5", "w") as file:
        for (name, options), at in itertools.product(DECODED_FILTERS.items(), places):
            data = file.create_dataset(f"{name}:{at}", data=VALUES, chunks=(20, 100), **options)
            stored = bytearray(data.id.read_direct_chunk((20, 0))[1])
            stored[place_in_payload(name, stored, at)] ^= 0x55
            data.id.write_direct_chunk((20, 0), stored)
    code = "for name in list(h5py.File('a.h5')): attempt('a.h5', name, np.s_[:20]), attempt('a.h5', name)"
    log = site.folder / "log"
    done = site.compare(python(ATTEMPT + "    " + code), "original", SDS_LOG=str(log))
    for name in DECODED_FILTERS:
        failures = sum("failed:" in line for line in done.stdout.splitlines() if f"a.h5 {name}:" in line)
        accelerated = sum(
            "accelerated" in line for line in log.read_text().splitlines() if f'"/{name}:' in line
        )
        assert len(places) <= accelerated <= 2 * len(places) - failures, name
        assert failures > 0 or name.startswith(UNCHECKED), name
