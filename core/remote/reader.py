"""One version of an object. core/src/storage/remote_object.h makes a storage of it."""

import os
import struct
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from math import log2
from weakref import WeakSet

from sds.core import native
from sds.core.home.deadline import ask_home
from sds.core.home.paths import Home
from sds.core.remote import remembered
from sds.core.remote.collector import COLLECTOR_PAUSE
from sds.core.remote.fetcher import Fetcher
from sds.core.remote.pieces import GUARD, Piece
from sds.core.remote.scout import Scout
from sds.core.remote.transports import Answer, ChangedError, Transport
from sds.core.remote.urls import public_url

_DIGESTED_BYTES = 4096  # a part of the stored format
_FIRST_BYTES = 256 << 10  # which hold all metadata of most netCDF files
_SMALL_BYTES = 16 << 10
_MOST_METADATA_BYTES = 4 << 20
_HINT = struct.Struct("QQ")
_IDENTITY = struct.Struct("QQQd")

_readers = WeakSet["Reader"]()


def _digest_of(url: str, first: Answer) -> int:
    """Some servers make an ETag of a file's time and size alone, so its first bytes count too."""
    text = repr((url, first.version.etag, first.version.size)).encode() + first.data[:_DIGESTED_BYTES]
    return int.from_bytes(blake2b(text, digest_size=8).digest()) >> 1 or 1


def _first_answer(transport: Transport, length: int) -> Answer | BaseException:
    with COLLECTOR_PAUSE:
        future = transport.submit(0, length := min(length, transport.size or length), "")
        if error := future.exception():
            return error
    data, version = answer = future.result()
    if transport.size not in (None, version.size):
        return ChangedError()
    return answer if len(data) == min(length, version.size) else OSError("the answer has the wrong length")


def _refusal_of_home() -> str:
    is_shared = ask_home(lambda: Home.from_environment().group is not None)
    return "home_not_answering" if is_shared is None else "shared_home" * is_shared


