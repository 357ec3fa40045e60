"""Opens sources in object stores. Only a command that a user waits for comes here to download."""

from collections.abc import Iterable

import h5py

from sds.core.arrays.source import resolved
from sds.core.errors import SdsError
from sds.core.remote.opening import OpenObject, hdf5_file, open_anew, opened
from sds.core.text.causes import CAUSES
from sds.core.text.wording import name_text
from sds.server.access import ACCESS

_SAME_ROUND_SECONDS = 20


def open_remote(path: bytes) -> h5py.File:
    remote = opened(path := resolved(path), _SAME_ROUND_SECONDS)
    if refusal := remote.reader.refusal:
        raise SdsError("{} gets no replica, because {}; {}".format(name_text(path), *CAUSES[refusal]))
    return hdf5_file(h5py, remote)


def open_afresh(paths: Iterable[bytes]) -> list[OpenObject]:
    """So that the home knows their versions."""
    return open_anew({resolved(path) for path in paths if not ACCESS.refusal(path)})
