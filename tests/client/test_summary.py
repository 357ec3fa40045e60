"""The line with which `sds run` ends."""

import os
import pty
import re
import subprocess

import h5py
import netCDF4
import numpy as np
import pytest

from sds.client.cli.doctor import run_findings
from sds.client.running.counts import Counts
from sds.client.running.summary import summary as summary_of
from sds.core import native
from sds.core.text.causes import OPEN_CAUSES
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
    assert re.match(r"sds: 3 reads took (\d+%|under 1%) of [\d.]+ m?s\. SDS served ", line)
    assert on_a_terminal(served, "run", "--quiet", "--", *read_series(maps)) == []
    assert served.sds("run", "--", *read_series(maps)).stderr == ""
    assert "no read of HDF5 or netCDF was seen" in on_a_terminal(served, "run", "--", "false", status=1)[0]
    assert len(on_a_terminal(served, "run", "--", "no-such-program", status=127)) == 1
    assert len(on_a_terminal(served, "run", "--", SDS, "run", "--", *read_series(maps))) == 1


@pytest.fixture
def folder(site, monkeypatch):
    """For counts, of which this process makes the line. So a test says how long the run took."""
    monkeypatch.setenv("SDS_HOME", str(site.home.root))
    (site.folder / "counts").mkdir()
    return site.folder / "counts"


def line_after(folder, seconds, has_failed=False):
    return summary_of(Counts(folder), seconds, has_failed)


def write_trace(folder, process=1, lifetime=1, dataset=None, **pattern):
    """Of ten reads."""
    dataset = dataset or {"source": {"path": b"/a.h5"}, "shape": [9], "element_bytes": 1}
    redirected = pattern.get("redirected", 0)
    trace = Trace(
        activities=[{"dataset": dataset, "patterns": [pattern | {"reads": 10}]}],
        outcomes=[redirected, 10 - redirected],
        accelerated=pattern.get("accelerated", 0),
        read_seconds=pattern["seconds"],
        served_seconds=pattern.get("redirected_seconds", 0) + pattern.get("accelerated_seconds", 0),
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
        "10 reads took 25% of 4 s. SDS served 5 of them (2 from replicas) in 250 ms. Next: `sds optimize`."
    )


def test_the_share_is_of_all_processes(folder):
    for process in range(4):
        write_trace(folder, process, lifetime=2, seconds=1, redirected=10, redirected_seconds=1)
    assert line_after(folder, 2) == (
        "40 reads took 50% of 2 s. SDS served 40 of them (40 from replicas) in 4 s across 4 processes."
    )


def test_time_elsewhere_and_a_failure_are_named(site, folder):
    write_trace(folder, seconds=0.5)
    assert line_after(folder, 100) == (
        "10 reads took under 1% of 100 s. SDS served none of them. "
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


def test_reads_that_sds_serves_but_no_replica_can(site, maps, folder):
    code = "import io; h5py.File(io.BytesIO(open(sys.argv[1], 'rb').read()))['data'][:, 1, 2]"
    site.plain(python(code, maps), **site.preloaded(), SDS_REPORT_FOLDER=str(folder))
    assert doctors_notes(folder, 100)[0].startswith("no replica can serve 1 read, because the file")
    traces = Counts(folder).traces
    assert traces.accelerated == 1 and traces.served_seconds == traces.read_seconds


def test_netcdf_3_counts_like_hdf5(site):
    with netCDF4.Dataset(site.folder / "old.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 9)
        file.createVariable("data", "f4", ("x",))[:] = np.arange(9)
    line = summary(site, python("import netCDF4; netCDF4.Dataset('old.nc')['data'][:]"))
    assert line.startswith("sds: 1 read took")


def doctors_notes(folder, seconds):
    return [each.text for each in run_findings(Counts(folder), seconds) if each.is_note]


def test_it_says_why_an_archive_was_left_to_xarray(site, folder):
    first, *_ = write_days(site.folder / "days", 3)
    code = "import xarray as xr\nxr.open_mfdataset('days/*.nc', attrs_file=sys.argv[1])"
    site.plain(python(code, first), **site.preloaded(), SDS_REPORT_FOLDER=str(folder))
    for text in line_after(folder, 100), " ".join(doctors_notes(folder, 100)):
        assert "SDS left 1 call of open_mfdataset to xarray, because" in text and "its attrs_file=;" in text
        assert "cannot help" not in text


@pytest.mark.parametrize("outcome", [*OPEN_CAUSES, "internal_error"])
def test_the_reason_is_said_with_no_reads_too(folder, outcome):
    (folder / "host-1.xarray").write_text(f"{outcome}\n")
    assert OPEN_CAUSES.get(outcome, ["a bug"])[0] in line_after(folder, 1)


def test_opens_of_groups_are_named(folder):
    (folder / "host-1.groups").write_text("served\nserved\nargument_engine\n")
    assert "SDS served 2 opens of groups. SDS left 1 open of groups to xarray" in line_after(folder, 1)


def test_dasks_tasks_are_named_only_where_they_take_the_time(folder):
    write_trace(folder, seconds=1)
    (folder / "host-1.dask").write_text("load 2 4096\nbackend 1 9\nload 1 2048\nback")
    words = "dask's many small tasks took 3 s of processor time; call .load() on the selection (4 KiB)"
    assert words in line_after(folder, 5)
    outside, tasks = doctors_notes(folder, 5)
    assert outside == "80% of its time is outside the reads" and words in tasks
    assert "dask" not in line_after(folder, 100)
    write_trace(folder, seconds=4)
    assert line_after(folder, 5).endswith("Next: `sds optimize`.") and not doctors_notes(folder, 5)


@pytest.mark.parametrize(
    ("datasets", "words"), [(1, "read what you need at once"), (300, "a few large datasets")]
)
def test_tiny_reads(folder, datasets, words):
    def write(seconds):
        described = {"source": {"path": b"/a.h5"}, "shape": [9], "element_bytes": 1}
        pattern = {"reads": 4000 if datasets == 1 else 1, "seconds": seconds / datasets}
        activities = [{"dataset": described | {"address": n}, "patterns": [pattern]} for n in range(datasets)]
        trace = Trace(activities=activities, outcomes=[0, 4000], read_seconds=seconds)
        (folder / "0-1.trace").write_bytes(native.seal(native.Format.TRACE, trace.SerializeToString()))

    write(seconds=0.15)
    outside, cause = doctors_notes(folder, 1)
    assert outside == "85% of its time is outside the reads"
    assert words in cause and words in line_after(folder, 1)
    (outside,) = doctors_notes(folder, 100)
    assert outside.startswith("over 99% of its time is outside the reads, where SDS cannot help")
    write(seconds=0.8)
    assert not doctors_notes(folder, 1)
