"""netCDF-3 files, as programs read them through libnetcdf."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import netCDF4
import numpy as np
import pytest

from support import classic_programs
from support.compilers import PROGRAMS, compile_c
from support.site import Site, python

WHEELS_LIBRARY = str(next(Path(netCDF4.__file__).parents[1].glob("net[cC][dD][fF]4.libs/libnetcdf*")))
LIBRARIES = {"wheel": WHEELS_LIBRARY, "debian": "libnetcdf.so"}
NC_ERANGE, NC_ECHAR, NC_EEDGE, NC_ESTRIDE, NC_EINVALCOORDS, NC_ENOTVAR = -60, -56, -57, -58, -40, -49


def write_classic(path, shape=(40, 60, 90), seed=0):
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET") as file:
        for name, side in zip(("time", "y", "x"), (None, *shape[1:]), strict=True):
            file.createDimension(name, side)
        file.createVariable("data", "f4", ("time", "y", "x"))[:] = np.random.default_rng(seed).random(shape)
        file.createVariable("time", "f8", ("time",))[:] = seed * shape[0] + np.arange(shape[0])
        file["time"].units = "days since 2000-01-01"
    return path


def with_library(code, *arguments):
    """The code has the wheel's `library`, and `strided`, which prints a read that SDS would serve."""
    start = f"""
import ctypes as c, os, shutil, sys
sys.path.insert(0, {str(Path(classic_programs.__file__).parent)!r})
from classic_programs import Library
library = Library({WHEELS_LIBRARY!r})
def strided(ncid, first=0):
    print(library.get("vars_float", ncid, 0, [[first, 0, 0], [20, 30, 45], [2, 2, 2]], 27000))
def overwrite(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(bytes(4000))
"""
    return [sys.executable, "-c", start + code, *arguments]


@pytest.fixture(scope="module")
def classic(tmp_path_factory):
    return write_classic(tmp_path_factory.mktemp("classic") / "a.nc")


@pytest.fixture(scope="module")
def random_files(tmp_path_factory):
    """The first has a replica of each variable."""
    site = Site(tmp_path_factory.mktemp("random"))
    first = 12 * int(os.environ.get("SDS_TEST_SEED", "0"))
    paths = [classic_programs.write_random_file(site.folder / f"{n}.nc", n) for n in range(first, first + 12)]
    with netCDF4.Dataset(paths[0]) as file:
        orders = {name: list(range(max(1, each.ndim)))[::-1] for name, each in file.variables.items()}
    site.replicate(*((paths[0], name, {"order": order}) for name, order in orders.items()))
    return site, [path.name for path in paths]


@pytest.mark.parametrize("library", LIBRARIES)
def test_random_calls(random_files, library):
    site, names = random_files
    seed, calls = os.environ.get("SDS_TEST_SEED", "0"), 2500
    command = [sys.executable, classic_programs.__file__, LIBRARIES[library], seed, str(calls)]
    done = site.compare([*command, *names], "original")
    statuses = Counter(int(line.split()[-2]) for line in done.stdout.splitlines())
    assert statuses.keys() >= {0, NC_ERANGE, NC_ECHAR, NC_EEDGE, NC_ESTRIDE, NC_EINVALCOORDS, NC_ENOTVAR}
    assert done.accelerated > 0.7 * statuses[0]
    done = site.compare([*command[:-1], "1000", names[0]])
    assert done.redirected > 200 and done.fallbacks["conversion"] > 0


def test_netcdf4_python(site):
    """The last read is too small to gain."""
    write_classic(site.folder / "a.nc", (4, 300, 700))
    code = """
        import netCDF4, zlib
        data = netCDF4.Dataset("a.nc")["data"]
        for values in (data[:], data[3, ::9, 5::2], data[2, 5, :9]):
            print(zlib.crc32(values.data.tobytes()))
        """
    done = site.compare(python(code), "auto")
    assert (done.report["reads"], done.accelerated) == (3, 2)


