"""A home that a released commit made opens whole. A release adds its line to released-commits.txt.

Identities hold inodes and ctimes, so the home is made now, by the code that `make test` built of that commit.
"""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from sds.core.lease import Holder
from sds.server.daemon.lease import AlreadyServedError, Lease
from support.data import read_series, write_maps
from support.model import CALIBRATION
from support.site import Site, python
from support.tables import awkward_columns, write_tables

ROOT = Path(__file__).parents[1]
COMMITS = (ROOT / "tests" / "released-commits.txt").read_text().split()
STEPS = [f"step_{number}.h5" for number in range(3)]
BY_HAND = [
    ["tiled.h5", "--dataset", "data", "--order", "1,2,0", "--tile", "40,4,4"],
    ["hilbert.h5", "--dataset", "data", "--tile", "8,8,8", "--tile-order", "hilbert", "--ranks", "2"],
    ["compressed.h5", "--dataset", "data", "--codec", "ratio"],
    ["split.h5", "--dataset", "records", "--split-fields"],
    ["sorted.h5", "--dataset", "records", "--dataset", "group", "--sort-by", "e"],
    [*STEPS, "--dataset", "data"],
]
CALIBRATE = """
    from sds.core.home import Home
    from sds.proto.model_pb2 import Calibration, Feature
    from sds.server import catalog

    assert catalog.__file__.startswith(os.environ["PYTHONPATH"])
    calibration = Calibration.FromString(bytes.fromhex(sys.argv[1]))
    del calibration.models[0].coefficients[len(Feature.keys()) :]
    (home := Home.from_environment()).create()
    opened = catalog.Catalog(home.catalog)
    opened.calibration.put(catalog.ONLY, calibration)
    opened.close()
"""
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


def installed(commit):
    folder = ROOT / "build" / "released" / commit
    if folder.is_dir():
        return folder
    known = subprocess.run(["git", "cat-file", "-e", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True)
    reason = (
        f"this checkout lacks the commit {commit}" if known.returncode else f"`make test` builds {folder}"
    )
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def make_home(old):
    """Returns the listings, as they were before the last traces came into the spool."""
    for name in "tiled", "hilbert", "compressed", "hinted", "partial", "spooled":
        write_maps(old.folder / f"{name}.h5")
    for number, name in enumerate(STEPS):
        write_maps(old.folder / name, (4, 60, 90), offset=number / 4)
    for name in "split.h5", "sorted.h5":
        write_tables(old.folder / name, awkward_columns())
    old.plain(python(CALIBRATE, CALIBRATION.SerializeToString().hex()))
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


def assert_served(site):
    assert site.compare(python(READ_EACH)).report == {"reads": 11, "redirected": 11, "fallbacks": {}}
    columns, done = awkward_columns(), site.run(python(QUERY))
    assert done.stdout.splitlines() == [str(columns["id"][columns["e"] > 5].tolist())] * 2
    assert done.report == {"reads": 2, "redirected": 2, "fallbacks": {}}


def assert_whole(now, then):
    """A later release may list more of each."""
    assert [{key: new[key] for key in old} for new, old in zip(now, then, strict=True)] == then


def two_releases(folder, commit):
    old, new = Site(folder), Site(folder, calibrated=False)
    old.environment["PYTHONPATH"] = str(installed(commit))
    return old, new


@pytest.mark.parametrize("commit", COMMITS)
@pytest.mark.parametrize("order", [1, -1])
def test_the_server_of_one_release_stays_for_a_command_of_the_other(tmp_path, commit, order):
    code = """
        from sds.client.connection import connect
        from sds.proto.service_pb2 import StatusRequest
        with connect() as server:
            for _ in range(2):
                print(server.GetStatus(StatusRequest()).pid, flush=True)
                sys.stdin.readline()
    """
    pipes, commands = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}, []
    for site in two_releases(tmp_path, commit)[::order]:
        commands.append(subprocess.Popen(python(code), env=site.environment, **pipes))
        pid = commands[-1].stdout.readline()
    assert [command.communicate()[0] for command in commands] == [pid, pid]


def test_a_lapsed_lease_does_not_outrank_a_server_of_the_first_release(tmp_path, monkeypatch):
    old, new = two_releases(tmp_path, COMMITS[0])
    new.home.lease.mkdir()
    (new.home.lease / replace(Holder.this_process(new.home, False), kernel="dead", renewed_ns=0).name).touch()
    monkeypatch.setattr("sds.core.lease.WATCHED_SECONDS", 0.2)
    old.sds("server", "start")
    try:
        with pytest.raises(AlreadyServedError):
            Lease(new.home, False, 0)
    finally:
        old.sds("server", "stop")


@pytest.mark.parametrize("commit", COMMITS)
def test_a_home_of_a_released_commit_opens_whole(tmp_path, commit):
    old, site = Site(tmp_path, calibrated=False), Site(tmp_path, calibrated=False)
    old.environment["PYTHONPATH"] = str(installed(commit))
    then = make_home(old)
    replicas = {(Path(each["sources"][0]).stem, each["dataset"]): each for each in then["replicas"]}
    assert len(replicas) == 9
    assert replicas["partial", "/data"]["bytes"] < replicas["tiled", "/data"]["bytes"] / 10
    assert len(replicas["step_0", "/data"]["sources"]) == 3

    spooled = set(site.home.spool.iterdir())
    assert_served(site)  # no server of today has run yet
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
