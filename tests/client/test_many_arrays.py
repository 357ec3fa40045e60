"""Programs that go through many small datasets, or many small pieces of a long one."""

import h5py
import numpy as np
import pytest

from support.originals import settle
from support.site import python
from support.slowfs import mounted, needs_fuse

COUNT = 1500
BYTES_READ = """
        def bytes_read():
            return int(open("/proc/self/io").read().split()[1])
"""


def write_small(path):
    with h5py.File(path, "w") as file:
        for number in range(COUNT):
            file[f"small{number}"] = np.full(1000, number)
        file.create_dataset("large", data=np.eye(600), chunks=(10, 600), compression=1)
    settle()
    return path


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_small(tmp_path_factory.mktemp("small") / "a.h5")


@pytest.mark.parametrize("read", ["data[:]", "whole(data)"], ids=["selected", "H5S_ALL"])
def test_only_some_are_traced_but_all_count_and_a_large_one_is_served(site, small, read):
    code = f"""
        def whole(data):
            data.id.read(h5py.h5s.ALL, h5py.h5s.ALL, found := np.empty(data.shape, data.dtype))
            return found
        file = h5py.File(sys.argv[1])
        for number in range({COUNT}):
            data = file[f"small{{number}}"]
            print({read}.sum(), file["large"][:, number % 600].argmax() if number % 100 == 99 else "")
    """
    done = site.compare(python(code, small), "auto")
    assert (done.fallbacks, done.accelerated) == ({"no_replica": COUNT + COUNT // 100}, COUNT // 100)
    site.sds("patterns")
    with site.catalog() as catalog:
        assert 256 < len(catalog.usages.keys()) < COUNT - 300


def test_a_replica_among_them_serves_each_time(site, small):
    site.replicate((small, "small7", {}))
    code = f"""
        file = h5py.File(sys.argv[1])
        print([file[f"small{{number % 100}}"][:].sum() for number in range({COUNT})])
    """
    assert site.compare(python(code, small)).redirected == COUNT // 100


@needs_fuse
def test_a_cold_file_of_small_datasets_is_read_ahead(site, small):
    (site.folder / "backing").mkdir()
    for name in "plain.h5", "direct.h5":  # each is cold once
        (site.folder / "backing" / name).write_bytes(small.read_bytes())
    code = f"""
        file = h5py.File(sys.argv[1])
        print([file[f"small{{n}}"][:].sum() for n in np.random.default_rng(0).permutation({COUNT})[:600]])
    """
    with mounted(site.folder / "backing", site.folder / "slow") as slow:
        expected = site.plain(python(code, "slow/plain.h5"))
        by_hdf5 = slow.requests()["reads"]
        assert site.run(python(code, "slow/direct.h5"), "auto").stdout == expected.stdout
        assert slow.requests()["reads"] - by_hdf5 < by_hdf5 / 2


@pytest.mark.parametrize("rows", [16, 64], ids=["small chunks", "large chunks"])
def test_datasets_that_stay_open_are_left_to_hdf5s_caches(site, rows):
    site.configure('tile_cache = "8MiB"')
    with h5py.File(site.folder / "a.h5", "w") as file:
        values = np.arange(rows << 10, dtype="i4").reshape(rows, -1) // 100
        first = file.create_dataset("0", data=values, chunks=values.shape, compression=1)
        for number in range(1, 600):
            file.copy(first, str(number))
    settle()
    code = """
        kept = list(h5py.File("a.h5").values())
        for row in range(6):
            before = bytes_read()
            assert all(data[row, 0] == 1024 * row // 100 for data in kept)
        print((bytes_read() - before) / kept[0].id.get_storage_size())
    """
    done = site.run(python(BYTES_READ + code), "auto")
    assert float(done.stdout) < 60
    assert 0 < done.accelerated < 3 * 600


def test_scattered_rows_of_a_long_array_are_decoded_about_once(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        values = np.random.default_rng(0).integers(0, 1 << 30, 12 << 20, "i4")
        file.create_dataset("data", data=values, chunks=(1 << 14,), compression=0)
    settle()
    code = """
        data = h5py.File("a.h5")["data"]
        before = bytes_read()
        for _ in range(20):
            for start in np.sort(np.random.default_rng(_).integers(0, len(data) - 500, 250)):
                data[start : start + 500]
        print((bytes_read() - before) / data.id.get_storage_size())
    """
    done = site.run(python(BYTES_READ + code), "auto")
    assert done.accelerated > 4900
    assert float(done.stdout) < 1.5
