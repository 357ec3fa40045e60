"""Where SDS cannot help, commands name the cause. Where it can, they lead with what matters."""

import h5py
import numpy as np
import pandas as pd
import pytest

from sds.client.archives.errors import LeftToXarrayError
from sds.core import native
from sds.core.text.causes import CAUSES, OPEN_CAUSES
from sds.proto.trace_pb2 import Fallback, Trace
from support.archives import write_days
from support.data import read_series, write_maps
from support.originals import settle
from support.site import python


def assert_named(site, *words, commands=("optimize", "explain", "doctor")):
    for command in commands:
        text = site.sds(command, status=None).stdout
        assert all(word in text for word in words) and "No reads have been traced" not in text, text


def test_every_reason_that_a_user_can_act_on_has_words():
    ordinary = {"SERVED", "NO_REPLICA", "ORIGINAL_IS_CHEAPER", "ROUTING_OFF", "OUTSIDE_REGION"}
    said_otherwise = {"EMPTY_DATASET", "INVALID_CALL", "UNTRUSTED_HOME"}
    assert set(Fallback.keys()) ^ set(map(str.upper, CAUSES)) == ordinary | said_otherwise
    assert {each.outcome for each in LeftToXarrayError.__subclasses__()} <= set(OPEN_CAUSES)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("h5py.File('v.h5')['data'][:, 1, 2]", ["v.h5:/data", "virtual dataset", "files behind it"]),
        (
            "d = h5py.File('maps.h5', 'r+')['data']; d[0, 0, 0] = 1; d[:, 1, 2]",
            ["maps.h5:/data", "open for writing", "read-only"],
        ),
        ("h5py.File('maps.h5', swmr=True)['data'][:, 1, 2]", ["maps.h5", "SWMR"]),
        ("h5py.File('v.h5', driver='core')['plain'][:]", ["v.h5", "by its path"]),
    ],
    ids=["virtual", "written", "swmr", "driver"],
)
def test_refused_reads(site, code, words):
    write_maps(site.folder / "maps.h5", libver="latest")
    layout = h5py.VirtualLayout((40, 60, 90), "f8")
    layout[...] = h5py.VirtualSource("maps.h5", "data", (40, 60, 90))
    with h5py.File(site.folder / "v.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
        file["plain"] = np.arange(9)
    site.run(python(code), route="auto")
    assert_named(site, "SDS left 1 read", *words)
    (site.folder / "elsewhere").mkdir()
    assert "SDS left" not in site.sds("explain", "elsewhere").stdout


def test_a_virtual_dataset_that_is_left_to_hdf5_is_promised_no_replica(site):
    shape = 200, 100, 100
    with h5py.File(site.folder / "maps.h5", "w") as file:
        values = np.random.default_rng(0).random(shape, "f4")
        file.create_dataset("data", data=values, chunks=(1, *shape[1:]), compression=1)
    layout = h5py.VirtualLayout(shape, "f8")
    layout[...] = h5py.VirtualSource("maps.h5", "data", shape)
    with h5py.File(site.folder / "v.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    command = python("d = h5py.File('v.h5')['data']; [d[:, at, at] for at in range(12)]")
    assert "virtual dataset" in site.sds("doctor", "--", *command, status=1).stdout
    for name in ("optimize", "explain"):
        text = site.sds(name).stdout
        assert "virtual dataset" in text and "build:" not in text


def test_a_mended_cause_is_named_no_more(site):
    path = write_maps(site.folder / "maps.h5", libver="latest")
    for _ in range(4):  # their traces are listed in any order
        site.run(python("h5py.File('maps.h5', swmr=True)['data'][:, 1, 2]"))
    site.run(read_series(path))
    assert "SWMR" not in site.sds("explain").stdout


def test_refusals_of_many_files_take_one_line(site):
    for number in range(150):
        with h5py.File(site.folder / f"{number}.h5", "w") as file:
            file["names"] = ["a", "b"]
    site.run(python("[h5py.File(f'{n}.h5')['names'][...] for n in range(150)]"))
    (line, _) = site.sds("optimize").stdout.splitlines()
    assert "SDS left 150 reads" in line and "more files" in line


def test_an_untrusted_home(site, maps):
    site.home.root.chmod(0o777)
    site.run(read_series(maps))
    assert_named(site, "can write", "chmod", commands=("optimize", "explain", "doctor", "patterns"))


def test_a_file_that_has_grown_or_gone(site):
    with h5py.File(site.folder / "maps.h5", "w") as file:
        values = np.random.default_rng(0).random((40, 60, 90))
        file.create_dataset("data", data=values, maxshape=(None, 60, 90), chunks=(1, 60, 90), compression=1)
    site.run(read_series("maps.h5"))
    with h5py.File(site.folder / "maps.h5", "r+") as file:
        file["data"].resize(41, 0)
    assert "shape 41,60,90" in site.sds("explain").stdout
    assert "build" in site.sds("optimize", "--dry-run").stdout
    (site.folder / "maps.h5").unlink()
    assert_named(site, "no longer there", "maps.h5", commands=("explain", "optimize"))


def test_a_source_outside_the_roots(site, maps):
    site.run(read_series(maps))
    site.configure('roots = ["/nowhere"]')
    assert_named(site, "`roots`")


def test_libraries_that_read_everything(site):
    frame = pd.DataFrame(np.random.default_rng(0).random((50_000, 4)), columns=list("abcd"))
    frame.to_hdf(site.folder / "table.h5", key="frame", format="table")
    site.run(python("import pandas; pandas.read_hdf('table.h5', columns=['a'])"))
    assert_named(site, "pandas reads all of", "data_columns")
    site.sds("clear")
    site.run(python("import pandas; pandas.read_hdf('table.h5', start=5, stop=900)"))
    assert "pandas reads all" not in site.sds("explain").stdout
    with h5py.File(site.folder / "cells.h5ad", "w") as file:  # as anndata's format has it
        file["X/data"] = np.ones(1 << 20, "f4")
        file["X"].attrs["encoding-type"] = "csr_matrix"
    site.run(python("h5py.File('cells.h5ad')['X/data'][...]"))
    assert_named(site, "anndata reads all of", "CSC")


def test_time_outside_the_reads(site, maps):
    command = python("import time; h5py.File(sys.argv[1])['data'][:, 1, 2]; time.sleep(3)", maps)
    assert "outside the reads" in site.sds("doctor", "--", *command).stdout
    site.configure("least_gain_percent = 10")
    assert_named(site, "spend their time elsewhere", "profiler", commands=("optimize", "explain"))


def test_the_gain_counts_the_program_from_its_start(site, maps):
    command = read_series(maps)
    command[2] = "import time; time.sleep(0.5)\n" + command[2]
    site.run(command)
    (file,) = site.home.spool.iterdir()
    stored, offset, traces = file.read_bytes(), 0, []
    while found := native.unseal(native.Format.TRACE, stored, offset):
        traces.append(Trace.FromString(found[0]))
        offset = found[1]
    (first,) = (trace for trace in traces if trace.startup_seconds >= 0.5)  # no load can shorten a sleep
    first.startup_seconds = 10 * 3600
    file.write_bytes(b"".join(native.seal(native.Format.TRACE, each.SerializeToString()) for each in traces))
    assert "would save less than 0.02% of 10 h" in site.sds("optimize", "--dry-run").stdout


def test_an_archive_takes_few_lines(site):
    write_days(site.folder / "days", 30, grid=(200, 300))
    code = """
        import netCDF4
        for day in range(30):
            with netCDF4.Dataset(f"days/day_{day:03}.nc") as file:
                file["lat"][:], file["lon"][:], file["time"][:], file["t"][:, 3, 4]
    """
    site.run(python(code), route="never")
    settle()
    site.sds("status")
    with site.catalog() as catalog:  # fixed times, as one stall in a tiny read would earn it a line
        for key, usage in list(catalog.usages.items()):
            for pattern in usage.patterns:
                pattern.seconds = pattern.reads * (3e-3 if usage.dataset.name == b"/t" else 1e-5)
            catalog.usages.put(key, usage)
    site.be_lenient()
    lines = site.sds("patterns").stdout.splitlines()
    assert "day_*.nc:/t: build: the traced reads" in lines[lines.index("") + 1]
    assert len(lines) <= 6 and "days/day_*.nc:/t (30 files)" in lines[1]
    table = site.sds("patterns", "--all").stdout.partition("\n\n")[0]
    assert len(table.splitlines()) == 1 + len(site.listed("patterns")) == 121
    for command in (["optimize", "--dry-run"], ["explain"]):
        short, full = site.sds(*command).stdout, site.sds(*command, "--all").stdout
        assert ":/t" in short.splitlines()[0] and ":/lat" not in short and "--all says why" in short
        assert ":/lat" in full and "day_*.nc:/t" in short and "build: the traced reads" in short
