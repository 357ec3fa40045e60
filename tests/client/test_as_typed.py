"""Paths, sizes and tiles as people type them, and outputs that are streams."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest

from sds.client.cli.options import memory_bytes, scope, source_files
from sds.client.output.saving import saving
from sds.core.errors import SdsError
from support.site import SDS

NO_READS = {"reads": 0, "redirected": 0, "fallbacks": {}}


def shell(site, script):
    return site.plain(["sh", "-ec", f'sds() {{ {shlex.quote(str(SDS))} "$@"; }}; {script}'], timeout=60)


@pytest.mark.parametrize(
    ("report", "redirection"),
    [
        ("/dev/stderr", ">>"),
        ("/dev/stdout", ">"),
        ("/dev/fd/3", ">"),
        ("/proc/self/fd/2", ">>"),
        ("job.log", ">>"),
        ("job.log", ">"),
    ],
)
def test_a_report_joins_the_log(site, report, redirection):
    job = f"echo before; sds run --report {report} -- echo during; echo after"
    shell(site, f"({job}) {redirection} job.log 2>&1 3>&1")
    before, during, *counts, after = (site.folder / "job.log").read_text().splitlines()
    assert (before, during, after) == ("before", "during", "after")
    assert json.loads("".join(counts)).items() >= NO_READS.items()


def test_a_report_joins_the_log_of_another_process(site):
    with (site.folder / "job.log").open("w") as log:
        print("before", file=log, flush=True)
        site.sds("run", "--report", f"/proc/{os.getpid()}/fd/{log.fileno()}", "--", "true")
    assert (site.folder / "job.log").read_text().startswith("before\n{")


def test_a_report_goes_through_a_fifo(site):
    done = shell(site, "mkfifo pipe; cat pipe & sds run --report pipe -- true; wait")
    assert json.loads(done.stdout)["reads"] == 0


def test_the_page_joins_the_log(site):
    shell(site, "(echo before; sds report --output /dev/stdout; echo after) > job.log")
    text = (site.folder / "job.log").read_text()
    assert text.startswith("before\n<") and "No reads" in text and text.endswith("after\n")


def test_saving_replaces_neither_a_log_nor_a_fifo(tmp_path):
    def save(path):
        with saving(path, []) as draft:
            draft.write_text("rows\n")

    with (tmp_path / "log").open("w") as log:
        print("before", file=log, flush=True)
        save(Path(f"/dev/fd/{log.fileno()}"))
    assert (tmp_path / "log").read_text() == "before\nrows\n"
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen(["timeout", "60", "cat", tmp_path / "pipe"], stdout=subprocess.PIPE) as reader:
        save(tmp_path / "pipe")
        assert reader.stdout.read() == b"rows\n"


def test_a_tilde_is_the_home_folder(site, maps):
    user = site.folder / "user"
    user.mkdir()
    (user / "maps.h5").symlink_to(maps)
    site.environment |= {"HOME": str(user), "SDS_HOME": "~/sds", "SDS_LOG": "~/log"}
    shown = site.sds("run", "--report=~/counts", "--", "printenv", "SDS_HOME", "SDS_LOG").stdout
    assert shown.splitlines() == [str(user / "sds"), str(user / "log")]
    site.sds("report", "--output=~/page")
    assert str(maps) in site.sds("hint", "~/maps.h5", "--dataset", "data", "--shape", ":,1,1").stdout
    assert {"sds", "counts", "page"} <= {path.name for path in user.iterdir()}
    assert not (site.folder / "~").exists()


@pytest.fixture
def steps(tmp_path):
    folder = tmp_path / "run[1]"
    (folder / "plots").mkdir(parents=True)
    (folder / "README").write_text("three steps")
    for name in ("0.h5", "1.h5", "2", ".partial.h5"):
        with h5py.File(folder / name, "w") as file:
            file["data"] = np.ones((5, 8, 8))
    return [folder / name for name in ("0.h5", "1.h5", "2")]


def test_globs_and_folders_stand_for_their_sources(steps, capsys):
    folder = steps[0].parent
    assert source_files([folder]) == source_files([folder / "*", steps[0]]) == steps
    assert "README" in capsys.readouterr().err
    assert source_files([folder / "?.h5"]) == steps[:2]
    assert scope([folder / "*"]) == [bytes(path) for path in [*steps, folder / "plots"]]
    assert scope([folder / "*.nc"]) == [bytes(folder / "*.nc")]  # an empty scope would be everything
    with pytest.raises(SdsError, match="plots holds no HDF5"):
        source_files([folder / "plots"])
    literal = steps[2].rename(folder / "[01].h5")
    assert source_files([literal]) == [literal]


def test_commands_take_globs_folders_and_whole_axes(site, steps):
    site.sds("reorganize", "run[1]", "--dataset", "data", "--tile", ":,4,4")
    (replica,) = site.listed("replicas", "run*/*.h5")
    assert replica["sources"] == list(map(str, steps)) and replica["tile"] == [15, 4, 4]
    assert "Found" in site.sds("reorganize", "run*/*", "--dataset", "data", "--tile", ":,4,4").stdout
    h5py.File(steps[0].with_name("00.h5"), "w").close()
    done = site.sds("hint", "run[1]", "--dataset", "data", "--shape", ":,1,1", status=1)
    assert "*:/data (3 files)" in done.stdout and "00.h5 has no dataset" in done.stderr
    assert len(site.listed("patterns", "run*/?.h5")) == 2
    assert "the tile :,4 does not fit" in site.refusal(
        "reorganize", steps[0], "--dataset", "data", "--tile", ":,4"
    )


def test_a_glob_or_a_folder_of_netcdf_3_files_is_like_their_names(site):
    names = [f"old/c{step}.nc" for step in range(3)]
    (site.folder / "old").mkdir()
    for name in names:
        with netCDF4.Dataset(site.folder / name, "w", format="NETCDF3_CLASSIC") as file:
            file.createDimension("x", 9)
            file.createVariable("data", "f4", ("x",))[:] = np.arange(9)
    assert "Built" in site.sds("reorganize", "old/c*.nc", "--dataset", "data").stdout
    for files in (names, ["old"]):
        assert "Found" in site.sds("reorganize", *files, "--dataset", "data").stdout
    hint = "hint", "--dataset", "data", "--shape", "1"
    assert site.sds(*hint, "old/c*.nc").stdout == site.sds(*hint, *names).stdout
    h5py.File(site.folder / "old/new.nc", "w").close()
    assert len(site.listed("replicas", "old/*.nc")) == 1
    assert "Dropped" in site.sds("drop", "old/new.nc", *names).stdout


def test_a_query_takes_a_glob_of_one_file(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["x"] = np.arange(9)
    assert site.sds("query", "*.h5", "x", "x > 7").stdout.split() == ["x", "8"]
    (site.folder / "b.h5").touch()
    assert "matches 2 files" in site.refusal("query", "*.h5", "x", "x > 7")


def test_memory_needs_a_unit_unless_it_can_be_bytes():
    assert [memory_bytes(text) for text in ("20K", "268435456")] == [20 << 10, 256 << 20]
    for text in ("256", "4096", "0.5"):
        with pytest.raises(SdsError, match="unit"):
            memory_bytes(text)
