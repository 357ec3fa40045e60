"""Carries replicas over to new versions of their files, as far as hashes prove the stored bytes the same."""

import os
import time
from collections import Counter
from collections.abc import Generator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from math import prod

from sds.core import native
from sds.core.arrays.source import is_below, is_current
from sds.core.errors import UnreadableError
from sds.core.home.paths import replica_name
from sds.core.text.wording import dataset_text
from sds.models.patterns import can_follow
from sds.models.targets import dataset_key
from sds.proto.array_pb2 import Box, Dataset, Hashes
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Event, Replica
from sds.server.analyzer import Analyzer
from sds.server.replicas.comparison import changed_boxes
from sds.server.replicas.freshness import SETTLING_WAITS, seconds_until_settled
from sds.server.replicas.replica_store import ReplicaStore
from sds.server.replicas.status import observed
from sds.server.replicas.successors import Successors

_MAX_OUTDATED_BOXES = 256
_MOST_OUTDATED = 0.5  # of a replica that is worth keeping
_SHARE_OF_TIME = 0.05  # that an unattended server spends on a file that keeps changing
_MISSING_ROUNDS = 60  # for which it waits for a trace to show where a file has gone


def _hull(boxes: Sequence[Box]) -> Box:
    start = [min(axis) for axis in zip(*(box.start for box in boxes), strict=True)]
    ends = [max(box.start[axis] + box.size[axis] for box in boxes) for axis in range(len(start))]
    return Box(start=start, size=[end - low for low, end in zip(start, ends, strict=True)])


