"""The libraries, languages and tools that people read HDF5 with, and the ways in which they load it."""

import re
import subprocess
import sys
from itertools import permutations

import netCDF4
import numpy as np
import pytest

from sds.client.running.preload import SHIM
from support.compilers import ANY_VERSION, LIBRARIES, compile_c, compile_fortran, link_flags
from support.data import read_series, write_maps
from support.site import Site, python

WRITING_CALLS = ("H5Dwrite", "H5Dwrite_chunk", "H5Dwrite_multi", "H5Dset_extent")
READERS = {
    "h5py": "h5py.File(path)['data'][:, 3, 4]",
    "netCDF4": "netCDF4.Dataset(path)['data'][:, 3, 4]",
    "tables": "tables.open_file(path).root.data[:, 3, 4]",
}


@pytest.fixture(scope="module")
def netcdf(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("netcdf"))
    with netCDF4.Dataset(site.folder / "maps.nc", "w") as file:
        for name, size in {"time": None, "y": 20, "x": 30}.items():
            file.createDimension(name, size)
        data = file.createVariable("data", "i2", ("time", "y", "x"), compression="zlib", fill_value=-1)
        data.scale_factor = 0.5
        data[:] = np.arange(12 * 20 * 30).reshape(12, 20, 30)
    site.replicate((site.folder / "maps.nc", "data", {"order": (1, 2, 0)}))
    return site


@pytest.mark.parametrize("modules", list(permutations(READERS)), ids="-".join)
def test_three_hdf5s_in_one_process(netcdf, modules):
    lines = ["path = 'maps.nc'", *(f"import {module}" for module in modules)]
    lines += [f"print({READERS[module]}.tolist())" for module in modules * 2]
    done = netcdf.compare([sys.executable, "-W", "ignore", "-c", "\n".join(lines)])
    assert done.report == {"reads": 6, "redirected": 6, "fallbacks": {}}


@pytest.mark.parametrize(
    "command",
    [
        python(
            "import xarray; print(xarray.open_dataset('maps.nc')['data'].isel(y=3, x=slice(4, 20, 5)).values)"
        ),
        ["h5dump", "-d", "/data", "-s", "0,3,4", "-c", "12,1,2", "maps.nc"],
        ["ncks", "-H", "-v", "data", "-d", "y,3", "-d", "x,4,20,5", "maps.nc"],
        ["cdo", "-s", "outputf,%g,8", "-selindexbox,4,6,3,5", "maps.nc"],
        ["gdallocationinfo", "maps.nc", "4", "3"],
        ["Rscript", "-e", "library(ncdf4); ncvar_get(nc_open('maps.nc'), 'data', c(5, 4, 1), c(2, 1, -1))"],
    ],
    ids=["xarray", "h5dump", "ncks", "cdo", "gdal", "R"],
)
def test_tools(netcdf, command):
    done = netcdf.compare(command)
    assert done.redirected == done.report["reads"] > 0


def test_fortran(served, maps):
    assert served.compare([compile_fortran("series", served.folder), maps]).redirected == 1


@pytest.mark.parametrize("library", LIBRARIES)
def test_identifiers_that_come_round_again_after_h5close(served, maps, library):
    other = write_maps(served.folder / "other.h5", offset=1)
    done = served.compare(
        [compile_c("reopen", served.folder, library), maps, other, maps, other], **ANY_VERSION
    )
    assert done.report == {"reads": 4, "redirected": 2, "fallbacks": {"no_replica": 2}}


def test_threads(served, maps):
    assert (
        served.compare([compile_c("threads", served.folder, flags=["-pthread"]), maps], timeout=60).redirected
        == 800
    )


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,now"], ["-fno-plt"]], ids=["lazy", "now", "no PLT"])
def test_tail_calls_from_libraries_whose_hdf5s_gave_out_the_same_identifier(served, maps, flags):
    plugins = [compile_c("plugin", served.folder, each, ["-shared", "-fPIC", *flags]) for each in LIBRARIES]
    listing = subprocess.check_output(["objdump", "-d", plugins[0]], text=True)
    assert re.search(r"\b(jmp|b)\s.*<H5Dread", listing)
    code = """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.dlopen.restype = ctypes.c_void_p  # ctypes itself never binds lazily
        opened = []
        for library, path in zip(sys.argv[1::2], sys.argv[2::2]):
            plugin = ctypes.CDLL(library, handle=libc.dlopen(os.fsencode(library), os.RTLD_LAZY))
            plugin.open_plugin_data.restype = ctypes.c_int64
            opened.append((plugin, plugin.open_plugin_data(os.fsencode(path))))
        assert len({dataset for _, dataset in opened}) == 1
        for plugin, dataset in opened:
            values = np.zeros(40 * 60 * 90, "f4")
            print(plugin.read_all(ctypes.c_int64(dataset), ctypes.c_void_p(values.ctypes.data)), values[0])
    """
    paths = [maps, *(write_maps(served.folder / f"{number}.h5", offset=number) for number in (1, 2))]
    command = python(code, *(each for pair in zip(plugins, paths, strict=True) for each in pair))
    for audit in "true", "false":
        served.configure(f"audit = {audit}")
        done = served.compare(command, **ANY_VERSION)
        assert (done.stdout, done.redirected) == ("0 0.0\n0 1.0\n0 2.0\n", 1)


