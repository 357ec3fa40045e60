"""The least that a reader has to do: bring each result's bytes from storage into fresh memory."""

import mmap
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from inputs import Array

_PIECE_BYTES = 1 << 20
_CORES = len(os.sched_getaffinity(0))


class Way(NamedTuple):
    threads: int
    ask_first: bool = False  # for all pieces at once
    past_the_cache: bool = False


WAYS = [
    Way(1),
    Way(_CORES),
    Way(_CORES, ask_first=True),
    Way(8 * _CORES),
    Way(8 * _CORES, past_the_cache=True),
]


def _in_pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


def read_only_the_bytes(path: Path, sizes: Sequence[int], way: Way) -> Iterator[Array]:
    """Each result lies in one piece, at a place of its own in the file, and all are known in advance."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT * way.past_the_cache)
    if max(sizes) < _PIECE_BYTES:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
    memory = np.empty(sum(map(_in_pages, sizes)) + mmap.PAGESIZE, np.uint8)
    memory, room = memory[-memory.ctypes.data % mmap.PAGESIZE :], path.stat().st_size - max(sizes)
    results, pieces = [], []
    for number, size in enumerate(sizes):
        offset, length = _in_pages(room * number // len(sizes)), _in_pages(size)
        pages, memory = memory[:length], memory[length:]
        results.append(pages[:size])
        pieces += [(pages[at : at + _PIECE_BYTES].data, offset + at) for at in range(0, size, _PIECE_BYTES)]

    def read(thread: int) -> None:
        own = pieces[len(pieces) * thread // way.threads : len(pieces) * (thread + 1) // way.threads]
        for piece, offset in own if way.ask_first else []:
            os.posix_fadvise(descriptor, offset, len(piece), os.POSIX_FADV_WILLNEED)
        for piece, offset in own:
            os.preadv(descriptor, [piece], offset)

    with ThreadPoolExecutor(way.threads) as threads:
        list(threads.map(read, range(way.threads)))
    os.close(descriptor)
    yield from results
