"""Another build of xarray or dask is left alone until a proof has shown that SDS agrees with it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import xarray as xr

from sds.client.archives.libraries import builds
from sds.client.archives.verdicts import SHIPPED
from support.archives import write_days
from support.site import SDS, processes_using, python, wait_for

PROOF = [sys.executable, "-m", "sds.client.archives.proof"]
PROGRAM = """
    import dask, hashlib, xarray as xr
    if sys.argv[1:]:
        xr.__version__ = dask.__version__ = sys.argv[1]
    for each in xr.open_mfdataset("days/*.nc"), xr.open_dataset("days/*.nc", engine="sds"):
        print(each.attrs, hashlib.sha256(each.t[:, 3, 5].values).hexdigest())
"""


def with_changed_xarray(site, module, addition):
    """Its version number stays."""
    copy = site.folder / "changed" / "xarray"
    shutil.copytree(Path(xr.__file__).parent, copy, ignore=shutil.ignore_patterns("tests"))
    with (copy / module).open("a") as file:
        file.write(addition)
    site.environment["PYTHONPATH"] = str(copy.parent)


def wait_for_verdict(site):
    wait_for(lambda: list(site.home.archives.glob("*.verdict*")) and not processes_using(site.home), 600)


def test_the_shipped_verdict_is_for_the_pinned_pair_and_true(site):
    assert builds() == SHIPPED, "after `make pin`, put these builds into verdicts.py"
    ways = "backend", "open_mfdataset", "slices", "calculations", "order", "preprocess", "h5netcdf", "groups"
    assert site.plain(PROOF).stdout.splitlines() == [f"{way}: proven" for way in ways]


def test_a_new_version_is_proven_once_by_one_of_many_processes(site):
    write_days(site.folder / "days", 2, steps=10)
    command = python(PROGRAM, "2099.1.0")
    # The proof must get the processor even while other tests run.
    (site.folder / "nice").write_text('#!/bin/sh\necho >>started; shift 2; exec "$@"')
    (site.folder / "nice").chmod(0o755)
    site.environment["PATH"] = f"{site.folder}:{os.environ['PATH']}"
    options = {"cwd": site.folder, "env": site.environment | {"SDS_LOG": "log"}, "stdout": subprocess.PIPE}
    firsts = [
        subprocess.Popen([SDS, "run", "--quiet", "--", *command], text=True, **options) for _ in range(2)
    ]
    (expected,) = {each.communicate()[0] for each in firsts}
    assert "open_mfdataset=unproven_version" in (site.folder / "log").read_text()
    wait_for_verdict(site)
    done = site.run(command, "original")
    assert (done.stdout, done.report["open_mfdataset"]) == (expected, {"served": 1})
    assert (site.folder / "started").read_text() == "\n"


def test_changed_insides_fail_the_proof_and_leave_plain_xarray(site):
    write_days(site.folder / "days", 2, steps=10)
    addition = """
_open = NetCDF4BackendEntrypoint.open_dataset
NetCDF4BackendEntrypoint.open_dataset = lambda *given, **more: _open(*given, **more).assign_attrs(new=1)
NetCDF4BackendEntrypoint.open_dataset_parameters = tuple(_open.__code__.co_varnames[1:9])
"""
    with_changed_xarray(site, "backends/netCDF4_.py", addition)
    verdicts = site.plain(PROOF).stdout.splitlines()
    assert [line.split()[1] for line in verdicts] == ["left", "left", "proven", "proven", *["left"] * 4]
    done = site.run(python(PROGRAM))
    assert done.report["open_mfdataset"] == {"unproven_version": 1}
    assert done.stdout.count("{'new': 1}") == 2
    assert not list(site.home.archives.glob("*.claim*"))


def test_no_proof_is_started_whose_verdict_could_not_be_kept(site):
    write_days(site.folder / "days", 2)
    shutil.rmtree(site.home.root)
    site.home.root.touch()
    site.plain(python(PROGRAM, "2099.1.0"))
    assert not processes_using(site.home)