def test_another_hdf5_that_becomes_global_later(served, maps):
    code = """
        import ctypes
        ctypes.CDLL(sys.argv[2], ctypes.RTLD_GLOBAL)
        print(h5py.File(sys.argv[1])["data"][:, 0, 0])
    """
    assert served.compare(python(code, maps, link_flags("tables")[0])).redirected == 1


def test_another_preloaded_tool_still_sees_what_hdf5_serves(served, maps):
    profiler = compile_c("profiler", served.folder, "none", ["-shared", "-fPIC"])
    command = [compile_c("reopen", served.folder), write_maps(served.folder / "other.h5")]
    expected = served.plain(command, LD_PRELOAD=str(profiler)).stdout
    assert "profiled" in expected
    for preloads in (f"{SHIM}:{profiler}", f"{profiler}:{SHIM}"):
        log = served.folder / "log"
        log.unlink(missing_ok=True)
        done = served.plain(command, LD_PRELOAD=preloads, SDS_LOG=str(log), SDS_ACCELERATE="0")
        assert done.stdout == expected
        assert "reason=no_replica" in log.read_text()


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-c", "echo $((1 + 1)); (exit 3); ls /"],
        # mpiexec can die of SIGPIPE if its ranks end before it has closed their input.
        ["/usr/bin/mpiexec.mpich", "-n", "2", "sh", "-c", '[ "$PMI_RANK" = 1 ] || cat; echo hi'],
    ],
)
def test_programs_with_no_hdf5(site, command):
    assert site.compare(command).report["reads"] == 0
    assert not list(site.home.spool.iterdir())


def symbols(library, option):
    listed = subprocess.run(["nm", "-D", option, library], check=True, capture_output=True, text=True).stdout
    return {line.split()[-1] for line in listed.splitlines()}


def needed(library):
    dynamic = subprocess.run(["readelf", "-d", library], check=True, capture_output=True, text=True).stdout
    return {name for name in re.findall(r"NEEDED.*\[(.*)\]", dynamic) if not name.startswith("ld-")}


def test_the_client_brings_nothing_but_itself_into_a_process():
    engine = SHIM.with_name("libsds_engine.so")
    assert needed(SHIM) == {"libc.so.6"}
    assert needed(engine) <= {"libc.so.6", "libm.so.6"}
    assert symbols(SHIM, "--defined-only") == {
        "H5Dread",
        "H5Dread_async",
        "H5Dread_multi",
        "H5Dread_multi_async",
        *WRITING_CALLS,
        "sds_find_stand_in",
        "__gmon_start__",
        "_exit",
        "_Exit",
    }
    assert symbols(engine, "--defined-only") == {"sds_engine_entry", "sds_netcdf_entry"}
    assert not [
        name for library in (SHIM, engine) for name in symbols(library, "--undefined-only") if "H5" in name
    ]


def test_no_library_of_the_program_binds_to_the_engine(served, maps):
    command = read_series(maps)
    command[2] += "\nimport hdf5plugin, netCDF4, tables"
    assert (
        served.run(command, LD_DEBUG="bindings", LD_DEBUG_OUTPUT=str(served.folder / "bindings")).redirected
        == 3
    )
    text = "".join(file.read_text() for file in served.folder.glob("bindings.*"))
    bound = re.findall(r"binding file (\S+) \[0\] to \S*libsds_(\w+)\.so \[0\]: normal symbol `(\w+)'", text)
    assert {(library, symbol) for user, library, symbol in bound if "libsds_" not in user} <= {
        ("shim", name) for name in ("H5Dread", *WRITING_CALLS, "_exit", "_Exit", "__gmon_start__")
    }
    assert ("shim", "H5Dread") in {(library, symbol) for _, library, symbol in bound}


def test_h5pys_own_suite_has_the_same_outcomes(site):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--pyargs",
        "h5py",
        "-q",
        "-rA",
        "--tb=no",
        "-p",
        "no:cacheprovider",
        "--show-capture=no",
        "--assert=plain",
    ]

    def outcomes(done):
        return sorted(
            re.findall(r"^(?:PASSED|FAILED|ERROR|XFAIL|XPASS|SKIPPED) .*", done.stdout, re.MULTILINE)
        )

    expected = site.plain(command, status=None)
    for route in "always", "original":
        done = site.run(command, route, status=expected.returncode)
        assert outcomes(done) == outcomes(expected)
        assert len(outcomes(done)) > 500
        assert done.report["reads"] > 500
    assert done.accelerated > 0  # few, as the suite mostly reads files that are open for writing
