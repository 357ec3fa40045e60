"""A rank's memory for blocks, and the thread that fills it while the last block is on its way."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from sds.core.planning.blocks import Box

Bytes = NDArray[np.uint8]

_PAGE_BYTES = 4096


def new_buffer(size: int) -> Bytes:
    """It begins at a page, which the kernel copies fastest. What is never touched takes no memory."""
    memory = np.empty(size + _PAGE_BYTES, np.uint8)
    return memory[-memory.__array_interface__["data"][0] % _PAGE_BYTES :][:size]


def view(buffer: Bytes, box: Box, element_bytes: int, offset: int = 0) -> Bytes:
    """The box, packed in the source's axis order behind `offset` elements, with a last axis of bytes."""
    return buffer[offset * element_bytes :][: box.elements * element_bytes].reshape(*box.size, -1)


class ReadAhead:
    """Runs the reads one at a time. Each begins when `advance` says that its buffer is free."""

    def __init__(self, reads: Iterable[Callable[[], None]]) -> None:
        self._reads, self._thread = iter(reads), ThreadPoolExecutor(1)
        self._running: Future[None]
        self.close = self._thread.shutdown
        self.advance()

    def advance(self) -> None:
        if read := next(self._reads, None):
            self._running = self._thread.submit(read)

    def wait(self) -> None:
        self._running.result()
