"""The line with which `sds run` ends."""

import os
import pty
import re
import subprocess

import h5py
import netCDF4
import numpy as np
import pytest

from sds.client.running.counts import Counts
from sds.client.running.summary import summary as summary_of
from sds.core import native
from sds.proto.trace_pb2 import Trace
from support.archives import write_days
from support.data import read_series
from support.site import SDS, python


def on_a_terminal(site, *arguments, status=0):
    """What it prints to standard error."""
    ours, theirs = pty.openpty()
    done = subprocess.run(
        [SDS, *arguments], env=site.environment, cwd=site.folder, stdout=subprocess.DEVNULL, stderr=theirs
    )
    os.write(theirs, b"END")
    printed = b""
    while not printed.endswith(b"END"):
        printed += os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    assert done.returncode == status
    return printed.removesuffix(b"END").decode().splitlines()


def summary(site, command, **options):
    (line,) = site.sds("run", "--summary", "--", *command, **options).stderr.splitlines()
    return line


def test_only_a_terminal_gets_it(served, maps):
    (line,) = on_a_terminal(served, "run", "--", *read_series(maps))
    assert re.match(r"sds: 3 HDF5 reads took (\d+%|under 1%) of [\d.]+ m?s\. SDS served ", line)
    assert on_a_terminal(served, "run", "--quiet", "--", *read_series(maps)) == []
    assert served.sds("run", "--", *read_series(maps)).stderr == ""
    assert "no HDF5 read was seen" in on_a_terminal(served, "run", "--", "false", status=1)[0]
    assert len(on_a_terminal(served, "run", "--", "no-such-program", status=127)) == 1
    assert len(on_a_terminal(served, "run", "--", SDS, "run", "--", *read_series(maps))) == 1


@pytest.fixture
def folder(site, monkeypatch):
    """For counts, of which this process makes the line. So a test says how long the run took."""
    monkeypatch.setenv("SDS_HOME", str(site.home.root))
    (site.folder / "counts").mkdir()
    return site.folder / "counts"


def line_after(folder, seconds, has_failed=False):
    return summary_of(Counts(folder), seconds, [], has_failed)


def write_trace(folder, process=1, lifetime=1, dataset=None, **pattern):
    """Of ten reads."""
    dataset = dataset or {"source": {"path": b"/a.h5"}, "shape": [9], "element_bytes": 1}
    redirected = pattern.get("redirected", 0)
    trace = Trace(
        activities=[{"dataset": dataset, "patterns": [pattern | {"reads": 10}]}],
        outcomes=[redirected, 10 - redirected],
        accelerated=pattern.get("accelerated", 0),
        read_seconds=pattern["seconds"],
        elapsed_seconds=lifetime,
    )
    (folder / f"0-{process}.trace").write_bytes(native.seal(native.Format.TRACE, trace.SerializeToString()))


def test_it_advises_optimize_until_that_has_seen_the_reads(site, maps, folder):
    site.run(read_series(maps))
    site.sds("optimize", "--dry-run")
    with site.catalog() as catalog:
        (usage,) = catalog.usages.rows()
    write_trace(folder, dataset=usage.dataset, key=usage.patterns[0].key, seconds=1)
    assert line_after(folder, 2).endswith("SDS served none of them. Next: `sds optimize`.")
    site.sds("optimize")
    assert "`sds explain` says why" in line_after(folder, 2)
    write_trace(folder, dataset=usage.dataset, key=usage.patterns[0].key + 1, seconds=1)
    assert "Next:" in line_after(folder, 2)


def test_reads_from_a_replica_need_no_next_step(served, maps):
    line = summary(served, read_series(maps), SDS_ROUTE="always")
    assert re.search(r"SDS served 3 of them \(3 from replicas\) in [\d.]+ [mu]?s\.$", line)


def test_it_has_only_measured_figures(folder):
    write_trace(
        folder, seconds=1, redirected=2, redirected_seconds=0.05, accelerated=3, accelerated_seconds=0.2
    )
    assert line_after(folder, 4) == (
        "10 HDF5 reads took 25% of 4 s. SDS served 5 of them (2 from replicas) in 250 ms. "
        "Next: `sds optimize`."
    )


def test_the_share_is_of_all_processes(folder):
    for process in range(4):
        write_trace(folder, process, lifetime=2, seconds=1, redirected=10, redirected_seconds=1)
    assert line_after(folder, 2) == (
        "40 HDF5 reads took 50% of 2 s. SDS served 40 of them (40 from replicas) in 4 s across 4 processes."
    )


def test_time_elsewhere_and_a_failure_are_named(site, folder):
    write_trace(folder, seconds=0.5)
    assert line_after(folder, 100) == (
        "10 HDF5 reads took under 1% of 100 s. SDS served none of them. "
        "The rest of the time goes elsewhere, where SDS cannot help."
    )
    assert "elsewhere" not in line_after(folder, 100, has_failed=True)
    assert "The command failed" in site.sds("run", "--summary", "--", "false", status=1).stderr


@pytest.mark.parametrize("tail", [b"SDS", b"not a trace, and longer than a seal"], ids=["torn", "garbage"])
def test_a_trace_counts_up_to_its_damage(folder, tail):
    write_trace(folder, seconds=1)
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes() * 2 + tail)
    assert Counts(folder).report()["fallbacks"] == {"no_replica": 20}


def test_a_served_archive_is_named(site):
    write_days(site.folder / "days", 3)
    line = summary(site, python("import xarray; xarray.open_mfdataset('days/*.nc')"))
    assert "1 call of open_mfdataset" in line


def test_it_names_what_is_in_the_way(site, maps):
    with h5py.File(site.folder / "words.h5", "w") as file:
        file["data"] = ["word"] * 1000
    line = summary(site, python("h5py.File('words.h5')['data'][...]"))
    assert "words.h5:/data" in line and "variable length" in line
    site.home.root.chmod(0o777)
    assert "chmod" in summary(site, read_series(maps))


@pytest.mark.parametrize("named", [True, False], ids=["an argument", "held open"])
def test_netcdf_3(site, named):
    with netCDF4.Dataset(site.folder / "old.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 9)
        file.createVariable("data", "f4", ("x",))[:] = np.arange(9)
    code = (
        f"import netCDF4, time; f = netCDF4.Dataset('old.nc'); f['data'][:]; time.sleep({0 if named else 1})"
    )
    command = python(code, *["old.nc"] * named)
    assert "old.nc is netCDF-3" in summary(site, command)
    assert "nccopy" in site.sds("doctor", "--", *command, status=1).stdout
    for words in (["optimize"], ["explain", "."], ["patterns"]):
        assert "old.nc is netCDF-3" in site.sds(*words).stdout


def test_netcdf_3_in_another_folder_beside_a_little_hdf5(site, maps):
    (site.folder / "data").mkdir()
    netCDF4.Dataset(site.folder / "data/old.nc", "w", format="NETCDF3_CLASSIC").close()
    code = "import netCDF4, time; f = netCDF4.Dataset('data/old.nc'); time.sleep(1)"
    command = python(f"{code}; h5py.File(sys.argv[1])['data'][0]", maps)
    assert "old.nc is netCDF-3" in summary(site, command)
    for words in (["optimize"], ["explain"], ["doctor", "--", *command]):
        text = site.sds(*words).stdout
        assert "old.nc is netCDF-3" in text and "outside the reads" not in text
