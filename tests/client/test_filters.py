"""The conformance suite of filters. Each that SDS knows has its settings in support/originals.py."""

import itertools
import os

import h5py
import numpy as np
import pytest

from sds.core import native
from sds.server.inspection import inspect
from support.originals import ATTEMPT, DECODED_FILTERS, compare_all
from support.site import python

VALUES = np.arange(4000, dtype="i4").reshape(40, 100) // 3
UNCHECKED = ("shuffle alone", "zstd", "bitshuffle none")  # HDF5 notices nothing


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
            raw = rng.integers(0, 4, (70 if chunk[0] > 1 else 3, 110 * np.dtype(dtype).itemsize), "u1")
            raw[1], raw[2] = 255, rng.integers(0, 256, raw.shape[1])  # a checksum's extreme, and noise
            file.create_dataset(f"{name} {dtype} {chunk}", data=raw.view(dtype), chunks=chunk, **options)
        count = len(file)
    compare_all(site, "a.h5", count)


def read_as_a_job(path, name):
    found = np.empty_like(VALUES)
    with path.open("rb") as file:
        dataset = inspect(bytes(path), os.fsencode(name)).SerializeToString()
        native.BlockReader(dataset, native.LocalFile(file.fileno())).read(
            [(0, 1, side, 1) for side in VALUES.shape], found.view("u1")
        )
    return found


def test_a_job_gets_them_too(each_filter):
    for name in DECODED_FILTERS:
        assert (read_as_a_job(each_filter, name) == VALUES).all(), name


@pytest.mark.parametrize("kept", [1, 3, -1])
def test_a_chunk_that_is_cut_short_is_never_decoded(each_filter, kept):
    with h5py.File(each_filter, "r+") as file:
        for data in file.values():
            data.id.write_direct_chunk((20, 0), data.id.read_direct_chunk((20, 0))[1][:kept])
    for name in DECODED_FILTERS:
        with pytest.raises(native.DamagedError):
            read_as_a_job(each_filter, name)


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
