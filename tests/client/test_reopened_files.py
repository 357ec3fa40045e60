"""What HDF5 said of a dataset holds only for that opening of its file."""

import h5py
import numpy as np
import pytest

from support.site import python

CHANGES = {
    "grown": "data.resize(12, 0); data[8:] = 2",
    "grown with no new chunk": "data.resize(12, 0)",
    "shrunk": "data.resize(5, 0)",
}
PROGRAM = """
    import shutil, subprocess
    def change():
        shutil.copyfile("changed.h5", "a.h5")
    def read_all(data):
        values = np.full((20, 64, 64), -1.0)  # what lies past the dataset has to stay
        data.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
        print(values[:, 0, 0])
    shutil.copyfile("first.h5", "a.h5")
    data = h5py.File("a.h5")["data"]
    change()
    __import__("time").sleep(0.15)
    try:
        data[:2], data[:2]
    except OSError:
        pass
"""
REOPENING = """
    data.file.close()
    read_all(h5py.File("a.h5")["data"])
"""


def write(path, dtype="f8", change="", **options):
    with h5py.File(path, "w") as file:
        values = np.arange(8 * 64 * 64).reshape(8, 64, 64).astype(dtype)
        data = file.create_dataset(
            "data", data=values, chunks=(1, 64, 64), maxshape=(None, 64, 64), **options
        )
        exec(change, {"data": data})
    with path.open("ab") as file:  # so that not even the size tells the versions apart
        file.truncate(1 << 20)


@pytest.mark.parametrize("change", CHANGES)
def test_a_shape_that_changed_between_the_opening_and_the_first_read(site, change):
    write(site.folder / "first.h5", compression=1)
    write(site.folder / "changed.h5", change=CHANGES[change], compression=1)
    assert site.compare(python(PROGRAM + REOPENING), "original").accelerated >= 1


@pytest.mark.parametrize("options", [{"dtype": "f4"}, {"shuffle": True}], ids=["type", "filters"])
def test_a_file_that_was_replaced_in_place(site, options):
    write(site.folder / "first.h5", compression=1)
    write(site.folder / "changed.h5", compression=1, **options)
    assert site.compare(python(PROGRAM + REOPENING), "original").accelerated >= 1


def test_a_dataset_that_is_refreshed(site):
    write(site.folder / "first.h5", compression=1)
    write(site.folder / "changed.h5", change=CHANGES["shrunk"], compression=1)
    done = site.compare(python(PROGRAM + "    data.refresh(); read_all(data)"), "original")
    assert (done.accelerated, done.stdout.count("-1")) == (2, 15)
