"""Builds one replica of many time steps (STAR): a transposition whose source is all of them, end to end."""

from bisect import bisect_right
from contextlib import closing
from math import prod
from pathlib import Path

from sds.proto.array_pb2 import Source
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.blocks import Box
from sds.reorganizers.classic_reader import ClassicFile
from sds.reorganizers.source_reader import Bytes, SourceFile, open_source
from sds.reorganizers.team import Team
from sds.reorganizers.transposer import transpose_from


class _Steps:
    """It has one file open at a time."""

    def __init__(self, manifest: Manifest, threads: int) -> None:
        self._manifest, self._threads = manifest, threads
        self._firsts = [step.first for step in manifest.steps] + [manifest.dataset.shape[0]]
        self._open: tuple[Source, SourceFile | ClassicFile] | None = None
        self.chunks_read = 0

    def _file(self, source: Source) -> SourceFile | ClassicFile:
        if self._open is None or self._open[0] != source:
            self.check_unchanged()
            self.close()
            self._open = source, open_source(source)
        return self._open[1]

    def read(self, box: Box, out: Bytes) -> None:
        at, end = box.start[0], box.start[0] + box.size[0]
        row_bytes = prod(box.size[1:]) * self._manifest.dataset.element_bytes
        while at < end:
            number = bisect_right(self._firsts, at) - 1
            step, count = self._manifest.steps[number], min(end, self._firsts[number + 1]) - at
            part = Box((at - step.first, *box.start[1:]), (count, *box.size[1:]))
            added = len(box.size) - len(step.dataset.shape)  # 1 if time is a new axis
            reader = self._file(step.dataset.source).reader(step.dataset.name, self._threads)
            reader.read(Box(part.start[added:], part.size[added:]), out[(at - box.start[0]) * row_bytes :])
            self.chunks_read += reader.chunks_read
            at += count

    def check_unchanged(self) -> None:
        if self._open is not None:
            self._open[1].check_unchanged()

    def close(self) -> None:
        if self._open is not None:
            self._open[1].close()
        self._open = None


def bid(manifest: Manifest) -> int:
    return int(bool(manifest.steps))


def build(team: Team, manifest: Manifest, folder: Path) -> None:
    transpose_from(lambda: closing(_Steps(manifest, team.threads)), team, manifest, folder)
