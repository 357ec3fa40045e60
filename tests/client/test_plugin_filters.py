"""Filters that only the program's HDF5 can undo."""

import h5py
import hdf5plugin
import numpy as np
import pytest

from support.originals import ATTEMPT, compare_all, settle
from support.site import python

VALUES = np.random.default_rng(0).integers(0, 1 << 20, (50, 60, 70)).astype("f4")
PLUGINS = {
    "zfp": hdf5plugin.Zfp(reversible=True),
    "lossy zfp": hdf5plugin.Zfp(rate=8),
    "snappy": hdf5plugin.Blosc("snappy"),
    "sz": hdf5plugin.SZ(absolute=10),
    "bzip2 shuffled": {**hdf5plugin.BZip2(), "shuffle": True, "fletcher32": True},
}


@pytest.fixture
def path(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        for name, options in PLUGINS.items():
            file.create_dataset(name, data=VALUES, chunks=(16, 32, 70), **options)
        file.create_dataset("sparse", VALUES.shape, "f4", chunks=(8, 8, 8), fillvalue=3, **PLUGINS["zfp"])[
            9
        ] = 1
    settle()
    return site.folder / "a.h5"


def test_a_program_gets_hdf5s_bytes(site, path):
    compare_all(site, path, len(PLUGINS) + 1)


def test_no_chunk_is_decoded_twice(site, path):
    code = """
        import hdf5plugin
        def bytes_read():
            return int(open("/proc/self/io").read().split()[1])
        data = h5py.File("a.h5", rdcc_nbytes=0)["zfp"]
        data[0, 0, 0]
        before = bytes_read()
        for column in range(10):
            assert data[:, :, column].sum() > 0
        print((bytes_read() - before) / data.id.get_storage_size())
    """
    done = site.run(python(code), "auto")
    assert done.accelerated == 11
    assert 0.5 < float(done.stdout) < 1.1


def test_a_damaged_chunk_or_a_missing_plugin_gives_hdf5s_error(site, path):
    with h5py.File(path, "r+") as file:
        file["bzip2 shuffled"].id.write_direct_chunk((16, 0, 0), b"damaged!")
    code = "    for index in 0, 20, ...: attempt('a.h5', 'bzip2 shuffled', index)"
    done = site.compare(python(ATTEMPT + code), "original")
    assert (done.accelerated, done.stdout.count("failed:")) == (1, 2)
    done = site.compare(python(ATTEMPT.replace(", hdf5plugin", "") + code), "original")
    assert (done.accelerated, done.stdout.count("failed:")) == (0, 3)
