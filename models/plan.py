"""Plans a round from a snapshot. Nothing here does I/O or changes its arguments.

It takes two steps, so that the server need not calibrate the storage for a round with nothing to weigh.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from sds.core.arrays.source import is_below
from sds.models import patterns
from sds.models.choice import Reason
from sds.models.compression import is_swollen
from sds.models.layouts import Layout
from sds.models.recommender import Conditions, Recommendation, Recommender
from sds.models.scope import Scope
from sds.models.series import find_series
from sds.models.supplements import as_families
from sds.models.table_queries import GroupName, regrouped
from sds.models.targets import ColumnGroup, Series, Target, dataset_key, in_files, target_of
from sds.models.time_steps import copy_place_in_archive
from sds.proto.array_pb2 import Dataset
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
    spare_bytes: int = 0  # of the budget
    ignored: Sequence[bytes] = ()  # files and folders that get no new replica


@dataclass(frozen=True)
class Agenda:
    """The traced reads, each under the array, group or series whose replica would serve it."""

    scope: Scope
    usages: Sequence[Usage]
    replicas: Sequence[Replica]
    buildable: frozenset[bytes]  # the keys of those that may get a new replica
    new_series: Mapping[bytes, Series]

    def source_paths(self) -> list[bytes]:
        """Of all that is to be weighed."""
        datasets = [usage.dataset for usage in self.usages if dataset_key(usage.dataset) in self.buildable]
        return [each.source.path for each in [*(r.manifest.dataset for r in self.replicas), *datasets]]


@dataclass(frozen=True)
class Plan:
    assessments: Sequence[Assessment]
    builds: Sequence[tuple[Target, Recommendation]]
    drops: Mapping[int, Event]  # by the replica's id
    doubtful: Mapping[bytes, "Doubt"]  # by dataset_key
    searched: Mapping[
        bytes, Sequence[Layout]
    ]  # likewise: what the search found, which takes most of the time


@dataclass(frozen=True)
class Doubt:
    """The plan rests on guesses about this dataset, and should be made again after a look at it."""

    dataset: Dataset  # in a file
    lacks_room: bool


def _carried_over(snapshot: Snapshot) -> dict[bytes, Usage]:
    """Patterns outlive a change to the file."""
    usages = {dataset_key(usage.dataset): usage for usage in snapshot.usages}
    result: dict[bytes, Usage] = {}
    for key, usage in usages.items():
        if (successor := snapshot.successors.get(key)) is None:
            result.setdefault(key, usage)
            continue
        new_key = dataset_key(successor)
        traced_since = new_key in usages and new_key not in snapshot.successors
        carried = deepcopy(usages[new_key]) if traced_since else Usage()
        carried.dataset.CopyFrom(successor)
        copy_place_in_archive(usage.dataset, carried.dataset)
        known = {pattern.key: pattern for pattern in carried.patterns}
        for pattern in (
            patterns.resized(each, usage.dataset.shape, successor.shape) for each in usage.patterns
        ):
            if pattern.key in known:
                patterns.add(known[pattern.key], pattern)
            else:
                carried.patterns.append(pattern)
        result[new_key] = carried
    return result


def make_agenda(snapshot: Snapshot) -> Agenda:
    scope, replicas = snapshot.scope, as_families(snapshot.replicas)
    manifests = [replica.manifest for replica in replicas]
    usages = regrouped(_carried_over(snapshot).values(), snapshot.groups)
    followed = {dataset_key(each) for each in snapshot.successors.values() if each is not None}
    gone = {key for key, successor in snapshot.successors.items() if successor is None}
    buildable = followed | {
        key
        for key, usage in usages.items()
        if usage.dataset in scope
        and key not in snapshot.building
        and key not in gone
        and snapshot.failed_builds.get(key) != usage.dataset.source.SerializeToString()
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
        scope=replace(scope, series_labels=frozenset(dataset.source.path for dataset in labelled)),
        usages=[*(usage for usage in apart if usage.patterns), *held, *(usage for usage, _ in new)],
        replicas=replicas,
        buildable=frozenset(buildable | new_series.keys()),
        new_series=new_series,
    )


def make_plan(agenda: Agenda, conditions: Conditions, with_transpositions: bool = False) -> Plan:
    """A build may take the room of any replica. With none, only replicas in the scope are dropped."""
    recommender = Recommender(conditions)
    everything = recommender.recommend(agenda.usages, agenda.replicas, agenda.buildable)
    in_scope = [each for each in everything if each.usage.dataset in agenda.scope]
    builds = [
        (agenda.new_series.get(dataset_key(each.usage.dataset)) or target_of(each.usage.dataset), each)
        for each in everything
        if each.to_build
    ]
    return Plan(
        assessments=[recommender.assessment(each, with_transpositions) for each in in_scope],
        builds=builds,
        drops=_unchosen(everything if builds else in_scope, agenda.replicas),
        doubtful={
            dataset_key(each.usage.dataset): doubt for each in everything if (doubt := _doubt(each, agenda))
        },
        searched={dataset_key(each.usage.dataset): each.searched for each in everything},
    )


def _doubt(recommendation: Recommendation, agenda: Agenda) -> Doubt | None:
    """Opening every source would be slow. A dataset far larger than its file may be mostly unwritten."""
    dataset = recommendation.usage.dataset
    reasons = {option.reason for option in recommendation.shortlist.options if option.replica_id is None}
    if not (reasons & {Reason.BUILD, Reason.NO_ROOM} or (reasons and is_swollen(dataset))):
        return None
    files = in_files(agenda.new_series.get(dataset_key(dataset)) or target_of(dataset))
    is_squeezed = any(option.layout.codec for option in recommendation.to_build)
    return Doubt(files[len(files) // 2], Reason.NO_ROOM in reasons or is_squeezed)


def superseded(agenda: Agenda, conditions: Conditions, spared: frozenset[bytes]) -> dict[int, Event]:
    """The drops of the replicas that lose to others which exist. Datasets with these keys keep theirs."""
    everything = Recommender(conditions).recommend(agenda.usages, agenda.replicas, buildable=frozenset())
    return _unchosen(
        [each for each in everything if dataset_key(each.usage.dataset) not in spared], agenda.replicas
    )


def _unchosen(recommendations: Sequence[Recommendation], replicas: Sequence[Replica]) -> dict[int, Event]:
    by_id = {replica.manifest.id: replica for replica in replicas}
    return {
        option.replica_id: Event(dropped=by_id[option.replica_id], reason=option.reason.value)
        for recommendation in recommendations
        for option in recommendation.shortlist.options
        if option.replica_id is not None and not option.chosen
    }
