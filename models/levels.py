"""Keeps the replicas of a growing archive few, as a log-structured tree does its levels."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

from sds.models.targets import dataset_key
from sds.models.time_steps import MAX_STEPS
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Replica

MERGED = "a larger replica now holds what it did"
ORPHANED = "the replica that it supplemented is gone"

_GROWTH = 2  # a level stays apart if it has at least so many times the steps of the one being built


@dataclass(frozen=True)
class Level:
    """The replicas of one run of steps, in however many layouts."""

    replicas: Sequence[Replica]
    steps: Sequence[Dataset]  # those that are current

    @property
    def is_mostly_dead(self) -> bool:
        return 2 * len(self.steps) < len(self.replicas[0].manifest.steps)


def levels_of(replicas: Iterable[Replica]) -> list[Level]:
    """A replica of one array is a level of one step."""
    by_contents = defaultdict(list)
    for replica in replicas:
        by_contents[dataset_key(replica.manifest.dataset)].append(replica)
    levels = []
    for same in by_contents.values():
        manifest, changed = same[0].manifest, set(same[0].changed_paths)
        steps = [step.dataset for step in manifest.steps] or [manifest.dataset]
        levels.append(Level(same, [step for step in steps if step.source.path not in changed]))
    return levels


def to_absorb(new_steps: Sequence[Dataset], levels: Iterable[Level], spare_bytes: int) -> list[Level]:
    """Those that are to be built again, as one with the new steps. Both have to fit in the budget meanwhile.

    Each step is then built again only when its level grows by half, and levels at least double in size.
    """
    absorbed, count = [], len(new_steps)
    spare_bytes -= sum(prod(step.shape) * step.element_bytes for step in new_steps)
    for level in sorted(levels, key=lambda level: (not level.is_mostly_dead, len(level.steps))):
        size = sum(replica.bytes for replica in level.replicas)
        size = size * len(level.steps) // max(1, len(level.replicas[0].manifest.steps))
        due = (
            level.is_mostly_dead or len(level.steps) < _GROWTH * count or not level.replicas[0].manifest.steps
        )
        movable = not any(each.pinned or each.manifest.layout.sort_by for each in level.replicas)
        if due and movable and size <= spare_bytes and count + len(level.steps) <= MAX_STEPS:
            absorbed.append(level)
            count, spare_bytes = count + len(level.steps), spare_bytes - size
    return absorbed


def with_reasons_to_drop(
    replicas: Sequence[Replica], own_reason: Callable[[Replica], str]
) -> Iterator[tuple[Replica, str]]:
    """Empty for one that stays. A replica that was absorbed goes once its successor serves."""
    reasons = list(map(own_reason, replicas))
    staying = [replica for replica, reason in zip(replicas, reasons, strict=True) if not reason]
    successors = {number: each for each in staying if not each.withdrawn for number in each.manifest.replaces}
    ids = {replica.manifest.id for replica in staying}
    for replica, reason in zip(replicas, reasons, strict=True):
        successor, supplemented = successors.get(replica.manifest.id), replica.manifest.supplements
        if not reason and successor is not None and successor.pinned >= replica.pinned:
            reason = MERGED
        if not reason and supplemented and (supplemented not in ids or supplemented in successors):
            reason = ORPHANED
        yield replica, reason
