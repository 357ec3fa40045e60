import h5py
import numpy as np
import pytest

from sds.core import native
from sds.core.arrays.columns import dtype_of
from sds.proto.replica_pb2 import Manifest
from support.tables import ROWS, awkward_columns, write_tables

COLUMNS = awkward_columns()
KEYS = ["e", "x", "h", "id", "u", "step", "same", "flag"]


def read_field(folder, offset, width, rows):
    packed = np.empty(rows * width, np.uint8)
    native.ReplicaReader().read_columns(native.Replica(folder), [(0, rows)], [(offset, width, 0)], packed)
    return packed


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("tables") / "tables.h5", COLUMNS)


@pytest.mark.parametrize(("ranks", "memory"), [(1, 0), (3, 150_000)])
def test_rows_are_in_numpys_stable_order_and_buckets_are_balanced(site, tables, ranks, memory):
    wanted = [
        (tables, name, {"sort_by": key.encode(), "tile": [64]})
        for name in ("group", "records")
        for key in KEYS
    ]
    for folder in site.replicate(*wanted, ranks=ranks, memory=memory):
        manifest = Manifest.FromString(native.read_manifest(folder))
        order = np.argsort(COLUMNS[manifest.layout.sort_by.decode()], kind="stable")
        assert np.array_equal(
            read_field(folder, *native.Replica(folder).row_number_field, ROWS).view("u4"), order
        )
        for member in manifest.dataset.members:
            values = COLUMNS[member.name.decode()]
            assert read_field(folder, member.offset, member.bytes, ROWS).tobytes() == values[order].tobytes()
            assert dtype_of(member.dtype) == values.dtype
        assert max(manifest.bucket_rows) < 2 * ROWS / len(manifest.bucket_rows) < ROWS / 20
        assert len(manifest.subfile_bytes) == ranks


def test_a_table_far_larger_than_the_memory_with_skewed_keys(site):
    rows = 5_000_000
    key = np.random.default_rng(0).zipf(1.5, rows)
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["t/key"], file["t/value"] = key, np.arange(rows)
    site.sds("reorganize", "a.h5", "--dataset", "t", "--sort-by", "key", "--memory", "32M", "--ranks", "2")
    assert 0 < site.listed("jobs")[0]["peak_bytes"] < 32 << 20
    assert np.array_equal(
        read_field(site.listed("replicas")[0]["path"], 8, 8, rows).view("i8"), np.argsort(key, kind="stable")
    )


def test_what_cannot_be_sorted_is_refused(site, tables, maps):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["t/a"], file["t/b"] = np.arange(3), np.arange(4)
    for path, name, key, words in [
        (tables, "group", "energy", "it has e, flag, h"),
        (tables, "records", "xyz", "one integer or float"),
        (maps, "data", "x", "not a table"),
        ("a.h5", "t", "a", "a has 3 rows and b has 4 rows"),
    ]:
        assert words in site.refusal("reorganize", path, "--dataset", name, "--sort-by", key)
