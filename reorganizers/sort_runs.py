"""The rows that a rank has received for its buckets. What does not fit in memory goes to one scratch file."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sds.reorganizers.buffers import Bytes
from sds.reorganizers.scratch import read_exactly

Counts = NDArray[np.int64]

_WRITE_BYTES = 256 << 10


def edges_of(counts: Counts, first: int = 0) -> Counts:
    return np.concatenate([[first], first + np.cumsum(counts)])


class Runs:
    """A piece has its rows bucket by bucket, and so has a run, which is a full memory's pieces."""

    def __init__(self, rows: int, width: int, path: Callable[[], Path]) -> None:
        self._held, self._path = np.empty((rows, width), np.uint8), path
        self._pieces: list[Counts] = []  # where each bucket begins in `_held`, and where the last ends
        self._runs: list[Counts] = []  # likewise in the file

    @cached_property
    def _file(self) -> BinaryIO:
        return self._path().open("w+b", buffering=_WRITE_BYTES)

    def has_room_for(self, rows: int) -> bool:
        return bool((self._pieces[-1][-1] if self._pieces else 0) + rows <= len(self._held))

    def add(self, counts: Counts) -> Bytes:
        """The place for a piece with so many rows of each bucket."""
        self._pieces.append(edges := edges_of(counts, self._pieces[-1][-1] if self._pieces else 0))
        return self._held[edges[0] : edges[-1]]

    def spill(self) -> None:
        """Empties the memory, even if it fails."""
        pieces, self._pieces = self._pieces, []
        counts = sum(map(np.diff, pieces[1:]), np.diff(pieces[0]))
        self._runs.append(edges_of(counts, self._runs[-1][-1] if self._runs else 0))
        for bucket in range(len(counts)):
            self._file.writelines(self._held[edges[bucket] : edges[bucket + 1]].data for edges in pieces)
        self._file.flush()

    def gather(self, bucket: int, to: Bytes) -> None:
        """In the order in which the rows came."""
        for edges in self._runs:
            part, to = np.split(to, [edges[bucket + 1] - edges[bucket]])
            read_exactly(self._file.fileno(), part.reshape(-1), edges[bucket] * self._held.shape[1])
        for edges in self._pieces:
            part = self._held[edges[bucket] : edges[bucket + 1]]
            to[: len(part)], to = part, to[len(part) :]

    def close(self) -> None:
        if "_file" in vars(self):
            self._path().unlink()
            self._file.close()
