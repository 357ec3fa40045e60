"""Files that HDF5 reads through a Python object, or by another driver than its default."""

import gzip
import shutil
import zipfile

import h5py
import hdf5plugin
import numpy as np
import pytest

from support.compilers import compile_c
from support.originals import DECODED_FILTERS, call_hdf5, settle
from support.site import python

VALUES = np.random.default_rng(0).integers(0, 99, (130, 300), "i4")
OPENERS = """
    import fsspec, gzip, hashlib, hdf5plugin, io, zipfile
    class Counting(io.FileIO):
        fetched, failure = 0, None
        def readinto(self, buffer):
            self.fetched += len(buffer)
            if self.failure and len(buffer) > 4000:
                failure, self.failure = self.failure, None
                raise failure
            return super().readinto(buffer)
    def in_memory():
        fsspec.filesystem("memory").pipe("a.h5", open("a.h5", "rb").read())
        return fsspec.open("memory://a.h5").open()
    def patched():
        file = open("a.h5", "rb")
        other = open("b.h5", "rb")
        file.seek, file.readinto, file.tell = other.seek, other.readinto, other.tell
        return file
    local = [
        lambda: h5py.File(open("a.h5", "rb")),
        lambda: h5py.File(open("a.h5", "rb", buffering=0)),
        lambda: h5py.File(fsspec.open("a.h5").open()),
    ]
    others = [
        lambda: h5py.File(io.BytesIO(open("a.h5", "rb").read())),
        lambda: h5py.File(zipfile.ZipFile("a.zip").open("a.h5")),
        lambda: h5py.File(gzip.open("a.h5.gz")),  # its descriptor is of other bytes
        lambda: h5py.File(fsspec.open("a.h5.gz", compression="gzip").open()),
        lambda: h5py.File(Counting("a.h5")),
        lambda: h5py.File(in_memory()),
        lambda: h5py.File(patched()),
        lambda: h5py.File("a.h5", driver="core"),
        lambda: h5py.File("a.h5", driver="stdio"),
        lambda: h5py.File("part%d.h5", driver="family", memb_size=1 << 14),
        lambda: h5py.File("split", driver="split"),
    ]
    def show(data, index=...):
        try:
            print(hashlib.md5(data[index].tobytes()).hexdigest())
        except BaseException as error:
            print("failed:", repr(error))
"""


def write_everywhere(folder, fill):
    for name, options in [
        ("a.h5", {"userblock_size": 512}),
        ("part%d.h5", {"driver": "family", "memb_size": 1 << 14}),
        ("split", {"driver": "split"}),
    ]:
        with h5py.File(folder / name, "w", **options) as file:
            fill(file)
    shutil.copy(folder / "a.h5", folder / "b.h5")
    with h5py.File(folder / "b.h5", "r+") as file:
        file["data"][0] = -1
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.write(folder / "a.h5", "a.h5")
    (folder / "a.h5.gz").write_bytes(gzip.compress((folder / "a.h5").read_bytes(), 1))
    settle()


def add_data(file):
    return file.create_dataset("data", data=VALUES, chunks=(32, 300), compression=1)


@pytest.fixture
def everywhere(site):
    write_everywhere(site.folder, add_data)


def test_only_a_plain_local_file_is_served_by_its_replica(site, everywhere):
    site.replicate((site.folder / "a.h5", "data", {"order": (1, 0)}))
    code = """
    for opener in local + others:
        with opener() as file:
            show(file["data"], np.s_[:, 7])
    """
    done = site.compare(python(OPENERS + code))
    assert (done.redirected, done.fallbacks) == (3, {"other_driver": 11})


def test_h5netcdf_is_traced_through_its_file_object(site):
    write = """
        import h5netcdf
        with h5netcdf.File("a.nc", "w") as file:
            file.dimensions = {"y": 900, "x": 900}
            file.create_variable("v", ("y", "x"), data=np.eye(900), chunks=(9, 900), compression="gzip")
    """
    site.plain(python(write))
    read = """
        import h5netcdf
        with h5netcdf.File(open("a.nc", "rb")) as file:
            print(file["v"][:, 5].argmax())
    """
    assert site.compare(python(read), "auto").accelerated == 1
    assert str(site.folder / "a.nc") in site.sds("patterns", "--json").stdout


