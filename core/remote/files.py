"""Stands between h5py and a file of fsspec's, which is asked itself only after a failure."""

import os
import time
import weakref
from typing import Any
from zlib import crc32

from sds.core.remote.reader import Reader
from sds.core.remote.transports import ChangedError, transport_of

_MOST_NOTED_READS = 100_000
_SAME_OPENING_SECONDS = 5


class RemoteFile:
    """For one thread at a time. The engine finds its `reader`."""

    def __init__(self, reader: Reader, own: Any, passes_on: bool = False) -> None:
        self.reader, self._own, self._position = reader, own, 0
        self._passes_on = passes_on
        self._given: dict[tuple[int, int], int] | None = {}  # the checksum of each range, unless too many
        reader.add_user()
        weakref.finalize(self, reader.drop_user).atexit = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.reader.size)[whence]
        return self._position

    def _own_bytes(self, offset: int, length: int) -> bytes:
        own = self._own
        if not own.closed:
            own = getattr(self.reader.transport, "file", own)  # which is another after a fork
        own.seek(offset)
        return bytes(own.read(length))

    def _pass_on(self) -> None:
        """The program's own file may be of another version, which has to agree with what HDF5 has had."""
        if self._given is None:
            is_alike = not isinstance(self.reader.failure, ChangedError)
        else:
            is_alike = all(
                crc32(self._own_bytes(*place)) == sum for place, sum in sorted(self._given.items())
            )
        if not is_alike:
            raise OSError(f"{self.reader.url} has changed since it was opened; open it again")
        self._passes_on, self._given = True, None

    def readinto(self, buffer: Any) -> int:
        to, at = memoryview(buffer).cast("B"), self._position
        if not (self._passes_on or self._own.closed) and (count := self.reader.read_into(at, to)) >= 0:
            if self._given is not None:
                self._given[at, count] = crc32(to[:count])
                self._given = self._given if len(self._given) < _MOST_NOTED_READS else None
        else:
            if not self._passes_on:
                self._pass_on()
            data = self._own_bytes(at, len(to))
            to[: (count := len(data))] = data
        self._position += count
        return count

    def read(self, length: int) -> bytes:
        buffer = bytearray(length)
        return bytes(buffer[: self.readinto(buffer)])


_peeked: list[tuple[weakref.ref[Any], float, RemoteFile | None]] = []


def _opened(file: Any) -> RemoteFile | None:
    for peeked, when, found in _peeked[:]:
        if peeked() is file and time.monotonic() < when + _SAME_OPENING_SECONDS:
            return found
    if not (transport := transport_of(file)):
        return None
    reader = Reader.open(transport)
    return (
        RemoteFile(reader, file, os.environ.get("SDS_ACCELERATE") == "0")
        if isinstance(reader, Reader)
        else None
    )


def served(file: Any) -> Any:
    """What h5py should read in its place."""
    found = _opened(file)
    _peeked.clear()
    return found or file


def first_bytes(file: Any, count: int) -> bytes | None:
    """For xarray, just before it opens the file, which would fetch a whole block for them."""
    found = _opened(file)
    _peeked[:] = [(weakref.ref(file), time.monotonic(), found)]
    if found is None:
        return None
    found.seek(0)
    file.seek(0)
    return found.read(count)
