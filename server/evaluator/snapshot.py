"""Looks up all that a plan depends on."""

from collections.abc import Iterable, Mapping, Sequence

from sds.core.arrays.source import is_current
from sds.core.errors import SdsError
from sds.models.patterns import can_follow
from sds.models.plan import Snapshot
from sds.models.scope import Scope
from sds.models.table_queries import GroupName, group_of_key
from sds.models.targets import ColumnGroup, dataset_key
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Replica, Usage
from sds.server.access import ACCESS


def _inspected(path: bytes, name: bytes, folders: Sequence[bytes] = ()) -> Dataset | None:
    from sds.server.inspection import inspect

    try:
        return inspect(path, name, classic=True, folders=folders)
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


def take_snapshot(
    scope: Scope,
    traced: Iterable[Usage],
    replicas: Sequence[Replica],
    building: frozenset[bytes],
    failed_builds: Mapping[bytes, bytes],
    follow_changes: bool,
) -> Snapshot:
    """It opens sources, and writes nothing."""
    usages = [usage for usage in traced if not ACCESS.refusal(usage.dataset.source.path)]
    successors = _successors(
        (u.dataset for u in usages if u.dataset in scope and dataset_key(u.dataset) not in building),
        follow_changes,
    )
    successors |= _linked((usage.dataset for usage in usages), replicas)
    group_names = {
        name
        for usage in usages
        for pattern in usage.patterns
        if pattern.key_dataset
        and (name := group_of_key(pattern, successors.get(dataset_key(usage.dataset)) or usage.dataset))
    }
    groups = _groups(group_names, replicas)
    return Snapshot(scope, usages, replicas, building, successors, groups, dict(failed_builds))