def _carried(manifest: Manifest, dataset: Dataset, outdated: Sequence[Box]) -> Manifest | None:
    """The manifest of one array's replica, for that dataset. None if too little of it holds."""
    old, region = manifest.dataset, manifest.layout.region
    if (outdated or dataset.shape != old.shape) and manifest.layout.sort_by:
        return None
    per_box = -(-len(outdated) // _MAX_OUTDATED_BOXES) or 1
    outdated = [_hull(outdated[first : first + per_box]) for first in range(0, len(outdated), per_box)]
    if sum(prod(box.size) for box in outdated) > _MOST_OUTDATED * prod(region.size):
        return None
    result = deepcopy(manifest)
    result.dataset.CopyFrom(dataset)
    result.dataset.decode_factor, result.dataset.storage_factor = old.decode_factor, old.storage_factor
    del result.layout.outdated[:]
    result.layout.outdated.extend(outdated)
    if not manifest.supplements and (
        outdated or dataset.shape != old.shape or manifest.HasField("covered_region")
    ):
        covered = manifest.covered_region if manifest.HasField("covered_region") else region
        result.covered_region.start[:] = covered.start
        result.covered_region.size[:] = [
            new - start if start + size >= min(new, before) else size
            for start, size, before, new in zip(
                covered.start, covered.size, old.shape, dataset.shape, strict=True
            )
        ]
    return result


@dataclass
class _Round:
    successors: Successors
    unattended: bool
    followed: list[tuple[Dataset, Dataset]] = field(default_factory=list)


@dataclass
class Carrying:
    """What `Carrier.find` has proven, for `Carrier.apply`."""

    replicas: list[Replica]  # as they will then stand
    moves: list[tuple[Replica, Manifest]] = field(default_factory=list)
    successors: dict[bytes, Dataset] = field(default_factory=dict)  # by the key of the usage that follows
    not_before: dict[int, float] = field(default_factory=dict)  # these two by the replica's id
    missing: list[int] = field(default_factory=list)

    def notes(self) -> list[Event]:
        return [Event(note=_note(replica.manifest, manifest)) for replica, manifest in self.moves]


def _once_settled(dataset: Dataset, this: _Round) -> Dataset:
    for _ in range(0 if this.unattended else SETTLING_WAITS):
        time.sleep(seconds_until_settled([dataset]))
        seen, dataset = dataset.source, next(this.successors.of(dataset), dataset)
        if dataset.source == seen:
            return dataset
    raise UnreadableError("it is being written")


class Carrier:
    """Callers run one round at a time."""

    def __init__(self, store: ReplicaStore, analyzer: Analyzer, append_only: Sequence[bytes]) -> None:
        self._store, self._analyzer, self._append_only = store, analyzer, append_only
        self._not_before: dict[int, float] = {}  # these two by the replica's id
        self._rounds_missing = Counter[int]()

    def _outdated(self, replica: Replica, old: Dataset, hashes: Hashes, new: Dataset) -> list[Box] | None:
        """None if nothing is proven. Raises UnreadableError if that cannot be told just now."""
        same_members = not old.members or old.members == new.members  # a step has none listed
        if old.dtype != new.dtype or not same_members or len(old.shape) != len(new.shape):
            return None
        if any(
            start + size > side
            for start, size, side in zip(hashes.box.start, hashes.box.size, new.shape, strict=True)
        ):
            return None
        trusted = is_below(old.source.path, self._append_only) and native.has_only_grown(
            old.SerializeToString(), new.SerializeToString()
        )
        found = changed_boxes(new, hashes, replica.manifest.id, self._store.folder_of(replica), trusted)
        return list(replica.manifest.layout.outdated) if trusted and found is not None else found

    def _proven(
        self, replica: Replica, old: Dataset, hashes: Hashes, this: _Round
    ) -> tuple[Dataset, list[Box]] | None:
        for new in this.successors.of(old):
            if seconds_until_settled([new]):
                new = _once_settled(new, this)
            if replica.manifest.steps and new.shape != old.shape:
                continue
            if (outdated := self._outdated(replica, old, hashes, new)) is not None and (
                not outdated
                or (new.source.path == old.source.path and not replica.manifest.steps)
                or new.source.inode == old.source.inode
            ):
                return new, outdated
        return None

    def _new_manifest(self, replica: Replica, this: _Round) -> Manifest | None:
        manifest = replica.manifest
        if not manifest.steps:
            proven = self._proven(replica, manifest.dataset, manifest.hashes, this)
            if (carried := proven and _carried(manifest, *proven)) and proven:
                this.followed.append((manifest.dataset, proven[0]))
            return carried
        result = deepcopy(manifest)
        for step in result.steps:
            hopeful = step.hashes.encoding and not is_current(step.dataset.source)
            try:
                proven = self._proven(replica, step.dataset, step.hashes, this) if hopeful else None
            except UnreadableError:
                if replica.stale:
                    raise
                continue
            if proven and not proven[1]:
                this.followed.append((deepcopy(step.dataset), proven[0]))
                step.dataset.CopyFrom(proven[0])
                step.dataset.ClearField("members")
        return None if result == manifest else result

    def find(self, reviewed: Sequence[Replica], unattended: bool = False) -> Carrying:
        """It changes nothing. A replica whose file cannot be judged yet counts as unreachable."""
        found = Carrying(list(reviewed))
        hopeful = [
            replica
            for replica in reviewed
            if (replica.changed_paths or replica.unreachable_since)
            and (
                replica.manifest.hashes.encoding
                or any(step.hashes.encoding for step in replica.manifest.steps)
            )
        ]
        if not hopeful:
            return found
        traced = {dataset_key(usage.dataset): usage.dataset for usage in self._analyzer.usages()}
        this, waiting = _Round(Successors(traced.values()), unattended), set()
        for replica in hopeful:
            number, began = replica.manifest.id, time.time()
            try:
                if unattended and began < self._not_before.get(number, 0):
                    raise UnreadableError("it was compared a moment ago")
                if manifest := self._new_manifest(replica, this):
                    found.moves.append((replica, manifest))
                elif unattended and replica.stale and not any(map(os.path.lexists, replica.changed_paths)):
                    found.missing.append(number)
                    if self._rounds_missing[number] < _MISSING_ROUNDS:
                        waiting.add(number)
                found.not_before[number] = began + (time.time() - began) / _SHARE_OF_TIME
            except UnreadableError:
                waiting.add(number)
        for old, new in this.followed:
            read = traced.get(dataset_key(old))
            if read and can_follow(read, old) and read.source != new.source:
                found.successors[dataset_key(old)] = new
        manifests = {manifest.id: manifest for _, manifest in found.moves}
        found.replicas = [
            self._as_it_stands(each, manifests.get(each.manifest.id), each.manifest.id in waiting)
            for each in reviewed
        ]
        return found

    def apply(self, found: Carrying) -> None:
        self._store.move(found.moves)
        self._analyzer.carry_over(found.successors)
        self._not_before |= found.not_before
        self._rounds_missing.update(found.missing)

    def carry(self, reviewed: Sequence[Replica]) -> Generator[Event, None, list[Replica]]:
        self.apply(found := self.find(reviewed))
        yield from found.notes()
        return found.replicas

    def _as_it_stands(self, replica: Replica, manifest: Manifest | None, waits: bool) -> Replica:
        if manifest is not None:
            return observed(
                Replica(
                    manifest=manifest, bytes=replica.bytes, created=replica.created, pinned=replica.pinned
                )
            )
        if waits and replica.stale:
            replica = deepcopy(replica)
            changes = [os.lstat(path).st_ctime for path in replica.changed_paths if os.path.lexists(path)]
            replica.stale, replica.unreachable_since = False, max(changes, default=time.time())
        return replica


def _note(old: Manifest, new: Manifest) -> str:
    held = prod(new.layout.region.size)
    same = 1 - sum(prod(box.size) for box in new.layout.outdated) / held
    what = "its files" if new.steps else "its file"
    change = "moved" if new.dataset.source.path != old.dataset.source.path else "changed"
    return (
        f"Kept {replica_name(new.id)} of {dataset_text(new.dataset)}: {what} {change}, "
        f"but {'the data' if same == 1 else f'{min(same, 0.99):.0%} of the data'} in the replica did not."
    )
