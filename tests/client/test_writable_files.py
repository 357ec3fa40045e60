"""Files that the reader has open for writing."""

import pytest

from support.data import SERIES_LAYOUT, write_maps
from support.site import python

OPEN = """
    file = h5py.File("a.h5", "r+")
    data = file["data"]
    show = lambda: print(data[:, 1, 2].tolist())
"""
RAW = "np.full(data.shape[1:], 99, 'f4')"
WRITES = {
    "into the chunk cache": "data[0, 1, 2] = 99",
    "by another identifier": "h5py.File('a.h5', 'r+')['data'][0, 1, 2] = 99",
    "by a link": "file['other'] = data; file['other'][0, 1, 2] = 99",
    "a whole chunk": f"import zlib; data.id.write_direct_chunk((0, 0, 0), zlib.compress({RAW}.tobytes()))",
    "a new dataset": "del file['data'], data; data = file.create_dataset('data', (40, 60, 90), 'f4', "
    "chunks=(1, 60, 90), compression='gzip', fillvalue=99)",
    "unseen": "import ctypes as c, glob; lib = c.CDLL(glob.glob(h5py.__path__[0] + '.libs/libhdf5-*')[0]); "
    "space = data.id.get_space(); space.select_hyperslab((0, 1, 2), (1, 1, 1)); "
    "one = h5py.h5s.create_simple((1,)); "
    "lib.H5Dwrite(*(c.c_int64(each.id) for each in (data.id, h5py.h5t.NATIVE_FLOAT, one, space)), "
    "c.c_int64(0), c.byref(c.c_float(99)))",
}


def program(*lines):
    return python(OPEN + "".join(f"    {line}\n" for line in lines))


@pytest.fixture
def replicated(site):
    site.replicate((write_maps(site.folder / "a.h5"), "data", SERIES_LAYOUT))
    return site


def test_a_stamp_at_each_open_leaves_the_replica_in_use(replicated):
    stamping = program("file.attrs['opened'] = os.getpid()", "show()", "file.flush()", "show()")
    assert [replicated.compare(stamping).redirected for _ in range(2)] == [2, 2]


def test_with_no_replica_the_original_is_read(site):
    write_maps(site.folder / "a.h5")
    done = site.compare(program("file.attrs['a'] = 1", "show()"), "auto")
    assert (done.accelerated, done.fallbacks) == (1, {"no_replica": 1})


def test_no_write_of_the_program_is_hidden(replicated):
    path = replicated.folder / "a.h5"
    content = path.read_bytes()
    for name, write in WRITES.items():
        path.write_bytes(content)
        done = replicated.run(program("show()", write, "show()"), SDS_AUDIT="0")
        before, after = done.stdout.splitlines()
        assert done.redirected >= 1, name
        assert after.startswith("[99.0, ") and not before.startswith("[99.0, "), name


def test_a_write_to_one_dataset_leaves_the_others_served(replicated):
    done = replicated.run(program("file['more'] = [1, 2]", "show()", "print(file['more'][...])"))
    assert (done.redirected, done.fallbacks) == (1, {"open_for_writing": 1})


def test_shrinking_and_growing_again_gives_the_fill_value(site):
    site.plain(
        python(
            "h5py.File('a.h5', 'w').create_dataset('data', data=np.ones((40, 60, 90)), chunks=(8, 60, 90))"
        )
    )
    site.replicate((site.folder / "a.h5", "data", SERIES_LAYOUT))
    done = site.run(program("show()", "data.resize(35, 0)", "data.resize(40, 0)", "show()"))
    assert done.stdout.splitlines() == [str([1.0] * 40), str([1.0] * 35 + [0.0] * 5)]
    assert done.redirected == 1
