"""A home that a released commit made opens whole. A release adds its line to released-commits.txt."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

from sds.core.home.lease import GONE, SERVING, holder_of
from support.data import read_series, write_maps
from support.releases import COMMITS, then_and_now
from support.site import python, wait_for
from support.tables import awkward_columns, write_tables

LATER_COMMITS = COMMITS[1:]  # they have the lease, chunk hashes and archive records
STEPS = [f"step_{number}.h5" for number in range(3)]
BY_HAND = [
    ["tiled.h5", "--dataset", "data", "--order", "1,2,0", "--tile", "40,4,4"],
    ["hilbert.h5", "--dataset", "data", "--tile", "8,8,8", "--tile-order", "hilbert", "--ranks", "2"],
    ["compressed.h5", "--dataset", "data", "--codec", "ratio"],
    ["split.h5", "--dataset", "records", "--split-fields"],
    ["sorted.h5", "--dataset", "records", "--dataset", "group", "--sort-by", "e"],
    [*STEPS, "--dataset", "data"],
]
READ_HOT_REGION = """
    data, rng = h5py.File("partial.h5")["data"], np.random.default_rng(0)
    print([data[:, rng.integers(10, 20), rng.integers(30, 40)].sum() for _ in range(100)])
"""
READ_EACH = """
    for name in "tiled", "hilbert", "compressed", "hinted", "partial", "step_0", "step_1", "step_2":
        print(h5py.File(f"{name}.h5")["data"][:, 12:18, 32:38].tobytes().hex())
    print(h5py.File("split.h5")["records"]["x"].tobytes().hex())
    print(h5py.File("sorted.h5")["records"].fields("id")[[1, 77, 500, 5999]].tolist())
    print(h5py.File("sorted.h5")["group/id"][[1, 77, 500, 5999]].tolist())
"""
QUERY = """
    from sds.client import query

    for name in "records", "group":
        print(query("sorted.h5", name, "e > 5", ["id"])["id"].tolist())
"""
OPEN_ARCHIVE = """
    import xarray as xr

    for way in sys.argv[1:]:
        archive = xr.open_mfdataset("day_*.nc", decode_timedelta=way == "decoded")
        print(archive.lag.values.tolist(), archive.t.values.tolist())
