"""Closing any descriptor of a file drops the process's POSIX locks on it. SDS must close none."""

import os

import h5py
import pytest

from support.data import SERIES_LAYOUT, write_maps
from support.originals import settle
from support.site import python

LOCKING = """
import fcntl, subprocess, time
{opening}
mine = open("a.h5", "rb")
fcntl.lockf(mine, fcntl.LOCK_SH)
{reading}
time.sleep(0.1)
other = "import fcntl; fcntl.lockf(open('a.h5', 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
assert b"BlockingIOError" in subprocess.run([sys.executable, "-c", other], capture_output=True).stderr
"""
STEPPING = "for step in range(30): print(data[step:step + 3].sum()); time.sleep(0.002)"


def locking(opening, reading):
    return python(LOCKING.format(opening=opening, reading=reading))


def test_reading_ahead(site):
    write_maps(site.folder / "a.h5")
    settle()
    assert site.compare(locking("data = h5py.File('a.h5')['data']", STEPPING), "auto").accelerated == 30


def test_hashing_a_long_stretch(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", (40, 300, 300), "f4")[...] = 1
    site.replicate((site.folder / "a.h5", "data", SERIES_LAYOUT))
    os.utime(site.folder / "a.h5")
    assert site.compare(locking("data = h5py.File('a.h5')['data']", "print(data[...].sum())")).redirected == 1


@pytest.mark.parametrize("earlier", ["", "data[:9]"], ids=["before the first read", "after it"])
def test_a_source_of_a_virtual_dataset(site, earlier):
    layout = h5py.VirtualLayout((40, 60, 90), "f4")
    layout[:] = h5py.VirtualSource(write_maps(site.folder / "a.h5"), "data", layout.shape)
    with h5py.File(site.folder / "master.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    done = site.compare(locking(f"data = h5py.File('master.h5')['data']; {earlier}", STEPPING), "original")
    assert (done.accelerated, done.fallbacks["file_locked"]) == (bool(earlier), 30)
