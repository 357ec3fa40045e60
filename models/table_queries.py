"""Sees reads of the rows that a key chose as queries of a table."""

from collections.abc import Iterable, Mapping
from copy import deepcopy

from sds.core.arrays.netcdf import variable_name
from sds.models.targets import ColumnGroup, dataset_key
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Usage
from sds.proto.trace_pb2 import Axis, KeyShare, Pattern

GroupName = tuple[bytes, bytes]  # the file's path, and the group's in it


def _as_query(pattern: Pattern, dataset: Dataset, key: bytes) -> Pattern:
    rows, row_bytes = dataset.shape[0], pattern.member_bytes or dataset.element_bytes
    for extent in dataset.shape[1:]:
        row_bytes *= extent
    result = deepcopy(pattern)
    del result.axes[:]
    result.axes.append(Axis(length=rows, stride=1, block=1, high=rows))
    result.pieces, result.members, result.member_bytes = 1, pattern.members or 1, row_bytes
    result.key_shares.append(KeyShare(key=key, share=min(1, pattern.pieces * pattern.axes[0].length / rows)))
    return result


def group_of_key(pattern: Pattern, column: Dataset) -> GroupName | None:
    """Where the rows were chosen by a sibling of `column`, the group of both."""
    parent, _, key = pattern.key_dataset.rpartition(b"/")
    siblings = key and not pattern.key_member and parent == column.name.rpartition(b"/")[0]
    return (column.source.path, parent or b"/") if siblings else None


def _table_and_key(
    pattern: Pattern, dataset: Dataset, groups: Mapping[GroupName, ColumnGroup]
) -> tuple[Dataset, bytes] | None:
    if pattern.key_member:
        return dataset, pattern.key_member
    name = group_of_key(pattern, dataset)
    if name is None or name not in groups or not groups[name].has_column(dataset):
        return None
    key = groups[name].key_column(pattern.key_dataset.rpartition(b"/")[2])
    return None if key is None else (groups[name].dataset, key)


def regrouped(usages: Iterable[Usage], groups: Mapping[GroupName, ColumnGroup]) -> dict[bytes, Usage]:
    """By dataset_key, with such reads moved to their tables. The arguments stay as they are."""
    result = {dataset_key(usage.dataset): usage for usage in usages}
    if not any(each.key_dataset or each.key_shares for usage in result.values() for each in usage.patterns):
        return result
    result = deepcopy(result)
    for usage in (usage for usage in result.values() if usage.dataset.group):
        for share in (share for pattern in usage.patterns for share in pattern.key_shares):
            share.key = variable_name(share.key)  # a query may have used the stored name
    for usage in [usage for usage in result.values() if any(p.key_dataset for p in usage.patterns)]:
        for index in reversed(range(len(usage.patterns))):
            if found := _table_and_key(usage.patterns[index], usage.dataset, groups):
                query = _as_query(usage.patterns.pop(index), usage.dataset, found[1])
                result.setdefault(dataset_key(found[0]), Usage(dataset=found[0])).patterns.append(query)
    return result
