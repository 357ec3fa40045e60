"""Keeps the downloads of a rank ahead of its reads, across blocks and across files."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from sds.core.planning.blocks import Box
from sds.core.remote.urls import is_url
from sds.proto.array_pb2 import Dataset

_AHEAD_BYTES = 48 << 20  # once decoded
_AHEAD_PARTS = 256
_OPENINGS_AT_ONCE = 16

Read = Callable[[], None]


def _after(started: list[Future[object]], read: Read) -> None:
    wait(started)  # what they have failed at, the read meets again
    read()


def downloaded_ahead(reads: Iterable[tuple[Iterable[tuple[Dataset, Box]], Read]]) -> Iterator[Read]:
    """Each read comes with the parts that it takes. Those of local sources pass straight through."""
    waiting, size, count = deque[tuple[Read, int, int]](), 0, 0
    with ThreadPoolExecutor(_OPENINGS_AT_ONCE) as pool:
        for parts, read in reads:
            started, own_size = [], 0
            for dataset, box in parts:
                if not is_url(dataset.source.path):
                    break
                from sds.reorganizers.remote_source import start_download

                if (own_size := own_size + box.elements * dataset.element_bytes) <= _AHEAD_BYTES:
                    started.append(pool.submit(start_download, dataset, box))
            waiting.append((partial(_after, started, read), own_size, len(started)))
            size, count = size + own_size, count + len(started)
            while waiting and (not own_size or size > _AHEAD_BYTES or count > _AHEAD_PARTS):
                first, first_size, first_count = waiting.popleft()
                size, count = size - first_size, count - first_count
                yield first
        yield from (read for read, _, _ in waiting)
