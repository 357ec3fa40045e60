"""Promises 2 and 3: no write is hidden, and sources are only read."""

import os
import subprocess
import time

import h5py
import pytest

from support.data import SERIES_LAYOUT, read_series, write_maps
from support.site import SDS, python, wait_for


def edit(path):
    with h5py.File(path, "r+", locking=False) as file:
        file["data"][0] = -1


def edit_and_put_mtime_back(path):
    before = path.stat()
    with path.open("r+b") as raw:  # the same size, too
        raw.seek(-4, os.SEEK_END)
        raw.write(b"\0\0\0\0")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    before = path.stat()
    write_contiguous(path.with_suffix(".new"), 5).replace(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_contiguous(path, value=1):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", (40, 60, 90), "f4")[...] = value
    return path


@pytest.mark.parametrize("change", [edit, edit_and_put_mtime_back, replace])
def test_a_source_that_changed_between_runs(site, change):
    path = write_contiguous(site.folder / "a.h5")
    site.replicate((path, "data", SERIES_LAYOUT))
    before = site.run(read_series(path))
    change(path)
    after = site.compare(read_series(path))
    assert (before.redirected, after.redirected) == (3, 0)
    assert after.stdout != before.stdout
    assert site.listed("replicas")[0]["stale"]
    assert "Dropped" in site.sds("optimize").stdout


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("np.memmap('a.h5', 'f4', 'r+', offset)[:] = 2", 2.0),
        ("os.replace('b.h5', 'a.h5')", 1.0),
        ("os.unlink('a.h5')", 1.0),
    ],
)
def test_a_source_that_changes_while_the_reader_has_it_open(site, change, expected):
    site.replicate((write_contiguous(site.folder / "a.h5"), "data", SERIES_LAYOUT))
    write_contiguous(site.folder / "b.h5", 5)
    code = f"""
        data = h5py.File("a.h5")["data"]
        offset = data.id.get_offset()
        print(*[data[0, 0, 0] for _ in range(3)])  # the tile is in the cache now
        {change}
        print(data[0, 0, 0])
    """
    done = site.run(python(code))
    assert done.stdout == f"1.0 1.0 1.0\n{expected}\n"
    assert done.report == {"reads": 4, "redirected": 3, "fallbacks": {"source_changed": 1}}


def test_a_source_that_changes_under_a_job_gets_no_replica(site):
    path = write_maps(site.folder / "a.h5", shape=(300, 100, 100))
    command = [
        SDS,
        "reorganize",
        path,
        "--dataset",
        "data",
        "--order",
        "1,2,0",
        "--memory",
        "400K",
        "--ranks",
        "1",
    ]
    with subprocess.Popen(command, env=site.environment, stderr=subprocess.PIPE, text=True) as job:
        wait_for(lambda: list(site.home.jobs.glob("*/progress")))
        with h5py.File(path, "r+") as file:  # with locking: the job must not keep a writer out
            file["data"][0] = -1
        assert "changed while it was being read" in job.communicate()[1]
    assert job.returncode == 1
    assert site.listed("replicas") == []


@pytest.mark.parametrize("goes_on", [False, True])
def test_only_timestamps_that_go_on_moving_fail_a_build(site, goes_on):
    """Those of a fresh file on a network file system may move once, when its server's arrive."""
    path = write_maps(site.folder / "a.h5")
    site.environment["SDS_TEST_SETTLE_SECONDS"] = "1.5"
    site.sds("server", "start")
    path.touch()
    command = [SDS, "reorganize", path, "--dataset", "data"]
    with subprocess.Popen(command, env=site.environment, stderr=subprocess.PIPE, text=True) as job:
        until = time.monotonic() + 1
        while job.poll() is None and (goes_on or time.monotonic() < until):
            path.touch()
            time.sleep(0.02)
        assert ("changed while it was being read" in job.communicate()[1]) == goes_on
    assert len(site.listed("replicas")) == (not goes_on)


def test_a_job_waits_for_a_fresh_source_and_leaves_it_untouched(site):
    path = write_maps(site.folder / "a.h5")
    content, status = path.read_bytes(), path.stat()
    del site.environment["SDS_TEST_SETTLE_SECONDS"]
    site.sds("reorganize", path, "--dataset", "data")
    assert site.listed("jobs")[0]["started"] >= status.st_ctime + 2
    assert site.run(read_series(path)).redirected == 3
    site.sds("drop", site.listed("replicas")[0]["id"])
    assert (path.read_bytes(), path.stat().st_ctime_ns) == (content, status.st_ctime_ns)
