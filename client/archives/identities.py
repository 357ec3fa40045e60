"""What can be told of files without a library: whether they are the remembered ones, and free to be read."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sds.core import native
from sds.core.remote.urls import is_url

Identities = NDArray[np.int64]  # a row for each file: inode, size, mtime and ctime


def identities_of(paths: Sequence[str]) -> Identities:
    """All zeros for a file that is not there. A URL has the version that was last opened, if any."""
    if paths and is_url(paths[0]):
        return np.array(list(map(_identity_of_url, paths)), np.int64)
    return np.frombuffer(native.identities(os.fsencode("\0".join(paths))), np.int64).reshape(len(paths), -1)


def _identity_of_url(url: str) -> list[int]:
    from sds.core.remote.opening import latest
    from sds.core.remote.remembered import last_sighting

    if (opened := latest(url)) and opened.reader.refusal:
        return [0, 0, 0, 0]
    seen = opened.reader if opened else last_sighting(url)
    return [seen.digest, seen.size, 0, 0] if seen else [0, 0, 0, 0]


def has_settled(identity: Identities) -> bool:
    """Otherwise a later write might leave the identity as it is."""
    return bool(identity.any()) and not native.seconds_until_settled(int(identity[3]))


def shows_mapped_writes(path: str) -> bool:
    """Asked before anything of a version is recorded. Like xarray's own open, it drops POSIX locks."""
    if is_url(path):
        return True
    with suppress(OSError), Path(path).open("rb") as file:
        return native.LocalFile(file.fileno()).expose_writes(wait=False)
    return False


def unavailable_among(paths: Sequence[str]) -> list[int]:
    """Those that netCDF4 may refuse, or in which it may see writes that are not on disk yet.

    This opens and closes each, which drops the program's POSIX locks: use it only where xarray would too.
    """
    has_locks = os.environ.get("HDF5_USE_FILE_LOCKING") not in ("FALSE", "0")
    return (
        native.unavailable(os.fsencode("\0".join(paths)), has_locks) if paths and not is_url(paths[0]) else []
    )
