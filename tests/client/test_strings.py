"""Strings that HDF5 would convert slowly: with other padding, or of variable length."""

import itertools

import h5py
import netCDF4
import numpy as np
import pytest

from support.compilers import compile_c
from support.site import python

PADDINGS = [h5py.h5t.STR_NULLTERM, h5py.h5t.STR_NULLPAD, h5py.h5t.STR_SPACEPAD]
WORDS = ["", "a", "né", "x" * 5000, *(str(number**3) for number in range(5000))]


def test_each_padding_becomes_each_other_as_in_hdf5(site):
    rng = np.random.default_rng(0)
    sizes = [1, 3, 8, 16, 21]
    with h5py.File(site.folder / "a.h5", "w") as file:
        for size, padding in itertools.product(sizes, PADDINGS):
            stored = h5py.h5t.C_S1.copy()
            stored.set_size(size)
            stored.set_strpad(padding)
            raw = rng.choice(np.array([0, 1, 32, 32, 65, 128, 255], "u1"), (40_000 // size, size))
            space = h5py.h5s.create_simple((len(raw),))
            data = h5py.h5d.create(file.id, f"{size} {padding}".encode(), stored, space)
            data.write(h5py.h5s.ALL, h5py.h5s.ALL, raw, stored)
    code = f"""
        import hashlib
        for name, data in h5py.File("a.h5").items():
            wanted = data.id.get_type().copy()
            for padding in {{*{PADDINGS}}} - {{wanted.get_strpad()}}:
                wanted.set_strpad(padding)
                for stride in 1, 2:
                    found = np.full(stride * len(data), b"?", data.dtype)
                    space = h5py.h5s.create_simple(found.shape)
                    space.select_hyperslab((0,), (len(data),), (stride,))
                    data.id.read(space, h5py.h5s.ALL, found, wanted)
                    print(name, padding, hashlib.md5(found.tobytes()).hexdigest())
    """
    done = site.compare(python(code), "auto")
    assert done.accelerated == done.report["reads"] == len(sizes) * 3 * 2 * 2


@pytest.fixture
def words(site):
    with h5py.File(site.folder / "a.h5", "w", userblock_size=1024) as file:
        text = h5py.string_dtype()
        file.create_dataset("contiguous", data=WORDS, dtype=text)
        file.create_dataset("chunked", data=WORDS, dtype=text, chunks=(700,), compression=1)
        file.create_dataset("ascii", data=WORDS[3:], dtype=h5py.string_dtype("ascii"))
        file.create_dataset("half null", (5000,), text)[::2] = WORDS[:2500]
        file.create_dataset("rewritten", data=WORDS, dtype=text)[100:3000:3] = "other"
    return site.folder / "a.h5"


READ = """
    import hashlib
    for name, data in h5py.File("a.h5").items():
        for index in ..., np.s_[9::2], np.s_[5:9]:
            try:
                print(name, hashlib.md5(repr(data[index].tolist()).encode()).hexdigest())
            except OSError as error:
                print(name, "failed:", error)
"""


def test_many_strings_of_variable_length_are_read_by_sds(site, words):
    done = site.compare(python(READ), "auto")
    assert (done.accelerated, done.fallbacks) == (10, {"variable_length_type": 15})
    assert site.listed("patterns") == []


def test_netcdf4_and_c_can_free_them(site, words):
    with netCDF4.Dataset(site.folder / "a.nc", "w") as file:
        file.createDimension("n", len(WORDS))
        file.createVariable("words", str, ("n",))[:] = np.array(WORDS, object)
    done = site.compare(python("import netCDF4; print(netCDF4.Dataset('a.nc')['words'][:].tolist())"), "auto")
    assert done.accelerated == 1
    done = site.compare([compile_c("strings", site.folder)], "auto", MALLOC_CHECK_="3")
    assert (done.accelerated, done.report["reads"]) == (1, 3)


def test_strings_that_are_stored_in_another_order_are_not_loaded_over_and_over(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        data = file.create_dataset("table", (30, 1100), h5py.string_dtype())
        for column in range(0, 1100, 20):
            data[:, column : column + 20] = np.full((30, 20), f"{column:200}", object)
    code = """
        def bytes_read():
            return int(open("/proc/self/io").read().split()[1])
        data = h5py.File("a.h5")["table"]
        for index in [...], range(30):
            before = bytes_read()
            assert all(data[each].flat[-1].strip() == b"1080" for each in index)
            print((bytes_read() - before) / os.path.getsize("a.h5"))
    """
    done = site.run(python(code), "auto")
    assert done.accelerated == 1  # the rows are left to HDF5
    assert float(done.stdout.split()[0]) < 3


def test_a_damaged_heap_gives_hdf5s_error(site, words):
    stored = words.read_bytes()
    words.write_bytes(stored.replace(b"GCOL", b"LOCG", 1))
    done = site.compare(python(READ), "auto")
    assert "contiguous failed:" in done.stdout
    assert 0 < done.accelerated < 10
