"""Leaves the files open that dask's tasks would, where a slice of a large archive is read without them.

Only the files in xarray's cache are safe from being overwritten, so it matters which of them are read last.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from sds.client.archives.sources import Source, only_checking, open_in_turn
from sds.core.arrays.columns import Array

if TYPE_CHECKING:  # a slice of a single file is read without protobuf
    from sds.proto.archive_pb2 import Plan


class CacheOrder:
    """For an array whose files lie end to end on its first axis, or a slice of one."""

    def __init__(self, files: Array, sources: Mapping[int, Source]) -> None:
        self._files, self._sources = files, sources  # the file of each element, as a view

    @classmethod
    def of(cls, plan: "Plan", shape: Sequence[int], sources: Mapping[int, Source]) -> "CacheOrder":
        rows = np.repeat(plan.files[:], plan.steps.lengths[:]).reshape(-1, *[1] * (len(shape) - 1))
        return cls(np.broadcast_to(rows, shape), sources)

    def __getitem__(self, key: Any) -> "CacheOrder":
        return CacheOrder(self._files[(*key, ...)], self._sources)

    @contextmanager
    def as_for_tasks(self, chunks: Sequence[Sequence[int]]) -> Iterator[None]:
        """Of tasks that are alike, dask runs first those whose keys come last as text."""
        files = self._files[np.ix_(*(np.cumsum([0, *each[:-1]]) for each in chunks))]
        last_first = sorted(np.ndindex(files.shape), key=lambda index: str(("", *index)))
        in_turn = [
            self._sources[number] for number in dict.fromkeys(int(files[each]) for each in last_first)
        ][::-1]
        size = xr.get_options()["file_cache_maxsize"]
        with only_checking(len(in_turn) > size):
            yield
        open_in_turn(in_turn[-size:])
