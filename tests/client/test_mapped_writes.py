"""A store through a mapping need not move a file's timestamps. It must not be hidden all the same."""

import os
import subprocess
import tempfile
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest

from support.data import SERIES_LAYOUT, flip, read_series, write_maps
from support.originals import settle
from support.site import python

SHAPE = (40, 60, 90)


def write_mapped(path, **options):
    """All pages of the mapping are dirty."""
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", data=np.ones(SHAPE, "f4"), **options)
        offset = data.id.get_chunk_info(0).byte_offset if data.chunks else data.id.get_offset()
    mapping = np.memmap(path, "f4", "r+", offset, SHAPE)
    mapping.flush()  # so that the kernel has no reason of its own to write it back
    mapping[...] = 2
    return mapping


@pytest.fixture(params=["disk", "overlay"])
def folder(request, tmp_path):
    (files := tmp_path / "files").mkdir()
    if request.param == "disk":
        yield files
        return
    for name in "lower", "upper", "work":
        (tmp_path / name).mkdir()
    options = ",".join(f"{name}dir={tmp_path / name}" for name in ("lower", "upper", "work"))
    if subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, files]).returncode:
        pytest.skip("needs the right to mount an overlay")
    yield files
    subprocess.run(["umount", "--lazy", files], check=True)


@pytest.fixture
def in_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_a_page_that_was_dirty_during_the_build(site, folder):
    mapping = write_mapped(folder / "a.h5")
    site.replicate((folder / "a.h5", "data", SERIES_LAYOUT))
    assert site.compare(read_series(folder / "a.h5")).redirected == 3
    mapping[...] = 5
    assert site.compare(read_series(folder / "a.h5")).stdout.startswith("[5.0, ")


def test_a_page_that_was_dirty_when_the_replica_was_carried_over(site):
    mapping = write_mapped(site.folder / "a.h5")
    site.replicate((site.folder / "a.h5", "data", SERIES_LAYOUT))
    mapping[...] = 2
    os.utime(site.folder / "a.h5")
    assert "Kept" in site.sds("verify").stdout
    assert site.compare(read_series("a.h5")).redirected == 3
    mapping[...] = 5
    assert site.compare(read_series("a.h5")).stdout.startswith("[5.0, ")


def test_a_page_of_a_virtual_datasets_source(site):
    mapping, layout = write_mapped(site.folder / "a.h5"), h5py.VirtualLayout(SHAPE, "f4")
    layout[:] = h5py.VirtualSource("a.h5", "data", SHAPE)
    with h5py.File(site.folder / "master.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    site.replicate((site.folder / "master.h5", "data", SERIES_LAYOUT))
    assert site.compare(read_series("master.h5")).redirected == 3
    mapping[...] = 5
    assert site.compare(read_series("master.h5")).stdout.startswith("[5.0, ")


KEEPING = """
    import time
    def series():
        with h5py.File(sys.argv[1]) as file:
            print(file["data"][:, 1, 2].tolist())
    offset = h5py.File(sys.argv[1])["data"].id.get_chunk_info(0).byte_offset
    mapping = np.memmap(sys.argv[1], "u1", "r+", offset)
    for value in 64, 65:
        mapping[:] = value
        time.sleep(0.15)
        for _ in range(3):
            series()
"""


@pytest.mark.parametrize("place", ["disk", "memory"])
def test_chunks_that_a_program_keeps(site, in_memory, place):
    path = (in_memory if place == "memory" else site.folder) / "a.h5"
    write_mapped(path, chunks=SHAPE, shuffle=True)
    done = site.compare(python(KEEPING, path), "original")
    assert (done.accelerated, len(set(done.stdout.splitlines()))) == (6, 2)


def test_hashes_that_a_program_has_checked(site):
    write_mapped(path := site.folder / "a.h5", chunks=SHAPE, shuffle=True)
    code = KEEPING.replace("mapping[:] = value", "mapping[:] = value if value == 65 else mapping.copy()")
    site.replicate((path, "data", SERIES_LAYOUT))
    done = site.run(python(code, path))
    assert (done.redirected, len(set(done.stdout.splitlines()))) == (3, 2)


def test_a_loop_over_a_file_in_memory_is_left_to_hdf5s_cache(site, in_memory):
    write_mapped(in_memory / "a.h5", chunks=SHAPE, shuffle=True)
    settle()
    code = "data = h5py.File(sys.argv[1])['data']; print([data[step : step + 2].sum() for step in range(30)])"
    assert site.compare(python(code, in_memory / "a.h5"), "auto").accelerated == 1


@pytest.mark.parametrize("files", [1, 2], ids=["one file", "merged"])
def test_verify_compares_the_hashes_of_a_file_that_seems_unchanged(site, files):
    paths = [write_maps(site.folder / f"{step}.h5", offset=step) for step in range(files)]
    site.sds("reorganize", *paths, "--dataset", "data")
    assert "1 of 1 replicas are sound" in site.sds("verify").stdout
    flip(Path(site.listed("replicas")[0]["path"], "hashes"), 40 * 16 * files - 1)
    assert f"its hashes differ from {paths[-1]}" in " ".join(site.sds("verify").stdout.split())
    assert site.listed("replicas") == []


def test_a_file_in_memory_gets_no_replica_and_is_told_why(site, in_memory):
    (site.folder / "link.h5").symlink_to(path := write_maps(in_memory / "a.h5"))
    for name in path, "link.h5":
        assert "file system in memory" in site.refusal("reorganize", name, "--dataset", "data")
    assert site.compare(read_series(path), "auto").accelerated >= 1
    assert "file system in memory" in " ".join(site.sds("optimize").stdout.split())
    assert site.listed("replicas") == []


@pytest.mark.parametrize("place", ["disk", "memory"])
def test_coordinates_that_an_archive_remembers(site, in_memory, place):
    path = (in_memory if place == "memory" else site.folder) / "a.nc"
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 2)
        file.createVariable("x", "f8", ("x",))[:] = 0
    with h5py.File(path) as file:
        offset = file["x"].id.get_offset()
    mapping = np.memmap(path, "f8", "r+", offset, 2)
    mapping.flush()
    code = "import xarray as xr; print(xr.open_mfdataset([sys.argv[1]]).x.values)"
    for value in 1, 2:
        mapping[:] = value, 9
        settle()
        done = site.run(python(code, path))
        assert (done.stdout, done.report["open_mfdataset"]) == (f"[{value}. 9.]\n", {"served": 1})