def test_each_driver_gives_hdf5s_bytes_and_errors(site):
    def fill(file):
        add_data(file)
        for name, options in DECODED_FILTERS.items():
            file.create_dataset(f"good/{name}", data=VALUES[:40, :50], chunks=(32, 32), **options)
        file.create_dataset("good/sparse", (99, 99), "f4", chunks=(9, 9), compression=1, fillvalue=7)[
            20:40
        ] = 1
        skipped = file.create_dataset("good/skipped", data=VALUES, chunks=(65, 300), compression=1)
        skipped.id.write_direct_chunk((0, 0), VALUES[65:].tobytes(), filter_mask=1)
        damaged = file.create_dataset("left/damaged", data=VALUES, chunks=(65, 300), compression=1)
        damaged.id.write_direct_chunk((65, 0), b"no deflate stream")
        file.create_dataset("left/unknown", data=VALUES[:9], **hdf5plugin.Zfp(reversible=True))
        file["left/contiguous"] = VALUES[:9]
        edges = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        edges.set_chunk((8, 300))
        edges.set_shuffle()
        call_hdf5("H5Pset_chunk_opts", edges, 2)  # chunks at the edge are not filtered
        file.create_dataset("left/edges", data=VALUES[:9], dcpl=edges)

    write_everywhere(site.folder, fill)
    code = """
    for opener in others:
        with opener() as file:
            for data in file[sys.argv[1]].values():
                show(data), show(data, np.s_[3::5, [1, 40]])
    """
    good = site.compare(python(OPENERS + code, "good"), "original")
    assert good.accelerated == good.report["reads"] == 11 * 2 * (len(DECODED_FILTERS) + 2)
    left = site.compare(python(OPENERS + code, "left"), "original")
    assert (left.accelerated, left.stdout.count("failed:")) == (0, 11 * 2)
    assert site.listed("patterns") == []


def test_the_drivers_of_debians_hdf5(site, everywhere):
    done = site.compare([compile_c("drivers", site.folder)], "original")
    assert done.accelerated == done.report["reads"] == 3


def test_the_objects_own_errors_are_the_programs(site, everywhere):
    code = """
    for failure in KeyboardInterrupt(), OSError("lost"):
        data = h5py.File(stream := Counting("a.h5"))["data"]
        stream.failure = failure
        show(data), show(data)
    data = h5py.File(stream := open("a.h5", "rb"), rdcc_nbytes=0)["data"]
    show(data)
    stream.close()
    successor = open("a.h5", "rb")  # it gets the same descriptor
    show(data)
    os._exit(sys.stdout.flush() or 0)
    """
    done = site.compare(python(OPENERS + code), "original")
    assert done.stdout.count("failed:") == 3
    assert done.accelerated >= 1


def test_a_change_behind_an_object_is_seen(site):
    for name, values in ("a.h5", VALUES), ("b.h5", VALUES + 1):
        with h5py.File(site.folder / name, "w") as file:
            file.create_dataset("data", data=values, chunks=(32, 300), compression=0)
    code = """
    data = h5py.File(stream := io.BytesIO(open("a.h5", "rb").read()), rdcc_nbytes=0)["data"]
    for name in "aabba":
        stream.getbuffer()[:] = open(name + ".h5", "rb").read()
        show(data, np.s_[:, 3])
    """
    done = site.compare(python(OPENERS + code), "auto")
    assert (done.accelerated, len(set(done.stdout.split()))) == (5, 2)


def test_an_object_is_asked_for_no_more_than_hdf5_would_ask(site, everywhere):
    code = """
    data = h5py.File(stream := Counting("a.h5"))["data"]
    for _ in range(5):
        show(data)
    print(stream.fetched)
    data.file.close()
    """
    assert site.compare(python(OPENERS + code), "auto").accelerated == 5


def test_identifiers_of_one_dataset_share_what_was_fetched(site, everywhere):
    code = """
    with h5py.File(stream := Counting("a.h5")) as file:
        kept = file["data"]
        for _ in range(20):
            show(file["data"])
        print(stream.fetched / kept.id.get_storage_size())
    """
    done = site.run(python(OPENERS + code), "auto")
    assert done.accelerated == 20
    assert float(done.stdout.split()[-1]) < 2.5


def test_a_member_of_a_zip_file_is_fetched_once(site, everywhere):
    code = """
    file = h5py.File(zipfile.ZipFile(stream := Counting("a.zip")).open("a.h5"), rdcc_nbytes=0)
    show(file["data"], np.s_[:, 0])
    stream.seek(1)
    for column in range(5):
        show(file["data"], np.s_[:, column])
    print(stream.tell())
    file.close()
    """
    done = site.run(python(OPENERS + code), "auto")
    assert (done.accelerated, done.stdout.split()[-1]) == (6, "1")