"""


def make_home(old):
    """Returns the listings, as they were before the last traces came into the spool."""
    for name in "tiled", "hilbert", "compressed", "hinted", "partial", "spooled":
        write_maps(old.folder / f"{name}.h5")
    for number, name in enumerate(STEPS):
        write_maps(old.folder / name, (4, 60, 90), offset=number / 4)
    for name in "split.h5", "sorted.h5":
        write_tables(old.folder / name, awkward_columns())
    old.configure('budget = "123M"\nhalf_life_days = 90\n')
    old.run(python(READ_HOT_REGION), route="auto")
    old.sds("hint", "hinted.h5", "--dataset", "data", "--shape", ":,1,1")
    old.sds("optimize")
    for arguments in BY_HAND:
        old.sds("reorganize", *arguments)
    listings = {name: old.listed(name) for name in ("replicas", "jobs", "patterns", "status")}
    old.run(read_series("spooled.h5"))
    assert list(old.home.spool.glob("*.trace"))
    return listings


def assert_served(site, is_current=True):
    """Merged replicas, and queries of groups, wait for a home of the first release to be migrated."""
    report = site.compare(python(READ_EACH)).report
    assert (report["reads"], report["redirected"]) == (11, 11 if is_current else 8)
    columns, done = awkward_columns(), site.run(python(QUERY))
    assert done.stdout.splitlines() == [str(columns["id"][columns["e"] > 5].tolist())] * 2
    assert done.redirected == (2 if is_current else 1)
    assert not is_current or done.report == {"reads": 2, "redirected": 2, "fallbacks": {}}


def assert_whole(now, then):
    """A later release may list more of each."""
    assert [{key: new[key] for key in old} for new, old in zip(now, then, strict=True)] == then


@pytest.mark.parametrize("commit", COMMITS)
@pytest.mark.parametrize("order", [1, -1])
def test_the_server_of_one_release_stays_for_a_command_of_the_other(tmp_path, commit, order):
    code = """
        try:
            from sds.client.control.connection import connect
        except ImportError:  # where the releases have it
            from sds.client.connection import connect
        from sds.proto.service_pb2 import StatusRequest
        with connect() as server:
            for _ in range(2):
                print(server.GetStatus(StatusRequest()).pid, flush=True)
                sys.stdin.readline()
    """
    pipes, commands = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}, []
    for site in then_and_now(tmp_path, commit)[::order]:
        commands.append(subprocess.Popen(python(code), env=site.environment, **pipes))
        pid = commands[-1].stdout.readline()
    assert [command.communicate()[0] for command in commands] == [pid, pid]


@pytest.mark.parametrize("commit", LATER_COMMITS)
def test_the_lease_of_a_released_server_is_respected_until_that_has_died(tmp_path, commit):
    old, new = then_and_now(tmp_path, commit)
    old.sds("server", "start")
    pid = old.listed("status")["pid"]
    try:
        holder = wait_for(lambda: holder_of(new.home))
        assert (holder.pid, holder.state, holder.has_ended()) == (pid, SERVING, False)
        assert "already" in new.sds("server", "start").stdout
    finally:
        os.kill(pid, signal.SIGKILL)
    wait_for(holder.has_ended)
    assert not new.listed("status")["running"]
    last = holder_of(new.home)
    assert last.pid != pid and last.state == GONE


@pytest.mark.parametrize("commit", LATER_COMMITS)
def test_released_hashes_tell_which_chunks_have_changed(tmp_path, commit):
    old, new = then_and_now(tmp_path, commit)
    with h5py.File(path := tmp_path / "maps.h5", "w") as file:
        file.create_dataset("data", data=np.random.default_rng(0).random((40, 60, 90)), chunks=(1, 60, 90))
    old.sds("reorganize", path, "--dataset", "data", "--order", "1,2,0")
    (built,) = old.listed("replicas")
    with h5py.File(path, "r+") as file:
        file["data"][3] = -1
    assert new.compare(read_series(path)).redirected == 3
    assert "1 of 1 replicas are sound" in new.sds("verify").stdout
    assert [each["id"] for each in new.listed("replicas")] == [built["id"]]
    assert new.compare(read_series(path)).redirected == 3


@pytest.mark.parametrize("commit", LATER_COMMITS)
def test_a_released_replica_of_a_file_in_memory_is_kept_and_not_used(tmp_path, commit):
    old, new = then_and_now(tmp_path, commit)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        old.sds("reorganize", path := write_maps(Path(folder, "a.h5")), "--dataset", "data")
        assert new.compare(read_series(path)).fallbacks == {"file_in_memory": 3}
        assert "file system in memory" in " ".join(new.sds("verify").stdout.split())
        assert len(new.listed("replicas")) == 1


@pytest.mark.parametrize("commit", LATER_COMMITS)
def test_released_archive_records_give_no_wrong_value(tmp_path, commit):
    """6481802 scaled a coordinate of durations in place, and then stored it."""
    old, new = then_and_now(tmp_path, commit)
    for day in range(2):
        coordinates = {"day": [day], "lag": np.array([500, 1500], "m8[ms]")}
        t = xr.DataArray([[day, day + 0.5]], coordinates, name="t")
        t.to_netcdf(tmp_path / f"day_{day}.nc", encoding={"lag": {"dtype": "f8", "units": "seconds"}})
    wait_for(lambda: old.run(python(OPEN_ARCHIVE, "decoded")) and list(old.home.archives.iterdir()))
    released = set(old.home.archives.iterdir())
    assert new.compare(python(OPEN_ARCHIVE, "as stored", "decoded")).report["open_mfdataset"] == {"served": 2}
    assert (records := set(new.home.archives.iterdir())) and not records & released


@pytest.mark.parametrize("commit", COMMITS)
def test_a_home_of_a_released_commit_opens_whole(tmp_path, commit):
    old, site = then_and_now(tmp_path, commit)
    then = make_home(old)
    replicas = {(Path(each["sources"][0]).stem, each["dataset"]): each for each in then["replicas"]}
    assert len(replicas) == 9
    assert replicas["partial", "/data"]["bytes"] < replicas["tiled", "/data"]["bytes"] / 10
    assert len(replicas["step_0", "/data"]["sources"]) == 3

    spooled = set(site.home.spool.iterdir())
    assert_served(site, is_current=commit in LATER_COMMITS)  # no server of today has run yet
    for trace in set(site.home.spool.iterdir()) - spooled:  # these reads are to have no say in the plan
        trace.unlink()

    assert_whole(site.listed("replicas"), then["replicas"])
    assert_whole(site.listed("jobs"), then["jobs"])
    assert site.listed("status")["budget_bytes"] == then["status"]["budget_bytes"] == 123 << 20
    patterns = site.listed("patterns")
    (taken_in,) = [each for each in patterns if each["sources"][0].endswith("spooled.h5")]
    assert (taken_in["lengths"], taken_in["reads"]) == ([40, 1, 1], 3)
    patterns.remove(taken_in)
    assert [each["declared"] for each in patterns] == [False, True]
    for each in then["patterns"]:
        each["seconds"] = pytest.approx(each["seconds"], rel=0.01)  # they fade
    assert_whole(patterns, then["patterns"])
    assert "9 of 9 replicas are sound" in site.sds("verify").stdout
    assert "Dropped" not in site.sds("optimize").stdout
    assert_whole(site.listed("replicas")[:9], then["replicas"])
    assert_served(site)
    assert site.compare(read_series("spooled.h5"), route="auto").redirected == 3
