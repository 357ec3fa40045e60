"""Hashes the stored bytes that a replica is built from, so that it can outlive a change to its file."""

import os
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sds.core import native
from sds.core.arrays.source import is_below
from sds.core.planning.blocks import Box, Grid
from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.team import Team

_LEAST_HASHES_PER_WRITER = 1 << 16  # whole pages, which hosts do not share


def _count_cells(dataset: Dataset, box: Box) -> int:
    return Grid((0,) * len(box.size), tuple(native.cell_shape(dataset.SerializeToString()))).count(box)


class Ledger:
    """The hashes that one rank has taken while it read. A replica of one dataset has just step 0."""

    def __init__(self, team: Team, manifest: Manifest) -> None:
        self._team, self._manifest, self.seed = team, manifest, manifest.id
        self._region = Box(tuple(manifest.layout.region.start), tuple(manifest.layout.region.size))
        datasets = [step.dataset for step in manifest.steps]
        self._boxes = [Box((0,) * len(each.shape), tuple(each.shape)) for each in datasets] or [self._region]
        datasets = datasets or [manifest.dataset]
        self._left_out = [is_below(each.source.path, team.append_only) for each in datasets]
        counts = map(_count_cells, datasets, self._boxes)
        self._firsts = [0, *accumulate(n * (not out) for n, out in zip(counts, self._left_out, strict=True))]
        self._descriptions: dict[int, bytes] = {}
        self._failed: set[int] = set()
        self._taken = [np.empty((0, 3), np.uint64)]  # a cell's number, and the two halves of its hash

    def _widened(self, part: Box, whole: Box) -> Box:
        """All of a step is hashed, even if the replica holds only a region of it."""
        if not self._manifest.steps:
            return part
        start, end = list(part.start), list(map(int.__add__, *part))
        for axis in range(-1, -min(len(start), len(self._region.size) - 1) - 1, -1):
            if start[axis] == self._region.start[axis]:
                start[axis] = 0
            if end[axis] == self._region.start[axis] + self._region.size[axis]:
                end[axis] = whole.size[axis]
        return Box(tuple(start), tuple(map(int.__sub__, end, start)))

    def note(self, step: int, reader: native.BlockReader | None, box: Box) -> None:
        """After a read of the box. Where the stored bytes are not found, the build goes without hashes."""
        whole = self._boxes[step]
        part = self._widened(box, whole)
        try:
            if reader is None:
                raise native.DamagedError
            if part.start == whole.start:
                self._descriptions[step] = reader.describe(whole)
            if not self._left_out[step]:
                numbers, hashes = (np.frombuffer(each, np.uint64) for each in reader.hash(part, whole))
                self._taken.append(np.column_stack([numbers + self._firsts[step], hashes.reshape(-1, 2)]))
        except (native.DamagedError, OSError):
            self._failed.add(step)

    def _own_stretch(self) -> tuple[int, NDArray[np.uint64]]:
        """Collective. The number of the first hash that this rank is to write, and the hashes."""
        team, total, taken = self._team, self._firsts[-1], np.concatenate(self._taken)
        each = -(-total // (team.size * _LEAST_HASHES_PER_WRITER)) * _LEAST_HASHES_PER_WRITER
        taken = taken[np.argsort(taken[:, 0])]
        edges = np.searchsorted(taken[:, 0], np.arange(team.size + 1, dtype=np.uint64) * each)
        taken = np.concatenate(team.comm.alltoall([taken[first:end] for first, end in pairwise(edges)]))
        first = min(total, team.rank * each)
        hashes = np.zeros((min(each, total - first), 2), np.uint64)
        hashes[taken[:, 0] - first] = taken[:, 1:]
        return first, hashes

    def finish(self, path: Path, finisher: int) -> None:
        """Collective. It fills in the descriptions in that rank's manifest."""
        team, manifest = self._team, self._manifest
        failed = set().union(*team.comm.allgather(self._failed))
        for descriptions in team.comm.gather(self._descriptions, finisher) or []:
            for step in descriptions.keys() - failed:
                hashes = manifest.steps[step].hashes if manifest.steps else manifest.hashes
                hashes.ParseFromString(descriptions[step])
                hashes.first, hashes.left_out = self._firsts[step], self._left_out[step]
        if len(failed) == len(self._boxes):
            return
        first, own = self._own_stretch()
        with team.step():
            if own.size:
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:  # noqa: PTH123
                    file.seek(first * native.HASH_BYTES)
                    file.write(own.data)
                    file.flush()
                    os.fsync(file.fileno())
