"""Gathers all that a plan depends on. It opens sources, and changes nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sds.core import native
from sds.core.arrays.source import is_current
from sds.core.errors import SdsError
from sds.core.remote.urls import is_url
from sds.models.layouts import Layout
from sds.models.levels import with_reasons_to_drop
from sds.models.patterns import can_follow
from sds.models.plan import Agenda, Snapshot
from sds.models.recommender import Conditions
from sds.models.scope import Scope
from sds.models.table_queries import GroupName, group_of_key
from sds.models.targets import ColumnGroup, dataset_key, held_by
from sds.models.usages import carried_over
from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Event, Replica
from sds.server.access import ACCESS
from sds.server.analyzer.refusals import is_left_to_hdf5
from sds.server.evaluator.parts import Parts
from sds.server.replicas.status import is_idle


def _inspected(path: bytes, name: bytes, folders: Sequence[bytes] = ()) -> Dataset | None:
    from sds.server.inspection import inspect

    try:
        return inspect(path, name, folders=folders)
    except SdsError:
        return None  # the file may come back, and otherwise its patterns fade


def _successors(datasets: Iterable[Dataset], follow_changes: bool) -> dict[bytes, Dataset | None]:
    current: dict[bytes, bool] = {}
    successors = {}
    for dataset in datasets:
        if (source := dataset.source.SerializeToString()) not in current:
            current[source] = is_current(dataset.source)
        if current[source] and not (follow_changes and dataset.mapped.folders):  # which grows with its files
            continue
        # A program that opens its file for writing may stamp it each time, so no trace would ever be current.
        follow = follow_changes or dataset.opened_for_writing
        found = _inspected(dataset.source.path, dataset.name, dataset.mapped.folders) if follow else None
        if not current[source] or (found and found.shape != dataset.shape):
            successors[dataset_key(dataset)] = found if found and can_follow(dataset, found) else None
    return successors


def _linked(datasets: Iterable[Dataset], replicas: Iterable[Replica]) -> dict[bytes, Dataset]:
    """Reads through a hard link count for the replica that the file has under its other name."""

    def version(dataset: Dataset) -> tuple[int, ...]:
        source = dataset.source
        return source.inode, source.size, source.mtime_ns, source.ctime_ns, dataset.address

    manifests = (each.manifest for each in replicas if each.manifest.hashes.encoding)
    held = {version(manifest.dataset): manifest.dataset for manifest in manifests}
    return {
        dataset_key(each): twin
        for each in datasets
        if (twin := held.get(version(each))) and twin.source.path != each.source.path
    }


def _groups(names: Iterable[GroupName], replicas: Iterable[Replica]) -> dict[GroupName, ColumnGroup]:
    """A group that has a replica is known even while its file cannot be opened."""
    datasets = (replica.manifest.dataset for replica in replicas)
    replicated = {(each.source.path, each.name or b"/"): each for each in datasets if each.group}
    return {
        name: ColumnGroup(found) for name in names if (found := _inspected(*name) or replicated.get(name))
    }


def bytes_of(replicas: Iterable[Replica]) -> int:
    return sum(replica.bytes for replica in replicas)


def take_snapshot(
    parts: Parts,
    scope: Scope,
    pending: Sequence[Manifest],
    reviewed: Sequence[Replica],
    unattended: bool,
    proven_successors: Mapping[bytes, Dataset] = {},
) -> Snapshot:
    """Unattended, a changed file gets no new replica until it is read again, no build is retried, and no
    store is asked.
    """
    judged = list(with_reasons_to_drop(reviewed, parts.store.reason_to_drop))
    replicas = [each for each, reason in judged if not reason and not is_idle(each)]
    useless = [
        Event(dropped=each, reason=reason) for each, reason in judged if reason and scope.has(each.manifest)
    ]
    building = frozenset(dataset_key(d) for each in pending for d in [each.dataset, *held_by(each)])
    promised = sum(Layout.of(each.layout).stored_bytes(each.dataset.element_bytes) for each in pending)
    used, freed = bytes_of(reviewed), bytes_of(event.dropped for event in useless)
    refusals = parts.analyzer.refusals()
    traced = carried_over(parts.analyzer.usages(), proven_successors)
    allowed = {path for path in {usage.dataset.source.path for usage in traced} if not ACCESS.refusal(path)}
    usages = [u for u in traced if u.dataset.source.path in allowed and not is_left_to_hdf5(u, refusals)]
    successors = _successors(
        (u.dataset for u in usages if u.dataset in scope and dataset_key(u.dataset) not in building),
        follow_changes=not unattended,
    )
    successors |= _linked((usage.dataset for usage in usages), replicas)
    group_names = {
        name
        for usage in usages
        for pattern in usage.patterns
        if pattern.key_dataset
        and not (unattended and is_url(usage.dataset.source.path))
        and (name := group_of_key(pattern, successors.get(dataset_key(usage.dataset)) or usage.dataset))
    }
    return Snapshot(
        scope=scope,
        usages=usages,
        replicas=replicas,
        building=building,
        successors=successors,
        groups=_groups(group_names, replicas),
        failed_builds=dict(parts.attempted) if unattended else {},
        ignored=parts.ignored.paths(),
        idle=[each for each, reason in judged if not reason and is_idle(each)],
        useless=useless,
        spare_bytes=parts.file_system.budget(used) - used + freed - promised,
        promised_bytes=promised,
        may_download=not unattended,
    )


def conditions_of(parts: Parts, source_paths: Iterable[bytes]) -> Conditions:
    """The storage has to be calibrated."""
    calibration, model, settings = parts.organizer.calibration, parts.organizer.model, parts.settings
    assert calibration is not None and model is not None
    return Conditions(
        calibration=calibration,
        model=model,
        replica_striping=parts.file_system.replica_striping,
        targets=parts.file_system.osts,
        source_stripings=parts.file_system.stripings(source_paths),
        budget=parts.file_system.budget(parts.store.used_bytes()),
        tile_cache_bytes=settings.tile_cache,
        direct_threads=native.useful_threads() if settings.accelerate else 0,
        payback_runs=settings.payback_runs,
        codec=settings.chosen_codec,
        least_gain=settings.least_gain_percent / 100,
        max_size_ratio=settings.max_size_ratio,
        room=parts.file_system.room(),
        means=parts.organizer.usual_means(),
    )


def conditions_for(parts: Parts, agenda: Agenda) -> Conditions:
    """Idle replicas keep their share of the budget, and useless ones will have made room."""
    whole = conditions_of(parts, paths := agenda.source_paths())
    return replace(
        whole,
        budget=max(0, whole.budget - bytes_of(agenda.snapshot.idle)),
        room=whole.room + bytes_of(event.dropped for event in agenda.snapshot.useless),
        other_devices=parts.file_system.other_devices(
            {*paths, *(u.dataset.source.path for u in agenda.usages)}
        ),
    )
