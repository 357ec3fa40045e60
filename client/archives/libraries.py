"""Tells one build of xarray and dask from another."""

import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from zlib import crc32

# The modules whose insides SDS relies on. A patched or unreleased build may have a release's number.
_MODULES = {
    "xarray": (
        "backends/api.py",
        "backends/file_manager.py",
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


def libraries_text() -> str:
    """Names all that had a part in a record."""
    others = [import_module(name).__version__ for name in ("numpy", "pandas", "netCDF4")]
    cftime = Path(import_module("cftime._cftime").__file__ or "").stat().st_size  # its version is slow to get
    return str([*sorted(builds()), *others, sys.modules["netCDF4"].__netcdf4libversion__, cftime])
