"""The reader of an object, against the bytes themselves."""

import gc
import io
import random
import re
import time

import h5py
import netCDF4
import numpy as np
import pytest

from sds.core import native
from sds.core.remote import fetcher, pieces
from sds.core.remote.files import RemoteFile
from sds.core.remote.hdf5_addresses import chunk_nodes_below
from sds.core.remote.reader import Reader
from sds.core.remote.transports import Answer, ChangedError, ThreadedTransport, Version
from sds.core.remote.urls import is_glob, public_url
from support.site import wait_for


class InMemory(ThreadedTransport):
    def __init__(self, data, is_concurrent=True, seconds=0.0, fails=lambda: False):
        self.data, self.is_concurrent, self._seconds, self._fails = data, is_concurrent, seconds, fails
        self.url, self.size, self.etag, self.asked = "http://store/a", len(data), '"1"', []

    def fetch(self, start, end, etag):
        self.asked.append((start, end))
        time.sleep(self._seconds)
        if etag not in ("", self.etag):
            raise ChangedError
        data = self.data[start : end - self._fails()]
        return Answer(data, Version(len(self.data), self.etag))


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("SDS_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(fetcher, "_connections_by_host", {})


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:SECRET@host/a.h5#mode=bytes", "https://host/a.h5"),
        ("https://h/a?X-Amz-Credential=SECRET&X-Amz-Signature=SECRET&versionId=7", "https://h/a?versionId=7"),
        ("https://h/a?AWSAccessKeyId=SECRET&Expires=1&Signature=SECRET", "https://h/a"),
        ("https://h/a?sv=1&se=2&sp=r&sr=b&skoid=SECRET&sig=SECRET", "https://h/a"),
        ("https://h/a.nc?download=1&access_token=SECRET", "https://h/a.nc?download=1"),
        ("s3://key:SECRET@bucket/a#1?.h5", "s3://bucket/a#1?.h5"),
        ("https://h/a@b.h5", "https://h/a@b.h5"),
    ],
)
def test_a_stored_url_has_no_secret(url, public):
    assert public_url(url) == public == public_url(public)


@pytest.mark.parametrize(
    "url", ["a.nc?file=", "a.nc?sku=", "a.nc?st=", "a.nc?expires=", "get?token=", "a.php?auth="]
)
def test_what_may_choose_the_object_tells_objects_apart(url):
    first, second = (public_url(f"https://h.org/{url}SECRET{n}") for n in (1, 2))
    assert first != second and "SECRET" not in first
    assert first == public_url(first)


def test_a_query_is_no_glob():
    assert is_glob("s3://b/*.nc") and not is_glob("http://[::1]/a.nc?b=*")


@pytest.mark.parametrize("seed", range(12))
def test_random_hints_and_reads_give_the_bytes_or_fail(seed, monkeypatch):
    rng, threshold = random.Random(seed), gc.get_threshold()
    monkeypatch.setattr(pieces, "_MOST_BYTES", rng.choice([1 << 20, 128 << 20]))
    data, faults = rng.randbytes(6_000_000), random.Random(seed)
    transport = InMemory(data, is_concurrent=seed % 3 > 0)
    reader = Reader.open(transport)
    transport._fails = lambda: seed % 4 == 3 and faults.random() < 0.1

    def some_range():
        return (start := rng.randrange(len(data) + 9)), start + rng.choice([1, 900, 70_000, 3_500_000])

    for _ in range(40):
        hints = np.array([some_range() for _ in range(rng.choice([0, 1, 2, 30]))], np.uint64).tobytes()
        start, end = some_range()
        count = reader.read_hinted(start, memoryview(to := bytearray(end - start)), hints)
        assert to[:count] == data[start:end] if count >= 0 else seed % 4 == 3 and reader.failure
    reader.rest()
    wait_for(lambda: gc.get_threshold() == threshold)


def test_the_core_reads_it_as_any_storage(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createVariable("v", "i1", [file.createDimension("x", 400_000).name])[:] = np.arange(400_000) % 99
    transport = InMemory(path.read_bytes())
    storage = native.RemoteObject(Reader.open(transport))
    (dataset,) = native.list_arrays(storage, b"\x18\xff\xff\x7f")
    reader, to = native.BlockReader(dataset, storage), np.zeros(1000, np.uint8)
    reader.read([(300_000, 1, 1000, 1)], to)
    assert (to == np.arange(300_000, 301_000) % 99).all()
    transport.etag = '"2"'
    with pytest.raises(OSError):
        reader.read([(390_000, 1, 1000, 1)], to)


def test_near_hints_are_joined_and_far_ones_are_not():
    reader = Reader.open(transport := InMemory(bytes(30_000_000)))
    near = [(at, at + 40_000) for at in range(1_000_000, 1_400_000, 41_000)]
    far = [(at, at + 40_000) for at in range(3_000_000, 9_000_000, 1_000_000)]
    reader.hint(np.array(far + near, np.uint64).tobytes())
    wait_for(lambda: len(transport.asked) >= 8)
    assert sorted(transport.asked[1:]) == [(near[0][0], near[-1][1]), *far]


def test_a_scan_in_small_reads_takes_few_requests():
    reader = Reader.open(transport := InMemory(bytes(30_000_000)))
    for at in range(0, 30_000_000, 1 << 16):
        assert reader.read_into(at, memoryview(bytearray(1 << 16))) > 0
    assert len(transport.asked) < 30 and sum(end - start for start, end in transport.asked) == 30_000_000


def test_the_children_of_a_node_are_those_that_hdf5_goes_on_to():
    with h5py.File(stored := io.BytesIO(), "w") as file:
        file.create_dataset("d", data=np.ones((500, 3, 2)), chunks=(1, 3, 2))
    data, size = stored.getvalue(), 24 + 64 * 8 + 65 * 40
    nodes = {found.start() for found in re.finditer(b"TREE\1", data)}
    (root,) = (at for at in nodes if data[at + 5])
    assert sorted(chunk_nodes_below(data[root : root + size])) == [
        (at, at + size) for at in sorted(nodes - {root})
    ]


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"track_order": True}])
def test_metadata_is_fetched_ahead_and_remembered(options):
    with h5py.File(stored := io.BytesIO(), "w", **options) as file:
        for group in (file.create_group(name, options.get("track_order")) for name in "ab"):
            for number in range(30):
                group.create_dataset(f"d{number}", data=np.arange(50_000.0), chunks=(25_000,))

    def walk():
        reader = Reader.open(transport := InMemory(stored.getvalue(), seconds=0.002))
        with h5py.File(RemoteFile(reader, stored)) as file:
            for group in file.values():
                for number in range(30):
                    assert group[f"d{number}"].id.get_num_chunks() == 2
                    wait_for(lambda: not reader._scout._running.locked())
        reader.rest()
        return reader._fetcher.misses, len(transport.asked)

    assert walk()[0] < 14
    assert walk() == (0, 1)
