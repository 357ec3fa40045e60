"""The rarer things that a file may have, which the original's reader must honor or leave to HDF5."""

import ctypes

import h5py
import numpy as np
import pytest
from h5py import h5d, h5f, h5p, h5s, h5t

from support.originals import call_hdf5, with_property
from support.site import python

VALUES = np.arange(53 * 47, dtype="i2").reshape(53, 47)
MAX_SHAPES = None, (None, 47), (None, None)


def write_each_storage(file):
    file["contiguous"] = VALUES
    for most in MAX_SHAPES:
        file.create_dataset(str(most), data=VALUES, chunks=(4, 5), maxshape=most, compression=1)


def accelerated(site, path="a.h5"):
    code = "for data in h5py.File(sys.argv[1]).values(): print(data[...].tolist())"
    done = site.compare(python(code, path), "original")
    assert set(done.stdout.splitlines()) == {str(VALUES.tolist())}
    return done.accelerated


def test_edge_chunks_that_are_not_filtered(site):
    with h5py.File(site.folder / "a.h5", "w", libver="latest") as file:
        for most in MAX_SHAPES:
            for chunk in (10, 10), (53, 10):
                creation = h5p.create(h5p.DATASET_CREATE)
                creation.set_chunk(chunk)
                creation.set_shuffle()  # which keeps the size, so that only the flag tells
                call_hdf5("H5Pset_chunk_opts", creation, 2)
                limits = most and tuple(side or h5s.UNLIMITED for side in most)
                space = h5s.create_simple(VALUES.shape, limits)
                data = h5d.create(file.id, f"{most} {chunk}".encode(), h5t.STD_I16LE, space, creation)
                data.write(h5s.ALL, h5s.ALL, VALUES)
    assert accelerated(site) == 6


@pytest.mark.parametrize("gzip", [False, True])
def test_holes_without_a_fill_value_stay_as_hdf5_leaves_them(site, gzip):
    with h5py.File(site.folder / "a.h5", "w") as file:
        for name in "never", "undefined", "filled":
            creation = h5p.create(h5p.DATASET_CREATE)
            creation.set_chunk((10, 10))
            if gzip:
                creation.set_deflate(1)
            if name == "undefined":
                call_hdf5("H5Pset_fill_value", creation, ctypes.c_int64(h5t.STD_I16LE.id), None)
            else:
                creation.set_fill_value(np.array(-3, "i2"))
                creation.set_fill_time(h5d.FILL_TIME_NEVER if name == "never" else h5d.FILL_TIME_IFSET)
            data = h5d.create(file.id, name.encode(), h5t.STD_I16LE, h5s.create_simple((40, 20)), creation)
            h5py.Dataset(data)[:20] = VALUES[:20, :20]
    code = """
        for data in h5py.File("a.h5").values():
            for dtype in "i2", "f8":
                for rows in 20, 40:
                    into = np.full((rows, 20), 77, dtype)
                    data.read_direct(into, np.s_[:rows])
                    print(into.tolist())
    """
    done = site.compare(python(code), "original")
    assert done.accelerated == 12 - 4
    assert done.stdout.count("77.0, 77.0]]") == 2


@pytest.mark.parametrize("version", ["earliest", "v110"])
def test_a_user_block_that_was_added_later(site, version):
    with h5py.File(site.folder / "bare.h5", "w", libver=(version, "v110")) as file:
        write_each_storage(file)
    (site.folder / "block").write_text("words " * 200)
    site.plain(["h5jam", "-i", "bare.h5", "-u", "block", "-o", "a.h5"])
    assert accelerated(site) == 4


def write_with(site, version, creation=None, access=None):
    access = access or h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(version, h5f.LIBVER_LATEST)
    with h5py.File(h5f.create(bytes(site.folder / "a.h5"), fcpl=creation, fapl=access)) as file:
        write_each_storage(file)


# HDF5 cannot open what it writes in its latest format with short lengths.
@pytest.mark.parametrize(
    ("version", "sizes"),
    [(h5f.LIBVER_LATEST, (4, 8)), *((h5f.LIBVER_EARLIEST, sizes) for sizes in [(4, 8), (4, 4), (8, 4)])],
    ids=str,
)
def test_short_addresses_and_lengths(site, version, sizes):
    creation = h5p.create(h5p.FILE_CREATE)
    creation.set_sizes(*sizes)
    write_with(site, version, creation)
    assert accelerated(site) == 4


@pytest.mark.parametrize("version", [h5f.LIBVER_EARLIEST, h5f.LIBVER_V18])
@pytest.mark.parametrize("width", [2, 100])
def test_trees_of_another_width(site, version, width):
    write_with(site, version, with_property(h5p.FILE_CREATE, "H5Pset_istore_k", width))
    assert accelerated(site) == 4


def test_a_file_with_a_metadata_cache_image_is_left_to_hdf5(site):
    version_generate_resize_ageout = (ctypes.c_int * 3)(1, 1, -1)  # two flags share the second
    access = with_property(h5p.FILE_ACCESS, "H5Pset_mdc_image_config", version_generate_resize_ageout)
    write_with(site, h5f.LIBVER_V18, access=access)
    assert b"MDCI" in (site.folder / "a.h5").read_bytes()
    assert accelerated(site) == 0
