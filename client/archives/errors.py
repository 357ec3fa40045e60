"""Why an archive is left to xarray's own `open_mfdataset`. Any other exception is a bug in SDS."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

_TOOLS = sys.stdlib_module_names | {"google", "numpy"}  # what they raise is their caller's doing


class LeftToXarrayError(Exception):
    outcome = "failed"  # as `sds run --report` counts it


class UnavailableError(LeftToXarrayError):
    """A file is missing, unreadable or open for writing. Only netCDF4 can tell what comes of that."""

    outcome = "file_unavailable"


class ScatteredError(LeftToXarrayError):
    """Some of a file's data may lie in other files, whose changes its identity does not show."""

    outcome = "data_in_other_files"


class TooIntricateError(LeftToXarrayError):
    """No recipe can say how the files combine, as when that takes their data. dask can do it lazily."""


class RefusedError(LeftToXarrayError):
    """A library has raised an exception. An argument says which file is the cause."""


@contextmanager
def library_may_refuse(cause: str = "") -> Iterator[None]:
    """Libraries refuse files with exceptions of any type. One from SDS's code, which they call, is a bug."""
    try:
        yield
    except (OSError, MemoryError, Warning) as error:  # the last if the program has made warnings errors
        raise RefusedError from error
    except Exception as error:
        modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
        if [each for each in modules if each.partition(".")[0] not in _TOOLS][-1].startswith("sds."):
            raise
        raise RefusedError(cause) from error
