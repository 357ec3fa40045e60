"""What can be told of files without a library: whether they are the remembered ones, and free to be read."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sds.core import native

Identities = NDArray[np.int64]  # a row for each file: inode, size, mtime and ctime


def identities_of(paths: Sequence[str]) -> Identities:
    """All zeros for a file that is not there."""
    return np.frombuffer(native.identities(os.fsencode("\0".join(paths))), np.int64).reshape(len(paths), -1)


def has_settled(identity: Identities) -> bool:
    """Otherwise a later write might leave the identity as it is."""
    return bool(identity.any()) and not native.seconds_until_settled(int(identity[3]))


def shows_mapped_writes(path: str) -> bool:
    """Asked before anything of a version is recorded. Like xarray's own open, it drops POSIX locks."""
    with suppress(OSError), Path(path).open("rb") as file:
        return native.LocalFile(file.fileno()).expose_writes(wait=False)
    return False


def unavailable_among(paths: Sequence[str]) -> list[int]:
    """Those that netCDF4 may refuse, or in which it may see writes that are not on disk yet.

    This opens and closes each, which drops the program's POSIX locks: use it only where xarray would too.
    """
    has_locks = os.environ.get("HDF5_USE_FILE_LOCKING") not in ("FALSE", "0")
    return native.unavailable(os.fsencode("\0".join(paths)), has_locks) if paths else []
