"""Decides which tasks of a job are built together, and by which ranks. Pure functions."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from sds.core.errors import SdsError
from sds.core.planning.plan import Passes, make_plan
from sds.core.planning.round_plan import Rounds, plan_joint_rounds
from sds.core.planning.shapes import Means, shapes_of
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.bundles import Group, partition


@dataclass(frozen=True)
class Joint:
    """Variables of the same files. All ranks read, and each variable has its own group of writers."""

    tasks: Sequence[int]
    plans: Sequence[Rounds]
    holders: Sequence[Sequence[int]]
    relays: bool


@dataclass(frozen=True)
class Schedule:
    """Its three parts follow each other."""

    joints: Sequence[Joint]
    shared: Sequence[int]  # tasks that need the memory of all ranks, to do without scratch files
    groups: Sequence[Group]  # which work at the same time


@dataclass(frozen=True)
class Scheduler:
    tasks: Sequence[Manifest]
    scheme: str
    nodes: Sequence[Hashable]  # of each rank
    means: Means

    def _groups(self, numbers: Sequence[int]) -> list[Group]:
        sizes = [
            prod(self.tasks[n].layout.region.size) * self.tasks[n].dataset.element_bytes for n in numbers
        ]
        groups = partition(self.scheme, sizes, self.nodes)
        return [Group(group.ranks, [numbers[place] for place in group.tasks]) for group in groups]

    def _joints(self, numbers: Sequence[int]) -> Iterator[Joint]:
        """Variables that do not fit a round together are tried by halves."""
        if len(numbers) < 2:
            return
        ranks = {number: group.ranks for group in self._groups(numbers) for number in group.tasks}
        holders, relays = [ranks[number] for number in numbers], self.scheme == "ips"
        lenient = replace(self.means, firm=False)
        variables = [shapes_of(self.tasks[n].dataset, self.tasks[n].layout, lenient) for n in numbers]
        if plans := plan_joint_rounds(variables, holders, self.means, relays):
            yield Joint(numbers, plans, holders, relays)
        else:
            yield from self._joints(numbers[: len(numbers) // 2])
            yield from self._joints(numbers[len(numbers) // 2 :])

    def _spills(self, number: int, ranks: int) -> bool:
        try:
            plan = make_plan(
                self.tasks[number].dataset, self.tasks[number].layout, replace(self.means, ranks=ranks)
            )
        except SdsError:  # its build will say so
            return False
        return isinstance(plan, Passes) and bool(plan.spills)

    def schedule(self, planned: Collection[int]) -> Schedule:
        """`planned` are the tasks that follow plan.py."""
        by_files, everyone = defaultdict(list), len(self.nodes)
        for number in planned if self.scheme != "serial" else ():
            if steps := self.tasks[number].steps:
                files = tuple((step.dataset.source.SerializeToString(), step.first) for step in steps)
                by_files[files, self.tasks[number].dataset.shape[0]].append(number)
        joints = [joint for numbers in by_files.values() for joint in self._joints(numbers)]
        left = sorted(set(range(len(self.tasks))).difference(*(joint.tasks for joint in joints)))
        shared = [
            number
            for group in self._groups(left)
            for number in group.tasks
            if number in planned
            and len(group.ranks) < everyone
            and self._spills(number, len(group.ranks))
            and not self._spills(number, everyone)
        ]
        return Schedule(joints, shared, self._groups(sorted(set(left) - set(shared))))
