"""Fetches the metadata of an HDF5 file ahead of a program that goes from object to object.

HDF5 waits a round trip for each header and each node of an index. This follows the same addresses, many at
once. All that it does is guess: HDF5 and the parsers decide what the bytes mean.
"""

import struct
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from heapq import heappop, heappush

from sds.core.remote.collector import COLLECTOR_PAUSE
from sds.core.remote.fetcher import CONNECTIONS, Fetcher
from sds.core.remote.hdf5_addresses import Block, superblock

_FREE_MISSES = 4  # which opening one dataset may take
_REQUESTS_FOR_A_MISS = 64
_MOST_BYTES = 4 << 20


class Scout:
    def __init__(self, fetcher: Fetcher, size: int, keep: Callable[[int, bytes], None]) -> None:
        self._fetcher, self._size, self._keep = fetcher, size, keep
        self._requests = -_FREE_MISSES * _REQUESTS_FOR_A_MISS  # that it may still make
        self._bytes = _MOST_BYTES
        self._waiting = [(0, Block(0, 128, superblock))]  # a heap, as programs mostly go in the file's order
        self._seen = {0}
        self._running = threading.Lock()

    def note_miss(self) -> None:
        self._allow(_REQUESTS_FOR_A_MISS)

    def note_new_array(self) -> None:
        """Once it has begun, its own work spares the program the misses."""
        if self._bytes < _MOST_BYTES:
            self._allow(_REQUESTS_FOR_A_MISS // 2)

    def _allow(self, requests: int) -> None:
        self._requests += requests
        if self._has_work() and self._running.acquire(blocking=False):
            with suppress(RuntimeError):  # no thread can start
                threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._bytes = 0

    def _has_work(self) -> bool:
        is_welcome = self._fetcher.connections == CONNECTIONS and not self._fetcher.failure
        return bool(self._waiting) and self._requests > 0 and self._bytes > 0 and is_welcome

    def _run(self) -> None:
        asked = deque[Block]()
        with COLLECTOR_PAUSE:
            while asked or self._has_work():
                while len(asked) < self._fetcher.transport.spare_connections and self._has_work():
                    block = heappop(self._waiting)[1]
                    asked.append(block)
                    if fetched := self._fetcher.start_aside(block.address, block.address + block.length):
                        self._requests, self._bytes = self._requests - 1, self._bytes - fetched
                if asked:
                    self._follow(asked.popleft())
        self._running.release()

    def _follow(self, block: Block) -> None:
        if not (data := self._fetcher.await_started(block.address, block.address + block.length)):
            return
        self._keep(block.address, data)
        with suppress(struct.error, IndexError):  # it is not what it seemed
            for each in block.parse(data, block.address):
                if (
                    each.address < self._size
                    and 0 < each.length < self._bytes
                    and each.address not in self._seen
                ):
                    self._seen.add(each.address)
                    heappush(self._waiting, (each.address, each))
