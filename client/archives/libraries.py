"""Tells one build of xarray and dask from another."""

import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from zlib import crc32

# The modules whose insides SDS relies on. A patched or unreleased build may have a release's number.
_MODULES = {
    "xarray": (
        "backends/api.py",
        "backends/file_manager.py",
        "backends/h5netcdf_.py",
        "backends/netCDF4_.py",
        "coding/times.py",
        "coding/variables.py",
        "conventions.py",
        "core/indexing.py",
        "namedarray/daskmanager.py",
        "structure/combine.py",
        "structure/concat.py",
        "structure/merge.py",
    ),
    "dask": ("array/core.py",),
}


@cache
def _checksum(name: str) -> str:
    checksum = 0
    for module in _MODULES[name]:
        with suppress(OSError):
            checksum = crc32(Path(sys.modules[name].__path__[0], module).read_bytes(), checksum)
    return f"{checksum:08x}"


def builds() -> frozenset[str]:
    """Of xarray, and of dask if it is installed."""
    found = set()
    for name in _MODULES:
        with suppress(ImportError):
            found.add(f"{name} {import_module(name).__version__} {_checksum(name)}")
    return frozenset(found)


def _cftime_build() -> int | None:
    """Its version is slow to get. h5netcdf does not depend on it."""
    spec = find_spec("cftime") and find_spec("cftime._cftime")
    return Path(spec.origin).stat().st_size if spec and spec.origin else None


def libraries_text(engine: str) -> str:
    """Names all that had a part in a record."""
    others: list[object] = [import_module(name).__version__ for name in ("numpy", "pandas")]
    if engine == "h5netcdf":
        others += [engine, (h5py := import_module("h5py")).__version__, h5py.version.hdf5_version]
        others += [import_module("h5netcdf").__version__]
    else:
        others += [(netcdf4 := import_module("netCDF4")).__version__, netcdf4.__netcdf4libversion__]
    return str([*sorted(builds()), *others, _cftime_build()])
