"""Where a source is damaged, the program gets what HDF5 makes of it: its errors, or its bytes."""

import h5py
import hdf5plugin
import numpy as np
import pytest

from support.data import flip
from support.originals import ATTEMPT
from support.site import python

VALUES = np.arange(4000, dtype="i4").reshape(40, 100) // 3


def test_a_wrong_checksum_counts_only_while_error_detection_is_on(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        data = file.create_dataset("data", data=VALUES, chunks=(20, 100), fletcher32=True)
        chunk = data.id.get_chunk_info(1)
    flip(site.folder / "a.h5", chunk.byte_offset + chunk.size - 1)
    code = """
    import ctypes
    attempt("a.h5", "data", np.s_[:20]), attempt("a.h5", "data")
    transfer, into = h5py.h5p.create(h5py.h5p.DATASET_XFER), np.zeros((40, 100), "i4")
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_edc_check(ctypes.c_int64(transfer.id), 0) == 0
    with h5py.File("a.h5") as file:
        file["data"].id.read(h5py.h5s.ALL, h5py.h5s.ALL, into, dxpl=transfer)
    attempt("a.h5", "data")
    print(into.sum())
    """
    done = site.compare(python(ATTEMPT + code), "original")
    assert (done.stdout.count("failed:"), done.accelerated) == (2, 1)
    assert done.stdout.split()[-1] == str(VALUES.sum())


@pytest.mark.parametrize(
    ("version", "most", "signatures", "rank"),
    [
        ("earliest", None, [b"TREE\1"], 1),
        ("earliest", None, [b"TREE\1"], 2),
        ("latest", None, [b"FAHD", b"FADB"], 2),
        ("latest", (None, 100), [b"EAHD", b"EAIB", b"EADB"], 2),
        ("latest", (None, None), [b"BTHD", b"BTLF"], 2),
    ],
    ids=["tree 1 of one axis", "tree 1", "fixed", "extensible", "tree 2"],
)
def test_corrupt_indexes(site, version, most, signatures, rank):
    values, chunk = (VALUES, (8, 100)) if rank == 2 else (VALUES.ravel(), (800,))
    with h5py.File(site.folder / "0.h5", "w", libver=version) as file:
        file.create_dataset("data", data=values, chunks=chunk, maxshape=most, compression=1)
    sound = (site.folder / "0.h5").read_bytes()
    places = [sound.index(each) + at for each in signatures for at in range(120 // len(signatures))]
    for number, place in enumerate(places, 1):
        (site.folder / f"{number}.h5").write_bytes(sound)
        flip(site.folder / f"{number}.h5", place)
    code = f"for number in range({len(places) + 1}): attempt(f'{{number}}.h5', 'data')"
    done = site.compare(python(ATTEMPT + "    " + code), "original")
    assert done.accelerated > 0 and done.stdout.count("failed:") > 10


@pytest.mark.parametrize(
    "options", [{}, {"chunks": (20, 100)}, {"chunks": (20, 100), "compression": 1}], ids=str
)
def test_a_file_that_is_cut_short_while_it_is_open(site, options):
    with h5py.File(site.folder / "whole.h5", "w") as file:
        file.create_dataset("data", data=VALUES, **options)
    code = f"""
    import shutil
    uncached = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    uncached.set_sieve_buf_size(0), uncached.set_cache(0, 0, 0, 0)
    data = h5py.File(h5py.h5f.open(shutil.copy(b"whole.h5", b"a.h5"), 0, uncached))["data"]
    print(data[0].sum())
    os.truncate("a.h5", {(site.folder / "whole.h5").stat().st_size - 200})
    try:
        print(data[39].tolist())
    except OSError as error:
        print(error)
    data.file.close()
    attempt("a.h5", "data")
    """
    done = site.compare(python(ATTEMPT + code), "original")
    assert done.accelerated == 1 and "truncated file" in done.stdout


@pytest.mark.parametrize("options", [hdf5plugin.Zstd(), hdf5plugin.LZ4(), hdf5plugin.Bitshuffle()])
def test_a_missing_plugin_is_still_an_error(site, options):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", data=VALUES, **options)
    read = "print(h5py.File('a.h5')['data'][5])"
    assert site.compare(python(read), "original", status=1).accelerated == 0
    assert site.compare(python(f"import hdf5plugin; {read}"), "original").accelerated == 1
