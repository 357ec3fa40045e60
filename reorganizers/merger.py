"""Builds one replica of many time steps (STAR): a transposition whose source is all of them, end to end.

Variables of the same files are built together, so that each file is opened once (BPAR).
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from sds.core.errors import SdsError
from sds.core.planning.blocks import Box
from sds.proto.array_pb2 import Dataset, Source
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.buffers import Bytes
from sds.reorganizers.dealing import FILES_AT_ONCE
from sds.reorganizers.exchange import ExchangingRank, Flow
from sds.reorganizers.hashes import Ledger
from sds.reorganizers.schedule import Joint
from sds.reorganizers.source_reader import SourceFile, SourceReader
from sds.reorganizers.team import Team, TeamError
from sds.reorganizers.tiles import TileWriter
from sds.reorganizers.transposer import firsts_of, transpose_from


class _Files:
    """Keeps the latest ones open. A change to one of them is told to all who have read from it."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._open: dict[bytes, SourceFile] = {}
        self._change: SdsError | None = None

    def _close_oldest(self) -> None:
        with closing(self._open.pop(next(iter(self._open)))) as file:
            try:
                file.check_unchanged()
            except SdsError as error:
                self._change = error

    def open(self, source: Source) -> SourceFile:
        if (key := source.SerializeToString()) not in self._open:
            if len(self._open) == FILES_AT_ONCE:
                self._close_oldest()
            if self._change:
                raise self._change
            self._open[key] = SourceFile(source, self._team)
        self._open[key] = self._open.pop(key)
        return self._open[key]

    def close(self) -> None:
        while self._open:
            self._close_oldest()

    def check_unchanged(self) -> None:
        self.close()
        if self._change:
            raise self._change


class _Steps:
    def __init__(self, manifest: Manifest, files: _Files, ledger: Ledger) -> None:
        self._manifest, self._files, self._ledger = manifest, files, ledger
        self._firsts, self.check_unchanged = firsts_of(manifest), files.check_unchanged
        self.chunks_read = 0

    def _in_steps(self, box: Box) -> Iterator[tuple[int, Box]]:
        at, end = box.start[0], box.start[0] + box.size[0]
        while at < end:
            number = bisect_right(self._firsts, at) - 1
            step, count = self._manifest.steps[number], min(end, self._firsts[number + 1]) - at
            part = Box((at - step.first, *box.start[1:]), (count, *box.size[1:]))
            added = len(box.size) - len(step.dataset.shape)  # 1 if time is a new axis
            yield number, Box(part.start[added:], part.size[added:])
            at += count

    def parts_of(self, box: Box) -> Iterator[tuple[Dataset, Box]]:
        return ((self._manifest.steps[number].dataset, part) for number, part in self._in_steps(box))

    def read(self, box: Box, out: Bytes) -> None:
        for number, part in self._in_steps(box):
            dataset = self._manifest.steps[number].dataset
            reader = SourceReader(self._files.open(dataset.source), dataset, self._ledger, number)
            reader.read(part, out)
            self.chunks_read += reader.chunks_read
            out = out[part.elements * dataset.element_bytes :]


def bid(manifest: Manifest) -> int:
    return int(bool(manifest.steps))


def build(team: Team, manifest: Manifest, folder: Path) -> None:
    ledger = Ledger(team, manifest)
    with closing(_Files(team)) as files:
        transpose_from(nullcontext(_Steps(manifest, files, ledger)), team, manifest, folder, ledger)


def _finish_together(team: Team, flows: Sequence[Flow], ledgers: Sequence[Ledger]) -> list[str]:
    """Collective. It is mostly waiting for storage, so each group finishes its replica at the same time."""
    for flow in flows:
        flow.attempt(flow.tiles.close)
    problems, rests = team.agree([flow.trouble.problem for flow in flows]), []
    for flow, ledger, problem in zip(flows, ledgers, problems, strict=True):
        try:
            if not problem:
                rests.append((flow, flow.tiles.gather(ledger, flow.holders[0])))
        except TeamError as error:
            flow.trouble.problem = str(error)
    for flow, rest in rests:
        flow.attempt(rest)
    return team.agree([flow.trouble.problem for flow in flows])


def build_together(
    team: Team, joint: Joint, manifests: Sequence[Manifest], folders: Sequence[Path]
) -> list[str]:
    """Collective. Returns each one's problem, if it has any."""
    ledgers = [Ledger(team, manifest) for manifest in manifests]
    with closing(_Files(team)) as files:
        with team.step():
            flows = [
                Flow(plan, holders, _Steps(manifest, files, ledger), TileWriter(team, manifest, folder))
                for plan, holders, manifest, ledger, folder in zip(
                    joint.plans, joint.holders, manifests, ledgers, folders, strict=True
                )
            ]
            rank = ExchangingRank(team, flows, firsts_of(manifests[0]), joint.relays)
        rank.run()
        del rank  # and with it the buffers
        with team.step():
            files.check_unchanged()
    team.chunks_read += sum(flow.source.chunks_read for flow in flows)
    return _finish_together(team, flows, ledgers)
