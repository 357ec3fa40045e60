"""The releases of xarray and dask in whose work SDS steps in. Both are numbered by year and month."""

from types import ModuleType

_FIRST, _LAST = (2025, 9), (2026, 12)


def is_known(library: ModuleType) -> bool:
    version = tuple(int(part) for part in library.__version__.split(".")[:2] if part.isdecimal())
    return _FIRST <= version <= _LAST