class Reader:
    """Thread-safe. Its first request has shown the version, and that the program may read the object."""

    def __init__(self, transport: Transport, first: Answer, seconds: float, refusal: str) -> None:
        self.url, self.size, self._version = public_url(transport.url), first.version.size, first.version
        self.refusal = refusal or "no_validator" * (not first.version.is_strong)  # of replicas and records
        # With no version, nothing of this opening may be taken for another's.
        self.digest = int.from_bytes(os.urandom(7)) + 1 if self.refusal else _digest_of(self.url, first)
        # Rounded, so that openings of one version mostly agree on their arrays.
        self.round_trip_seconds = 2 ** (round(2 * log2(seconds)) / 2)
        self._metadata = {} if self.refusal else remembered.recall_metadata(self.url, self.digest)
        self._metadata_bytes = self._saved_bytes = sum(map(len, self._metadata.values()))
        self._users = 0
        self._begin(transport, first.data)
        self._keep(0, memoryview(first.data)[:_DIGESTED_BYTES])
        _readers.add(self)

    def _begin(self, transport: Transport, first_bytes: bytes = b"") -> None:
        self._own_fetcher = fetcher = Fetcher(transport, self._version)
        self._scout, self._pid = Scout(fetcher, self.size, self._keep), os.getpid()
        with GUARD:
            for offset, block in self._metadata.items():
                fetcher.pieces.fill(offset, block, is_pinned=True)
            fetcher.pieces.fill(0, first_bytes, is_pinned=False)

    @classmethod
    def open(cls, transport: Transport) -> "Reader | BaseException":
        """Or why not. That is not raised, as whatever is raised here is the program's own, from a signal."""
        url, refusal = public_url(transport.url), _refusal_of_home()
        before = None if refusal else remembered.last_sighting(url)
        began = time.monotonic()
        first = _first_answer(transport, _DIGESTED_BYTES if before else _FIRST_BYTES)
        if isinstance(first, BaseException):
            return first
        reader = cls(transport, first, time.monotonic() - began, refusal)
        now = remembered.Sighting(reader.digest, reader.size, transport.options(), transport.url != url)
        if not reader.refusal and now != before:
            remembered.note_sighting(url, now)
        return reader

    @property
    def _fetcher(self) -> Fetcher:
        if os.getpid() != self._pid:
            inherited = self._own_fetcher
            transport = inherited.transport if self.is_closed else inherited.transport.after_fork()
            self._begin(transport)
            self._own_fetcher.failure = inherited.failure
        return self._own_fetcher

    @property
    def transport(self) -> Transport:
        return self._fetcher.transport

    @property
    def is_closed(self) -> bool:
        return self._own_fetcher.transport.is_closed

    @property
    def failure(self) -> BaseException | None:
        """After one, only the program's own file may be asked."""
        return self._own_fetcher.failure

    def _keep(self, offset: int, block: memoryview | bytes) -> None:
        if self.refusal or self._metadata_bytes >= _MOST_METADATA_BYTES:
            return
        with GUARD:
            if len(block) > len(self._metadata.get(offset, b"")) and not self._is_remembered(
                offset, len(block)
            ):
                self._metadata[offset] = bytes(block)
                self._metadata_bytes += len(block)

    def _is_remembered(self, offset: int, length: int) -> bool:
        pieces = self._fetcher.pieces
        return all(
            isinstance(each, Piece) and each.is_pinned for each in pieces.within(offset, offset + length)
        )

    def read_into(self, offset: int, to: memoryview, metadata_bytes: int = 4 * _SMALL_BYTES) -> int:
        """Returns how many bytes there were, or -1 on a failure. A shorter read is taken for metadata."""
        to, misses = to[: max(0, self.size - offset)], self._fetcher.misses
        if self.failure or not self._fetcher.read_into(offset, to):
            return -1
        if len(to) < metadata_bytes:
            self._keep(offset, to)
            if self._fetcher.misses > misses:
                self._scout.note_miss()
            elif offset == 0:  # the core begins there for each array
                self._scout.note_new_array()
        return len(to)

    def start_reading(self, ranges: Iterable[tuple[int, int]]) -> None:
        if not self.failure:
            self._fetcher.hint(ranges)

    def add_user(self) -> None:
        with GUARD:
            self._users += 1

    def drop_user(self) -> None:
        with GUARD:
            self._users -= 1
            is_last = self._users == 0
        if is_last:
            self.rest()

    def rest(self) -> None:
        """Stores what it has learnt, and fetches no more until it is asked to."""
        if os.getpid() != self._pid:
            return
        self._scout.stop()
        self._fetcher.rest()
        with GUARD:
            blocks = self._metadata.copy() if self._metadata_bytes > self._saved_bytes else None
            self._saved_bytes = self._metadata_bytes
        if blocks:
            with suppress(RuntimeError):  # no thread can start once Python is ending
                remembered.remember_metadata(self.url, self.digest, blocks)

    # The core calls the rest.

    def packed_identity(self) -> bytes:
        is_gone = self.is_closed or isinstance(self.failure, ChangedError)
        refusal = native.FALLBACK_NAMES.index(self.refusal) if self.refusal else 0
        packed = _IDENTITY.pack(self.digest, 0 if is_gone else self.size, refusal, self.round_trip_seconds)
        return packed + os.fsencode(self.url)

    def begin_read(self) -> None:
        COLLECTOR_PAUSE.catch_up()
        COLLECTOR_PAUSE.begin()

    def end_read(self) -> None:
        COLLECTOR_PAUSE.end()

    def hint(self, hints: bytes) -> None:
        if hints:
            self.start_reading(_HINT.iter_unpack(hints))

    def read_hinted(self, offset: int, to: memoryview, hints: bytes) -> int:
        # A lone small one tells nothing that the read does not, and would keep such reads from growing.
        if len(hints) > _HINT.size or len(to) >= _SMALL_BYTES:
            self.hint(hints)
        return self.read_into(offset, to, _SMALL_BYTES)


def _rest_all() -> None:
    for reader in list(_readers):
        reader.rest()


# Unlike atexit, this comes while threads can still start, and in the workers of multiprocessing too.
with suppress(RuntimeError):
    threading._register_atexit(_rest_all)  # type: ignore[attr-defined]
