"""Callers that the loader binds past a preloaded library."""

import os
import shutil
import sys

import pytest

from support.compilers import compile_c, link_flags

DLSYM = """
import ctypes as c, sys
h = c.CDLL(sys.argv[1])
h.H5Fopen.restype = h.H5Dopen2.restype = h.H5Dget_type.restype = c.c_int64
none, values = c.c_int64(0), (c.c_float * (40 * 60 * 90))()
data = c.c_int64(h.H5Dopen2(c.c_int64(h.H5Fopen(sys.argv[2].encode(), 0, none)), b"data", none))
print(h.H5Dread(data, c.c_int64(h.H5Dget_type(data)), none, none, none, values), sum(values))
"""
DEEP_BOUND = """
import ctypes as c, os, sys
nc = c.CDLL(sys.argv[1], os.RTLD_DEEPBIND | int(sys.argv[3]))
file, values, three = c.c_int(), (c.c_float * 40)(), c.c_size_t * 3
assert nc.nc_open(sys.argv[2].encode(), 0, c.byref(file)) == 0
print(nc.nc_get_vara_float(file, 0, three(0, 1, 2), three(40, 1, 1), values), list(values))
"""
JULIA = """
using Libdl
netcdf, file, values = dlopen(ARGS[1]), Ref{Cint}(), zeros(Float32, 40)
ccall(dlsym(netcdf, :nc_open), Cint, (Cstring, Cint, Ref{Cint}), ARGS[2], 0, file)
ccall(dlsym(netcdf, :nc_get_vara_float), Cint, (Cint, Cint, Ptr{Csize_t}, Ptr{Csize_t}, Ptr{Float32}),
      file[], 0, Csize_t[0, 1, 2], Csize_t[40, 1, 1], values)
println(values)
"""


def netcdf_library():
    return next(link_flags("h5py")[0].parents[1].glob("net[cC][dD][fF]4.libs/libnetcdf*"))


@pytest.mark.parametrize("library", ["h5py", "tables"])
def test_dlsym(served, maps, library):
    command = [sys.executable, "-c", DLSYM, link_flags(library)[0], maps]
    assert served.compare(command).report == {"reads": 1, "redirected": 1, "fallbacks": {}}


@pytest.mark.parametrize("binding", [os.RTLD_LAZY, os.RTLD_NOW])
def test_deep_binding(served, maps, binding):
    command = [sys.executable, "-c", DEEP_BOUND, netcdf_library(), maps, str(binding)]
    assert served.compare(command).redirected == 1
    served.configure("audit = false")
    assert served.compare(command).report["reads"] == (binding == os.RTLD_LAZY)


def test_deep_binding_passes_another_preloaded_tool_by(served, maps):
    profiler = compile_c("profiler", served.folder, "none", ["-shared", "-fPIC"])
    command = [sys.executable, "-c", DEEP_BOUND, netcdf_library(), maps, str(os.RTLD_LAZY)]
    assert served.compare(command, "never", LD_PRELOAD=str(profiler)).report["reads"] == 1


@pytest.mark.skipif(not shutil.which("julia"), reason="needs Julia on the PATH")
def test_julia(served, maps):
    assert served.compare(["julia", "-e", JULIA, netcdf_library(), maps]).redirected == 1
