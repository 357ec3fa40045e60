"""Finds what a dataset has become, once its file has changed or moved. Only hashes can prove the guess."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from sds.core.arrays.source import is_current
from sds.core.errors import SdsError, UnreadableError
from sds.proto.array_pb2 import Dataset, Source
from sds.server.access import ACCESS

_MAX_GUESSES = 4


def _paths_by_inode(folder: bytes) -> dict[int, bytes]:
    with suppress(OSError), os.scandir(folder) as entries:
        return {entry.inode(): entry.path for entry in entries}
    return {}


def _clues(source: Source) -> tuple[object, ...]:
    """A move or a copy keeps at least one of them."""
    return source.inode, (source.size, source.mtime_ns), (source.size, os.path.split(source.path)[1])


class Successors:
    """For one round."""

    def __init__(self, traced: Iterable[Dataset]) -> None:
        self._in_folder = cache(_paths_by_inode)
        self._traced = defaultdict(list)
        for dataset in traced:
            for key in _clues(dataset.source):
                self._traced[dataset.name, key].append(dataset.source)

    def _paths(self, dataset: Dataset) -> list[bytes]:
        source = dataset.source
        if os.path.lexists(source.path):
            return [source.path]
        renamed = self._in_folder(os.path.split(source.path)[0]).get(source.inode)
        elsewhere = [
            each.path
            for key in _clues(source)
            for each in self._traced[dataset.name, key][:_MAX_GUESSES]
            if is_current(each)
        ]
        return list(dict.fromkeys(filter(None, [renamed, *elsewhere])))[:_MAX_GUESSES]

    def of(self, dataset: Dataset) -> Iterator[Dataset]:
        """Raises UnreadableError if that cannot be told just now."""
        from sds.server.inspection import inspect

        for path in self._paths(dataset):
            if refusal := ACCESS.refusal(path):
                raise UnreadableError(refusal)
            try:
                yield inspect(path, dataset.name)
            except UnreadableError:
                raise
            except SdsError:
                continue