def test_reads_that_are_slower_than_their_selections_look(site):
    """One has its stride on an axis with one index, and the other's file is not in the page cache."""
    code = """
ncid = library.open("a.nc")
print(library.get("vars_float", ncid, 0, [[0, 0, 0], [1, 4, 90], [2, 1, 1]], 360))
os.fsync(descriptor := os.open("a.nc", os.O_RDONLY))
os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
print(library.get("vara_float", ncid, 0, [[0, 5, 7], [40, 1, 1]], 40))
"""
    write_classic(site.folder / "a.nc")
    assert site.compare(with_library(code), "auto").accelerated == 2


def test_a_conversion_in_several_parts(site):
    """A value in the last part is out of range for the second type."""
    with netCDF4.Dataset(site.folder / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 2_200_000)
        file.createVariable("data", "f8", ("x",))[:] = np.append(np.arange(2_199_999) % 30_000, 40_000)
    code = """
ncid = library.open("a.nc")
print([library.get(function, ncid, 0, [], 2_200_000) for function in ("var_int", "var_short", "var_short")])
"""
    done = site.compare(with_library(code), "auto")
    assert done.accelerated == 1 and done.stdout.count(f"({NC_ERANGE},") == 2


def test_nco_and_cdo(site, classic):
    for command in (
        ["ncks", "-H", "-C", "-v", "data", "-d", "time,1,,9", "-d", "x,0,,7", classic],
        ["cdo", "-s", "outputf,%g", "-fldsum", write_classic(site.folder / "large.nc", (3, 200, 200))],
    ):
        assert site.compare(command, "auto").accelerated > 0


def test_fortran(site, classic):
    flags = ["-I/usr/include", "-lnetcdff", "-o", site.folder / "classic"]
    subprocess.run(["gfortran", PROGRAMS / "classic.f90", *flags], check=True)
    assert site.compare(["./classic", classic], "auto").accelerated == 1


def test_threads_a_fork_and_many_quick_reads(site, classic):
    done = site.compare(
        [compile_c("classic", site.folder, "none", ["-lnetcdf", "-pthread"]), classic], "auto"
    )
    assert (done.accelerated, done.report["reads"]) == (4 * 40, 4 * 40 + 10_000)


def test_many_openings_with_a_small_read_each(site, classic):
    """Most are only counted, but a read that gains is still seen."""
    code = """
for step in range(200):
    print(library.get("var1_float", ncid := library.open(sys.argv[1]), 0, [[step % 40, 5, 7]], 1))
    if step % 50 == 49:
        strided(ncid)
    library.nc.nc_close(ncid)
"""
    done = site.compare(with_library(code, classic), "auto")
    assert (done.report["reads"], done.accelerated) == (204, 4)


def test_the_shim_defines_no_function_of_netcdf(site):
    code = "import ctypes; print([hasattr(ctypes.CDLL(None), name) for name in ('nc_open', 'nc_get_vara')])"
    assert site.compare([sys.executable, "-c", code]).stdout == "[False, False]\n"


def test_two_libraries_with_the_same_ncid(site, classic):
    code = """
wheels, debians = library, Library("libnetcdf.so")
files = wheels.open(sys.argv[1]), debians.open("other.nc")
assert files[0] == files[1]
for library in (wheels, debians, wheels):
    strided(files[0])
"""
    write_classic(site.folder / "other.nc", seed=1)
    done = site.compare(with_library(code, classic), "auto")
    assert done.accelerated == 3 and len(set(done.stdout.splitlines())) == 2


