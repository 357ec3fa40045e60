"""One variable of a run of files, end to end on the first axis, as the read path gives it."""

import atexit
import os
import time
from collections.abc import Mapping
from functools import cache, partial
from hashlib import blake2b
from itertools import pairwise
from typing import Any

import numpy as np

from sds.client.archives import selections
from sds.client.archives.decoding import Decoding
from sds.client.archives.messages import unpack_dtype
from sds.client.archives.selections import Indices, Key
from sds.client.archives.sources import Source, open_in_turn
from sds.client.running.preload import settings_of
from sds.core import native
from sds.core.arrays.columns import Array, Dtype
from sds.core.home.deadline import ask_home
from sds.core.home.paths import Home
from sds.proto import archive_pb2 as pb

_STEPS_AT_ONCE = 2048  # each takes some kilobytes while it is read
_FLUSHED_AFTER_SECONDS = 0.02  # so that a notebook's last read is in the trace when it runs `sds optimize`
_VARIABLES = ("SDS_HOME", "SDS_ROUTE", "SDS_LOG")


@cache
def _read_path_for(_: tuple[str | None, ...]) -> native.ReadPath:
    path = native.ReadPath(ask_home(partial(settings_of, Home.from_environment())) or {})
    atexit.register(path.finish)
    return path


def read_path() -> native.ReadPath:
    """All archives of a process share one, and its cache."""
    return _read_path_for(tuple(map(os.environ.get, _VARIABLES)))


class Steps:
    """With `new_axis`, a step's length is how often it is repeated. Threads may read at once."""

    joined_axis = 0

    def __init__(self, plan: pb.Plan, sources: Mapping[int, Source], decoders: Mapping[str, Any]) -> None:
        self._plan, self._dtype = plan.steps, unpack_dtype(plan.steps.storage.dtype)
        self._sources = [sources[number] for number in plan.files]
        self._bounds = np.cumsum([0, *plan.steps.lengths])
        self._decoding = Decoding(plan.steps.name, plan.steps.decoding, decoders)
        self._opened: tuple[native.ReadPath, native.OpenArchive, Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def _open(self) -> tuple[native.ReadPath, native.OpenArchive, Array]:
        """And for each step, whether the read path may serve it."""
        if self._opened is None:
            label = os.fsencode(f"{self._sources[0].path}\0{self._sources[0].group}\0{self._plan.name}")
            number, path = int.from_bytes(blake2b(label, digest_size=8).digest()), read_path()
            paths = os.fsencode("\0".join(source.path for source in self._sources))
            archive = native.OpenArchive(
                path, number, self._plan.new_axis, self._plan.storage.descriptions, paths
            )
            trusted = np.array([source.identity is not None for source in self._sources])
            self._opened = path, archive, trusted & self._sources[0].can_decode(self._plan.storage.filters)
        return self._opened

    def _parts(self, rows: Indices, may_stride: bool) -> Array:
        """For each: the step, and the start, count and stride on its first axis."""
        first, last = (self._bounds.searchsorted([rows[0], rows[-1]], "right") - 1).tolist()
        bounds = self._bounds[first : last + 2]
        if isinstance(rows, range) and (may_stride or rows.step == 1):
            if first == last:  # as for each task of dask
                return np.array([[first, rows.start - bounds[0], len(rows), rows.step]])
            below = selections.count_below(rows, bounds)
            parts = np.empty((len(bounds) - 1, 4), np.int64)
            parts[:, 0], parts[:, 1] = (
                np.arange(first, last + 1),
                rows.start + rows.step * below[:-1] - bounds[:-1],
            )
            parts[:, 2], parts[:, 3] = below[1:] - below[:-1], rows.step
            return parts[parts[:, 2] > 0]
        runs = selections.runs(rows, bounds[:-1])
        steps = np.searchsorted(self._bounds, runs[:, 0], "right") - 1
        return np.column_stack([steps, runs[:, 0] - self._bounds[steps], runs[:, 1:]])

    def _read_stored(self, parts: Array, rows: Array, across: Key, blocks: Array) -> Array:
        ends = rows.cumsum()
        raw = np.empty((ends[-1], *map(len, across)), self._dtype)

        def read_by_caller(first: int, number: int) -> None:
            (step, *own), end = parts[first + number].tolist(), ends[first + number]
            key = [range(own[0], own[0] + own[1] * own[2], own[2]), *across] if own else across
            values = self._sources[step].read_stored(self._plan.name, key, raw.dtype)
            raw[end - rows[first + number] : end] = values

        (path, archive, may_serve), began = self._open(), time.monotonic()
        steps = list(dict.fromkeys(parts[:, 0].tolist()))
        readers = {step: remote.reader for step in steps if (remote := self._sources[step].remote)}
        served = may_serve[parts[:, 0]]
        for number in open_in_turn([self._sources[step] for step in steps]):
            served &= parts[:, 0] != steps[number]
        changes = np.flatnonzero(served[1:] != served[:-1]) + 1
        for first, end in pairwise(sorted({*range(0, len(parts), _STEPS_AT_ONCE), *changes, len(parts)})):
            if served[first]:
                to = raw[ends[first] - rows[first] : ends[end - 1]].view(np.uint8)
                held = self._sources[parts[first, 0]].last_descriptor
                archive.read(
                    parts[first:end], blocks, raw.itemsize, to, held, readers, partial(read_by_caller, first)
                )
            else:
                for number in range(first, end):
                    read_by_caller(0, number)
        if len(parts) > 1 or time.monotonic() - began > _FLUSHED_AFTER_SECONDS:
            path.flush()
        return raw

    def read(self, key: Key, dtype: Dtype) -> Array:
        blocks = selections.blocks(key[1:])
        parts = self._parts(key[0], may_stride=len(blocks) == 1)
        if not self._plan.new_axis:
            raw = self._read_stored(parts, parts[:, 2], key[1:], blocks)
            return self._decoding.apply(raw, parts[:, 0], parts[:, 2], dtype)
        steps, places = np.unique(np.repeat(parts[:, 0], parts[:, 2]), return_inverse=True)
        once = np.ones_like(steps)
        decoded = self._decoding.apply(
            self._read_stored(steps[:, None], once, key[1:], blocks), steps, once, dtype
        )
        return decoded if len(steps) == len(places) else decoded[places]
