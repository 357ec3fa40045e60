"""Real MPI jobs."""

import h5py
import numpy as np
import pytest

from sds.proto.array_pb2 import HILBERT, Box
from support.data import read_replica, write_maps


@pytest.fixture(scope="module")
def assorted(tmp_path_factory):
    """Datasets of every kernel's element size, each with a layout."""
    path, rng, cases = tmp_path_factory.mktemp("assorted") / "assorted.h5", np.random.default_rng(0), []
    with h5py.File(path, "w") as file:
        for number, dtype in enumerate(["u1", "i2", "f4", "f8", "c16", "S3", "V24"] * 3):
            rank = number % 5 + 1
            shape = tuple(rng.integers(1, 2 * round(20_000 ** (1 / rank)), rank))
            values = np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
            small = [
                rng.integers(1, min(extent, round(300 ** (1 / rank))) + 1, 2).tolist() for extent in shape
            ]
            chunks, tile = zip(*small, strict=True)
            file.create_dataset(
                str(number),
                data=values,
                **[{}, {"chunks": chunks}, {"chunks": chunks, "compression": 1}][number % 3],
            )
            start = [int(rng.integers(extent)) // 2 * (number % 4 == 1) for extent in shape]
            region = Box(start=start, size=np.subtract(shape, start).tolist())
            parts = {
                "order": rng.permutation(rank).tolist(),
                "tile": tile,
                "tile_order": HILBERT * (number % 4 == 2),
                "region": region,
            }
            cases.append((str(number), parts, values[tuple(slice(at, None) for at in start)]))
    return path, cases


@pytest.mark.parametrize(("ranks", "memory"), [(1, 0), (2, 100_000), (5, 100_000)])
def test_replicas_hold_the_sources_bytes(site, assorted, ranks, memory):
    path, cases = assorted
    folders = site.replicate(*[(path, name, parts) for name, parts, _ in cases], ranks=ranks, memory=memory)
    for folder, (_, parts, expected) in zip(folders, cases, strict=True):
        assert (
            read_replica(folder, parts["region"].start, expected.shape, expected.dtype).tobytes()
            == expected.tobytes()
        )
        assert {file.name for file in folder.iterdir()} - {"hashes"} == {
            "manifest",
            "index",
            *(f"tiles.{n}" for n in range(len(list(folder.glob("tiles.*"))))),
        }


@pytest.mark.parametrize("tile_order", ["row-major", "hilbert"])
def test_subfiles_end_to_end_hold_the_tiles_in_the_tile_order(site, tile_order):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = np.arange(64 * 64, dtype="i8").reshape(64, 64)
    site.sds(
        "reorganize",
        "a.h5",
        "--dataset",
        "data",
        "--order",
        "1,0",
        "--tile",
        "1,1",
        "--tile-order",
        tile_order,
        "--ranks",
        "3",
        "--memory",
        "8K",
    )
    (folder,) = site.home.replicas.iterdir()
    stored = np.concatenate([np.fromfile(folder / f"tiles.{rank}", "i8") for rank in range(3)])
    if tile_order == "hilbert":
        assert set(np.abs(np.diff(np.divmod(stored, 64))).sum(axis=0)) == {1}
    else:
        assert np.array_equal(stored, np.arange(64 * 64).reshape(64, 64).T.ravel())


def test_a_source_far_larger_than_the_memory(site):
    path = write_maps(site.folder / "large.h5", shape=(130, 400, 500))
    site.sds("reorganize", path, "--dataset", "data", "--order", "1,2,0", "--ranks", "2", "--memory", "24M")
    (job,), (replica,) = site.listed("jobs"), site.listed("replicas")
    assert 0 < job["peak_bytes"] < 24 << 20
    assert job["chunks_read"] == 130
    with h5py.File(path) as file:
        assert np.array_equal(read_replica(replica["path"], (0, 0, 0), (130, 400, 500), "f4"), file["data"])


def test_one_unreadable_dataset_does_not_take_the_others_with_it(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        for name in ("broken", "sound"):
            file.create_dataset(
                name, data=np.arange(4000).reshape(4, -1), chunks=(1, 1000), compression="gzip"
            )
        file["broken"].id.write_direct_chunk((3, 0), b"not deflate")
    message = site.refusal("reorganize", "a.h5", "--dataset", "broken", "--dataset", "sound", "--ranks", "2")
    assert "broken: HDF5 cannot read it" in message
    assert [replica["dataset"] for replica in site.listed("replicas")] == ["/sound"]
    assert site.listed("jobs")[0]["state"] == "failed"
    assert not list(site.home.jobs.glob("*/work"))


@pytest.mark.parametrize("shuffle", [False, True])
def test_raw_chunks_that_are_clipped_unwritten_or_unfiltered(site, shuffle):
    with h5py.File(site.folder / "a.h5", "w") as file:
        data = file.create_dataset(
            "data", (250, 230), "f8", chunks=(100, 100), compression=1, shuffle=shuffle, fillvalue=4
        )
        data[:200] = np.random.default_rng(0).normal(size=(200, 230))
        data.id.write_direct_chunk((100, 100), np.arange(10_000.0).tobytes(), filter_mask=3)
    (folder,) = site.replicate((site.folder / "a.h5", "data", {"order": (1, 0)}))
    with h5py.File(site.folder / "a.h5") as file:
        expected = file["data"][...]
    assert np.array_equal(read_replica(folder, (0, 0), expected.shape, "f8"), expected)
