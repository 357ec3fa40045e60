"""The ranges of objects that have arrived or are on their way. All here needs `GUARD`."""

import os
import threading
from bisect import bisect_right, insort
from collections.abc import Iterator
from concurrent.futures import Future
from operator import attrgetter

from sds.core.remote.collector import COLLECTOR_PAUSE
from sds.core.remote.transports import Answer

_MOST_BYTES = 128 << 20  # of all objects together
_ENTRY_BYTES = 2048

_start_of = attrgetter("start")


class _Guard:
    """One for all objects, and never held across a wait."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        COLLECTOR_PAUSE.begin()
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        COLLECTOR_PAUSE.end()


GUARD = _Guard()
os.register_at_fork(after_in_child=GUARD.__init__)  # type: ignore[misc]


class Piece:
    __slots__ = "data", "end", "future", "is_pinned", "start"

    def __init__(self, start: int, end: int, data: bytes | None = None, is_pinned: bool = False) -> None:
        self.start, self.end, self.data, self.is_pinned = start, end, data, is_pinned
        self.future: Future[Answer] | None = None


class Pieces:
    """Of one object. They never overlap."""

    _by_age: dict[Piece, "Pieces"] = {}  # noqa: RUF012  (of all objects, without those that are pinned)
    _bytes = 0

    def __init__(self) -> None:
        self._ordered: list[Piece] = []

    def within(self, start: int, end: int) -> Iterator[Piece | tuple[int, int]]:
        """Those that overlap the range, and the gaps between them."""
        first = max(0, bisect_right(self._ordered, start, key=_start_of) - 1)
        for piece in self._ordered[first : bisect_right(self._ordered, end - 1, key=_start_of)]:
            if piece.end > start:
                if piece.start > start:
                    yield start, piece.start
                yield piece
                start = piece.end
        if start < end:
            yield start, end

    def gaps(self, start: int, end: int) -> list[tuple[int, int]]:
        return [each for each in self.within(start, end) if isinstance(each, tuple)]

    def add(self, piece: Piece) -> None:
        insort(self._ordered, piece, key=_start_of)
        if piece.is_pinned:
            return
        self._by_age[piece] = self
        Pieces._bytes += piece.end - piece.start + _ENTRY_BYTES
        while Pieces._bytes > _MOST_BYTES and len(self._by_age) > 1:
            oldest, owner = next(iter(self._by_age.items()))
            owner.remove(oldest)

    def fill(self, offset: int, block: bytes, is_pinned: bool) -> None:
        """Adds what it lacks of bytes that are at hand."""
        for start, end in self.gaps(offset, offset + len(block)):
            self.add(Piece(start, end, block[start - offset : end - offset], is_pinned))

    def note_use(self, piece: Piece) -> None:
        if self._by_age.pop(piece, None):
            self._by_age[piece] = self

    def remove(self, piece: Piece) -> None:
        """A read that has it in hand can still use it."""
        if self._by_age.pop(piece, None):
            Pieces._bytes -= piece.end - piece.start + _ENTRY_BYTES
            del self._ordered[bisect_right(self._ordered, piece.start, key=_start_of) - 1]

    def remove_unpinned(self) -> None:
        for piece in self._ordered[::-1]:
            self.remove(piece)
