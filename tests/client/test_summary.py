"""The line with which `sds run` ends."""

import os
import pty
import re
import subprocess
import time

import h5py
import netCDF4
import numpy as np
import pytest

from support.archives import write_days
from support.data import read_series, write_maps
from support.site import SDS, python

READ_OFTEN = """
    for _ in range(12):
        data = h5py.File("maps.h5")["data"]
        [data[:, y, 3] for y in range(3)]
"""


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
    assert re.match(r"sds: HDF5 reads took (\d+%|under 1%) of [\d.]+ m?s, and SDS saved", line)
    assert on_a_terminal(served, "run", "--quiet", "--", *read_series(maps)) == []
    assert served.sds("run", "--", *read_series(maps)).stderr == ""
    assert "no HDF5 read was seen" in on_a_terminal(served, "run", "--", "false", status=1)[0]
    assert len(on_a_terminal(served, "run", "--", "no-such-program", status=127)) == 1
    assert len(on_a_terminal(served, "run", "--", SDS, "run", "--", *read_series(maps))) == 1


def test_it_advises_optimize_until_that_has_seen_the_reads(site):
    write_maps(site.folder / "maps.h5", (200, 100, 100))
    slow = {"SDS_ROUTE": "never"}
    first = summary(site, python(READ_OFTEN), **slow)
    assert first.endswith("saved no time to speak of. Next: `sds optimize`.")
    site.sds("optimize", "--dry-run")
    assert "Next:" in summary(site, python(READ_OFTEN), **slow)
    site.sds("optimize")
    assert "`sds explain` says why" in summary(site, python(READ_OFTEN), **slow)
    assert re.search(r"SDS saved about [\d.]+ m?s\.$", summary(site, python(READ_OFTEN)))


def test_the_share_is_of_the_whole_run(site, maps):
    code = "import time; time.sleep(1); h5py.File(sys.argv[1])['data'][0, 0, 0]"
    began = time.monotonic()
    line = summary(site, python(code, maps))
    assert 1 <= float(re.search(r"of ([\d.]+) s", line)[1]) <= time.monotonic() - began + 0.05
    assert "Next" not in line and re.search(r"took (under 1|\d)%", line)


def test_a_remembered_archive_counts_as_saved_time(site):
    write_days(site.folder / "days", 40)
    command = python("import xarray; xarray.open_mfdataset('days/*.nc')")
    assert "saved no time" in summary(site, command)
    assert "SDS saved about" in summary(site, command)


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


def test_time_elsewhere_and_a_failure_are_named(site, maps):
    slow = python("import time; h5py.File(sys.argv[1])['data'][0]; time.sleep(1)", maps)
    assert "The time goes elsewhere" in summary(site, slow)
    assert "The command failed" in site.sds("run", "--summary", "--", "false", status=1).stderr