def test_openings_that_are_left_to_the_library(site, classic):
    code = """
diskless, in_memory, contents = library.open(sys.argv[1], 0x8), c.c_int(), open(sys.argv[1], "rb").read()
library.nc.nc_open_mem(sys.argv[1].encode(), 0, c.c_size_t(len(contents)), contents, c.byref(in_memory))
strided(diskless), strided(in_memory.value)
strided(writable := library.open(shutil.copy(sys.argv[1], "copy.nc"), 0x1))
library.nc.nc_put_var1_float(writable, 0, (c.c_size_t * 3)(), c.byref(c.c_float(7)))
strided(writable)
"""
    done = site.compare(with_library(code, classic), "auto")
    assert done.fallbacks == {"other_driver": 2, "no_replica": 1, "open_for_writing": 1}
    assert done.accelerated == 1 and len(set(done.stdout.splitlines())) == 2


def test_a_posix_lock_is_kept(site, classic):
    code = """
import fcntl
ncid = library.open(sys.argv[1])
fcntl.lockf(held := open(sys.argv[1]), fcntl.LOCK_SH)
strided(ncid)
print("POSIX" in open(f"/proc/self/fdinfo/{held.fileno()}").read())
"""
    done = site.compare(with_library(code, classic), "auto")
    assert done.accelerated == 1 and done.stdout.endswith("True\n")


CHANGES = {
    "edited": "overwrite(path, 400)",
    "cut": "os.truncate(path, 300_000)",
    "grown": """
writer = library.open(path, 0x1)
library.nc.nc_put_var1_float(writer, 0, (c.c_size_t * 3)(45), c.byref(c.c_float(7)))
library.nc.nc_close(writer)
strided(ncid, 4), library.nc.nc_sync(ncid), strided(ncid, 4)""",
    "replaced": "os.replace(shutil.copy('other.nc', 'new.nc'), path)",
    "moved_from": "os.chdir('..')",
}


def test_never_stale(site):
    """Each file has a replica, and is changed between two reads of one opening."""
    write_classic(site.folder / "other.nc", seed=1)
    code = ""
    for name, change in CHANGES.items():
        code += f"""
strided(ncid := library.open(path := "{name}.nc"))
{change}
print(library.get("vara_float", ncid, 0, [[0, 0, 0], [1, 2, 90]], 180))
strided(ncid)
library.nc.nc_close(ncid)
if os.path.exists(path):
    strided(library.open(path))
"""
    for name in CHANGES:
        write_classic(site.folder / f"{name}.nc")
    expected = site.plain(with_library(code)).stdout
    paths = [write_classic(site.folder / f"{name}.nc") for name in CHANGES]
    site.replicate(*((path, "data", {"order": [1, 2, 0]}) for path in paths))
    done = site.run(with_library(code))
    assert done.stdout == expected
    # Each first read, two more after the change of folder, and what is left of two replicas in new openings.
    assert done.redirected == len(CHANGES) + 2 + 2


def test_optimize_builds_a_replica_for_series(site):
    write_classic(site.folder / "a.nc", (400, 50, 60))
    code = """
ncid = library.open("a.nc")
for i in range(300):
    print(library.get("vara_double", ncid, 0, [[0, i * 7 % 50, i * 11 % 60], [400, 1, 1]], 400))
"""
    site.run(with_library(code), "auto")
    assert "Built" in site.sds("optimize", "a.nc").stdout
    assert site.compare(with_library(code), "auto").redirected == 300


def test_optimize_merges_steps_which_ncrcat_then_reads(site):
    names = [write_classic(site.folder / f"day{day}.nc", (24, 50, 60), day).name for day in range(8)]
    code = """
for name in sys.argv[1:]:
    ncid = library.open(name)
    for i in range(100):
        print(library.get("vara_float", ncid, 0, [[0, i * 7 % 50, i * 11 % 60], [24, 1, 1]], 24))
    library.nc.nc_close(ncid)
"""
    site.run(with_library(code, *names), "auto")
    site.sds("optimize")
    assert [len(replica["sources"]) for replica in site.listed("replicas")] == [8]
    assert site.compare(with_library(code, *names), "auto").redirected > 0
    join = f"ncrcat -h -O -v data -d y,7 -d x,9 {' '.join(names)} joined.nc && cksum joined.nc"
    assert site.compare(["sh", "-c", join]).redirected == 8 * 24
