"""Plans a round from a snapshot. Nothing here does I/O or changes its arguments.

An agenda comes first, so that the server need not calibrate the storage for a round with nothing to decide.
A draft then names the few sources that are worth opening, and the plan is made with what they show.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sds.core.arrays.source import is_below
from sds.core.remote.urls import is_url
from sds.models.assessments import assessment
from sds.models.choice import Reason
from sds.models.compression import SourceDetails, is_swollen
from sds.models.layouts import Layout
from sds.models.recommender import Conditions, Recommendation, Recommender
from sds.models.scope import Scope
from sds.models.search import compressed
from sds.models.series import find_series
from sds.models.supplements import Supplement, as_families, supplements_due
from sds.models.table_queries import GroupName, regrouped
from sds.models.targets import ColumnGroup, Series, Target, dataset_key, in_files, target_of
from sds.models.usages import carried_over
from sds.proto.array_pb2 import RATIO, Dataset
from sds.proto.service_pb2 import Assessment, Event, Replica, Usage


@dataclass(frozen=True)
class Snapshot:
    """What the catalog, the jobs and the sources said at one time. Keys are those of `dataset_key`."""

    scope: Scope
    usages: Sequence[Usage]
    replicas: Sequence[Replica]  # those that serve
    building: frozenset[bytes]
    # Those whose file has changed, with what it now has under the same name, if anything.
    successors: Mapping[bytes, Dataset | None]
    groups: Mapping[GroupName, ColumnGroup]
    failed_builds: Mapping[bytes, bytes]  # the encoded source, which is not tried again
    ignored: Sequence[bytes] = ()  # files and folders that get no new replica
    idle: Sequence[Replica] = ()  # those that are kept for when they can serve again
    useless: Sequence[Event] = ()  # the drops of the others, in the scope
    spare_bytes: int = 0  # of the budget, after those drops
    promised_bytes: int = 0  # to the replicas that are being built
    may_download: bool = True

    def may_build(self, key: bytes, dataset: Dataset) -> bool:
        has_failed = self.failed_builds.get(key) == dataset.source.SerializeToString()
        is_in_reach = self.may_download or not is_url(dataset.source.path)
        return dataset in self.scope and key not in self.building and not has_failed and is_in_reach


@dataclass(frozen=True)
class Agenda:
    """The traced reads, each under the array, group or series whose replica would serve it."""

    snapshot: Snapshot
    scope: Scope  # with the series that have a step in it
    usages: Sequence[Usage]
    replicas: Sequence[Replica]  # as families
    buildable: frozenset[bytes]  # the keys of those that may get a new replica
    new_series: Mapping[bytes, Series]

    def source_paths(self) -> list[bytes]:
        """Of all that has a replica, or may get one."""
        datasets = [usage.dataset for usage in self.usages if dataset_key(usage.dataset) in self.buildable]
        return [each.source.path for each in [*(r.manifest.dataset for r in self.replicas), *datasets]]

    def target(self, dataset: Dataset) -> Target:
        return self.new_series.get(dataset_key(dataset)) or target_of(dataset)


class SourceToOpen(NamedTuple):
    dataset: Dataset  # in a file
    lacks_room: bool
    layout: Layout  # the likeliest, as it would be with a codec


@dataclass(frozen=True)
class Draft:
    """It rests on traces alone, which do not tell how much of a dataset is stored."""

    agenda: Agenda
    conditions: Conditions
    recommendations: Mapping[bytes, Recommendation]

    def sources_to_open(self) -> Iterator[tuple[bytes, SourceToOpen]]:
        """Opening every source would be slow. A dataset far larger than its file may be mostly unwritten."""
        for key, each in self.recommendations.items():
            reasons = [option.reason for option in each.shortlist.options if option.replica_id is None]
            lacks_room = bool(
                {Reason.NO_ROOM, Reason.TOO_LARGE}.intersection(reasons)
                or (each.to_build and each.shortlist.outgrown_to)
                or any(option.layout.codec for option in each.to_build)
            )
            if lacks_room or Reason.BUILD in reasons or (reasons and is_swollen(each.usage.dataset)):
                new = (option for option in each.shortlist.options if option.replica_id is None)
                best = min(new, key=lambda option: (not option.chosen, sum(option.seconds)))
                files = in_files(self.agenda.target(each.usage.dataset))
                yield (
                    key,
                    SourceToOpen(
                        files[len(files) // 2], lacks_room, compressed(each.costs, best.layout, RATIO)
                    ),
                )


@dataclass(frozen=True)
class Plan:
    assessments: Sequence[Assessment] = ()
    builds: Sequence[tuple[Target, Recommendation]] = ()
    supplements: Sequence[Supplement] = ()
    drops: Mapping[int, Event] = field(default_factory=dict)  # by the replica's id
    drops_at_once: Sequence[Event] = ()  # those of them that need not wait for a build


def make_agenda(snapshot: Snapshot) -> Agenda:
    scope, replicas = snapshot.scope, as_families(snapshot.replicas)
    manifests = [replica.manifest for replica in replicas]
    usages = regrouped(carried_over(snapshot.usages, snapshot.successors), snapshot.groups)
    followed = {dataset_key(each) for each in snapshot.successors.values() if each is not None}
    gone = {key for key, successor in snapshot.successors.items() if successor is None}
    buildable = followed | {
        key for key, usage in usages.items() if key not in gone and snapshot.may_build(key, usage.dataset)
    }
    buildable -= {
        key for key, usage in usages.items() if is_below(usage.dataset.source.path, snapshot.ignored)
    }
    merged = [manifest for manifest in manifests if manifest.steps]
    apart, held, new = find_series(
        list(usages.values()),
        replicas,
        lambda usage: dataset_key(usage.dataset) in buildable,
        snapshot.spare_bytes,
    )
    new_series = {dataset_key(series.dataset): series for _, series in new}
    labelled = [*(each.dataset for each in new_series.values()), *(m.dataset for m in merged if scope.has(m))]
    return Agenda(
        snapshot=snapshot,
        scope=replace(scope, series_labels=frozenset(dataset.source.path for dataset in labelled)),
        usages=[*(usage for usage in apart if usage.patterns), *held, *(usage for usage, _ in new)],
        replicas=replicas,
        buildable=frozenset(buildable | new_series.keys()),
        new_series=new_series,
    )


def _unpromised(conditions: Conditions, snapshot: Snapshot) -> Conditions:
    return replace(conditions, budget=max(0, conditions.budget - snapshot.promised_bytes))


def make_draft(agenda: Agenda, conditions: Conditions) -> Draft:
    recommender = Recommender(_unpromised(conditions, agenda.snapshot))
    return Draft(agenda, conditions, recommender.recommend(agenda.usages, agenda.replicas, agenda.buildable))


def make_plan(draft: Draft, details: Mapping[bytes, SourceDetails], in_detail: bool = False) -> Plan:
    """A build may take the room of any replica. With none, only replicas in the scope are dropped."""
    agenda, found = draft.agenda, draft.recommendations
    conditions = _unpromised(draft.conditions, agenda.snapshot)
    if details:
        found = Recommender(conditions).recommend(
            agenda.usages, agenda.replicas, agenda.buildable, details, found
        )
    in_scope = [each for each in found.values() if each.usage.dataset in agenda.scope]
    builds = [(agenda.target(each.usage.dataset), each) for each in found.values() if each.to_build]
    drops = _unchosen(found.values() if builds else in_scope, agenda.replicas)
    awaited = {dataset_key(target.dataset) for target, _ in builds}
    return Plan(
        assessments=[assessment(each, conditions, in_detail) for each in in_scope],
        builds=builds,
        supplements=list(_supplements(agenda.snapshot, drops.keys())),
        drops=drops,
        drops_at_once=superseded(agenda, draft.conditions, drops.keys(), awaited) if drops else (),
    )


def _supplements(snapshot: Snapshot, dropped: Set[int]) -> Iterator[Supplement]:
    room = snapshot.spare_bytes
    for due in supplements_due(snapshot.replicas):
        dataset = due.of.manifest.dataset
        if due.of.manifest.id in dropped or is_below(dataset.source.path, snapshot.ignored):
            continue
        if snapshot.may_build(dataset_key(dataset), dataset) and (due.of.pinned or due.size <= room):
            room -= due.size
            yield due


def superseded(
    agenda: Agenda, conditions: Conditions, unwanted: Set[int], awaited: Set[bytes]
) -> list[Event]:
    """The drops of those in `unwanted` that lose to replicas which exist, not to planned ones.

    A dataset keeps all that it has while a replica of it is awaited or being built.
    """
    spared = agenda.snapshot.building | awaited
    found = Recommender(conditions).recommend(agenda.usages, agenda.replicas, buildable=frozenset())
    losers = _unchosen((each for key, each in found.items() if key not in spared), agenda.replicas)
    return [event for number, event in losers.items() if number in unwanted]


def _unchosen(recommendations: Iterable[Recommendation], replicas: Sequence[Replica]) -> dict[int, Event]:
    by_id = {replica.manifest.id: replica for replica in replicas}
    return {
        option.replica_id: Event(dropped=by_id[option.replica_id], reason=option.reason.value)
        for recommendation in recommendations
        for option in recommendation.shortlist.options
        if option.replica_id is not None and not option.chosen
    }
