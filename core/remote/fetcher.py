"""Fetches ranges of one version of an object: many at once, and joined where a gap is cheap."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import CancelledError, Future
from functools import partial

from sds.core.remote.collector import COLLECTOR_PAUSE
from sds.core.remote.pieces import GUARD, Piece, Pieces
from sds.core.remote.transports import Answer, ChangedError, Transport, Version
from sds.core.remote.urls import host_of

CONNECTIONS = 16
_PIECE_BYTES = 2 << 20  # take one connection about as long as a round trip does
_LEAST_JOINED_BYTES = 512 << 10
_GAP_BYTES = 64 << 10  # cost as much as one more request among many
_LEAST_GUESS_BYTES = 4 << 10
_LEAST_MISS_BYTES = 16 << 10
_MOST_MISS_BYTES = 16 << 20
_NEAR_BYTES = 2 << 20

Range = tuple[int, int]  # its start and its end

# A request may have failed as one of too many, so its host gets half as many, and then slowly more again.
_connections_by_host: dict[str, float] = {}


def _error_of(future: Future[Answer]) -> BaseException | None:
    """Waits for it. An exception that this raises is the program's, such as KeyboardInterrupt."""
    try:
        return future.exception()
    except CancelledError:
        return InterruptedError()


class Fetcher:
    """Thread-safe. Once it has a `failure` it fetches no more, and nothing of it is on its way."""

    def __init__(self, transport: Transport, version: Version) -> None:
        self.transport, self._version, self._host = transport, version, host_of(transport.url)
        self.pieces = Pieces()
        self.failure: BaseException | None = None
        self.misses = 0
        self._hinted = deque[Range]()
        self._hinted_bytes = 0
        self._flying: dict[Future[Answer], bool] = {}  # whether each counts against the connections
        self._last_misses = deque[Range](maxlen=64)

    @property
    def connections(self) -> int:
        """For hints. With none, they only tell what to join to a read."""
        return int(_connections_by_host.get(self._host, CONNECTIONS)) * self.transport.is_concurrent

    def hint(self, ranges: Iterable[Range]) -> None:
        with GUARD:
            for start, end in sorted(ranges):
                if start < (end := min(end, self._version.size)) and self.pieces.gaps(start, end):
                    self._hinted.append((start, end))
                    self._hinted_bytes += end - start
            self._dispatch()

    def _dispatch(self) -> None:
        while self._hinted and not self.failure and sum(self._flying.values()) < self.connections:
            for start, end in self.pieces.gaps(*self._take_hinted()):
                self._start(start, end)

    def _take_hinted(self) -> Range:
        hinted, connections = self._hinted, self.connections
        most = min(max(self._hinted_bytes // (connections or 1), _LEAST_JOINED_BYTES), 2 * _PIECE_BYTES)
        has_backlog = len(hinted) > 4 * connections
        start, end = hinted.popleft()
        if connections and end - start > 1.5 * _PIECE_BYTES:
            hinted.appendleft((start + _PIECE_BYTES, end))
            end = start + _PIECE_BYTES
        self._hinted_bytes -= end - start
        while hinted and hinted[0][0] >= start and hinted[0][1] - start <= most:
            low, high = hinted[0]
            if low - end > max((high - low) // 4, _GAP_BYTES * has_backlog):
                break
            hinted.popleft()
            self._hinted_bytes -= high - low
            end = max(end, high)
        return start, end

    def _start(self, start: int, end: int, counts: bool = True) -> Piece:
        self.pieces.add(piece := Piece(start, end))
        if self.transport.is_concurrent:
            self._submit(piece, counts)
        return piece

    def _submit(self, piece: Piece, counts: bool = True) -> Future[Answer]:
        etag = self._version.etag if self._version.is_strong else ""
        try:
            piece.future = future = self.transport.submit(piece.start, piece.end, etag)
        except RuntimeError as error:  # no thread can start
            piece.future = future = Future()
            future.set_exception(error)
        with GUARD:
            COLLECTOR_PAUSE.begin()
            self._flying[future] = counts
        future.add_done_callback(partial(self._arrived, piece))
        return future

    def _fault_of(self, piece: Piece, future: Future[Answer]) -> BaseException | None:
        if error := _error_of(future):
            return error
        data, version = future.result()
        if version != self._version:
            return ChangedError()
        if len(data) != piece.end - piece.start:
            return OSError("the answer has the wrong length")
        piece.data = data
        return None

    def _arrived(self, piece: Piece, future: Future[Answer]) -> None:
        with GUARD:
            del self._flying[future]
            allowed = _connections_by_host.get(self._host, CONNECTIONS)
            if fault := self._fault_of(piece, future):
                self.pieces.remove(piece)
                if not isinstance(fault, ChangedError | InterruptedError):
                    _connections_by_host[self._host] = max(1, allowed / 2)
            else:
                _connections_by_host[self._host] = min(CONNECTIONS, allowed + 0.5 / allowed)
                self._dispatch()
        COLLECTOR_PAUSE.end()

    def _widened(self, start: int, end: int) -> int:
        """Where a range that was not foreseen should end. Misses that follow or crowd each other grow."""
        near, size = 0, _LEAST_MISS_BYTES
        for low, high in self._last_misses:
            if low - _NEAR_BYTES < start < high + _NEAR_BYTES:
                near += high - low
            if high <= start <= high + (high - low) // 4:
                size = max(size, 2 * (high - low), min(4 * (high - low), 2 * _PIECE_BYTES))
        end = max(end, min(start + min(max(size, near // 2), _MOST_MISS_BYTES), self._version.size))
        self._last_misses.append((start, end))
        self.misses += 1
        return end

    def _start_missing(self, start: int, end: int, may_widen: bool) -> list[Piece]:
        """For a gap that a read has met."""
        if any(low < end and start < high for low, high in self._hinted):
            while not self.connections and self._hinted:
                if (taken := self._take_hinted())[0] <= start < taken[1]:
                    end = max(end, self.pieces.gaps(start, taken[1])[0][1])
                    break
        elif may_widen:
            end = self.pieces.gaps(start, self._widened(start, end))[0][1]
        step = max(_PIECE_BYTES, -(-(end - start) // (self.connections or 1)))
        return [self._start(at, min(at + step, end)) for at in range(start, end, step)]

    def start_aside(self, start: int, end: int) -> int:
        """For a guess, which must not hold up the hints. Returns the bytes that it has asked for."""
        with GUARD:
            gaps = [] if self.failure else self.pieces.gaps(start, min(end, self._version.size))
            for low, high in gaps:
                widest = min(max(high, low + _LEAST_GUESS_BYTES), self._version.size)
                self._start(*self.pieces.gaps(low, widest)[0], counts=False)
        return sum(max(high - low, _LEAST_GUESS_BYTES) for low, high in gaps)

    def await_started(self, start: int, end: int) -> bytes | None:
        """None unless all of it arrives."""
        with GUARD:
            found = list(self.pieces.within(start, end := min(end, self._version.size)))
        parts = []
        for piece in found:
            if (
                isinstance(piece, tuple)
                or (piece.future and self._fault_of(piece, piece.future))
                or not piece.data
            ):
                return None
            parts.append(piece.data[max(0, start - piece.start) : end - piece.start])
        return b"".join(parts)

    def _copy_out(self, start: int, end: int, to: memoryview) -> tuple[int, BaseException | None]:
        """Returns how far it has got."""
        with GUARD:
            if self.failure:
                return start, self.failure
            pieces: list[Piece] = []
            while (at := pieces[-1].end if pieces else start) < end:
                if isinstance(found := next(self.pieces.within(at, end)), Piece):
                    self.pieces.note_use(found)
                    pieces.append(found)
                else:
                    pieces += self._start_missing(*found, may_widen=found[1] == end)
        at = start
        for piece in (each for each in pieces if each.start < end):
            if piece.data is None and (fault := self._fault_of(piece, piece.future or self._submit(piece))):
                with GUARD:
                    self.pieces.remove(piece)
                return at, fault
            assert piece.data is not None
            stop = min(end, piece.end)
            to[at - start : stop - start] = memoryview(piece.data)[at - piece.start : stop - piece.start]
            at = stop
        return at, None

    def read_into(self, offset: int, to: memoryview) -> bool:
        """A request that fails is made once more, after the others, in case it was one too many."""
        at, end, failed_at = offset, offset + len(to), -1
        while at < end:
            at, fault = self._copy_out(at, min(end, at + CONNECTIONS * _PIECE_BYTES), to[at - offset :])
            if fault is None:
                continue
            if failed_at == at or self.failure or isinstance(fault, ChangedError | TimeoutError):
                with GUARD:
                    self.failure = self.failure or fault
                self._wait_for_all(cancel=isinstance(fault, TimeoutError))
                return False
            self._wait_for_all(cancel=False)
            failed_at = at
        return True

    def _wait_for_all(self, cancel: bool) -> None:
        with GUARD:
            flying = list(self._flying)
        for future in flying:
            future.cancel() if cancel else _error_of(future)

    def rest(self) -> None:
        """Gives up what is on its way, and its memory."""
        with GUARD:
            self._hinted.clear()
            self._hinted_bytes = 0
            self.pieces.remove_unpinned()
        self._wait_for_all(cancel=True)
