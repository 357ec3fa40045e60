"""Opens a URL by the user's own configuration of fsspec, for the server, the jobs and `engine="sds"`."""

import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from sds.core.errors import SOURCE_CHANGED, SdsError, UnreadableError
from sds.core.remote.fetcher import CONNECTIONS
from sds.core.remote.files import RemoteFile
from sds.core.remote.hdf5_addresses import chunk_nodes_below
from sds.core.remote.reader import Reader
from sds.core.remote.remembered import last_sighting
from sds.core.remote.transports import ChangedError, StatusError, transport_of
from sds.core.remote.urls import given_url, lacks_its_query
from sds.core.text.wording import name_text

INSTALL = "install SDS with its remote extra, as in `pip install 'sds-hdf5[remote]'`"

_latest = WeakValueDictionary[str, "OpenObject"]()  # by the public URL
_turns = [threading.Lock() for _ in range(8 * CONNECTIONS)]
_recent = deque["OpenObject"](maxlen=64)
_files = WeakValueDictionary[object, RemoteFile]()  # by HDF5's number for each


class _CommandsFile(RemoteFile):
    """It has no program whose own error it owes, and that error might quote a secret."""

    def readinto(self, buffer: Any) -> int:
        """To tell how much is stored, HDF5 goes through a whole index, node by node."""
        count = super().readinto(buffer)
        if bytes(buffer[:4]) == b"TREE":
            self.reader.start_reading(chunk_nodes_below(bytes(buffer)))
        return count

    def _pass_on(self) -> None:
        raise UnreadableError(failure_text(self.reader.url, self.reader.failure or ChangedError()))


class OpenObject:
    """Of a file of fsspec's. Raises what fsspec does, or OSError."""

    def __init__(self, file: Any) -> None:
        self._own, self.opened_at = file, time.monotonic()
        transport = transport_of(file)
        found = Reader.open(transport) if transport else StatusError(200)
        if not isinstance(found, Reader):
            raise found
        self.reader = found
        _latest[found.url] = self
        _recent.append(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.reader.url, self.reader.digest, pickle.dumps(self._own))

    def in_hdf5(self, h5py: ModuleType, for_command: bool = False) -> Any:
        """The identifier of a new opening."""
        file = (_CommandsFile if for_command else RemoteFile)(self.reader, self._own)
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_fileobj_driver(h5py.h5fd.fileobj_driver, file)
        opened = h5py.h5f.open(os.fsencode(self.reader.url), h5py.h5f.ACC_RDONLY, access)
        _files[opened.fileno] = file
        return opened


def _unpickled(url: str, digest: int, file: bytes) -> OpenObject:
    found = latest(url)
    return found if found and found.reader.digest == digest else OpenObject(pickle.loads(file))


def fsspec_file(url: str, options: Mapping[str, Any]) -> Any:
    from fsspec.core import url_to_fs

    system, path = url_to_fs(url, **options)
    system.invalidate_cache(path)
    return system.open(path)


def latest(url: str) -> OpenObject | None:
    """Of this process, unless it has failed."""
    found = _latest.get(url)
    return found if found and not found.reader.failure else None


def reader_behind(file_id: Any) -> Reader | None:
    file = _files.get(file_id.fileno)
    return file.reader if file else None


def failure_text(url: str, error: BaseException) -> str:
    """A library's own words may quote a signature."""
    while error.__cause__ is not None and not hasattr(error, "status"):
        error = error.__cause__
    status, sighting = getattr(error, "status", None), last_sighting(url)
    code = getattr(error, "response", {}).get("Error", {}).get("Code")  # as botocore has it
    if isinstance(error, ImportError):
        return f"cannot fetch {name_text(os.fsencode(url))} without {error.name or 'fsspec'}; {INSTALL}"
    cause, remedy = f"the store answers {status or code}", "check the URL, and your credentials for fsspec"
    if isinstance(error, ChangedError):
        cause, _, remedy = SOURCE_CHANGED.partition("; ")
    elif status == 200:
        cause, remedy = (
            "it is no file whose ranges are served",
            "name files or a glob of them, or download it",
        )
    elif not (status or code):
        cause, remedy = type(error).__name__, "check the URL, your credentials, and that this host reaches it"
    elif given_url(url) != url:
        remedy = "check the URL, and that its signature has not expired"
    elif sighting and sighting.is_signed:
        remedy = "SDS stores no signature or password, so give the command the whole URL, in quotes"
    return f"cannot fetch {name_text(os.fsencode(url))}: {cause}; {remedy}"


def opened(path: bytes, most_seconds: float = inf) -> OpenObject:
    """An opening that is no older than that will do. `path` is a public URL."""
    url = os.fsdecode(path)
    with _turns[hash(url) % len(_turns)]:  # two openings would each download for themselves
        found = latest(url)
        return found if found and time.monotonic() < found.opened_at + most_seconds else _open_public(url)


def _open_public(url: str) -> OpenObject:
    sighting, whole = last_sighting(url), given_url(url)
    if lacks_its_query(whole):
        raise UnreadableError(
            f"cannot fetch {name_text(os.fsencode(url))}: SDS stores no query, since it may be secret; "
            "give the command the whole URL, in quotes"
        )
    try:
        return OpenObject(fsspec_file(whole, sighting.options if sighting else {}))
    except Exception as error:  # each file system has its own
        raise UnreadableError(failure_text(url, error)) from None


def hdf5_file(h5py: ModuleType, remote: OpenObject) -> Any:
    """For a command. A read that the store fails raises UnreadableError."""
    try:
        return h5py.File(remote.in_hdf5(h5py, for_command=True))
    except OSError as error:
        raise SdsError(
            f"HDF5 cannot open {name_text(os.fsencode(remote.reader.url))} ({error}); "
            "of remote files, SDS works on HDF5 and netCDF-4"
        ) from error


def open_anew(paths: Iterable[bytes]) -> list[OpenObject]:
    """Many at once. For as long as the result is kept, `opened` finds them."""

    def attempt(path: bytes) -> OpenObject | None:
        with suppress(UnreadableError):
            return opened(path, most_seconds=0)
        return None

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return list(filter(None, pool.map(attempt, paths)))


def matching(url: str, options: Mapping[str, Any]) -> list[str]:
    """Of a glob. Over HTTP, that takes a page which links to the files."""
    from fsspec.core import url_to_fs

    system, path = url_to_fs(url, **options)
    system.invalidate_cache()
    if "*" not in path and system.isfile(path):  # its name has brackets
        return [url]
    return sorted(map(system.unstrip_protocol, system.glob(path)))
