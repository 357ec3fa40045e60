"""What makes a dataset or a group a table that can be sorted, and which traced reads are queries of one."""

import os
from collections.abc import Iterable

from sds.core.errors import SdsError
from sds.core.netcdf import variable_name
from sds.core.wording import dataset_text, name_text, names_text
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Usage
from sds.proto.trace_pb2 import Axis, KeyShare, Pattern
from sds.server.catalog import dataset_key


def check_sortable(table: Dataset, key: bytes) -> None:
    from sds.core.columns import dtype_of, is_number

    about, members = f"cannot sort {dataset_text(table)}", {member.name: member for member in table.members}
    if not members or len(table.shape) > 1:
        raise SdsError(
            f"{about}: it is not a table; name a one-dimensional compound dataset, or a group of columns"
        )
    if key not in members:
        raise SdsError(
            f"{about}: it has no column {name_text(key)!r}; "
            f"it has {names_text(list(map(os.fsdecode, members)), os.fsdecode(key))}"
        )
    if not members[key].dtype or members[key].shape or not is_number(dtype_of(members[key].dtype)):
        raise SdsError(f"{about} by {name_text(key)}: a key has to be one integer or float of up to 8 bytes")


def _as_query(pattern: Pattern, dataset: Dataset, key: bytes) -> Pattern:
    rows, row_bytes = dataset.shape[0], pattern.member_bytes or dataset.element_bytes
    for extent in dataset.shape[1:]:
        row_bytes *= extent
    result = Pattern()
    result.CopyFrom(pattern)
    del result.axes[:]
    result.axes.append(Axis(length=rows, stride=1, block=1, high=rows))
    result.pieces, result.members, result.member_bytes = 1, pattern.members or 1, row_bytes
    result.key_shares.append(KeyShare(key=key, share=min(1, pattern.pieces * pattern.axes[0].length / rows)))
    return result


class Tables:
    """Made for one evaluation."""

    def __init__(self, replicated: Iterable[Dataset]) -> None:
        """A group that has a replica is known even while its file cannot be opened."""
        self._replicated = {(each.source.path, each.name or b"/"): each for each in replicated if each.group}
        self._groups: dict[tuple[bytes, bytes], Dataset | None] = {}

    def _group(self, column: Dataset, name: bytes) -> Dataset | None:
        from sds.server.inspection import inspect

        if (column.source.path, name) not in self._groups:
            try:
                self._groups[column.source.path, name] = inspect(column.source.path, name or b"/")
            except SdsError:
                self._groups[column.source.path, name] = self._replicated.get(
                    (column.source.path, name or b"/")
                )
        group = self._groups[column.source.path, name]
        holds = (
            group
            and group.source == column.source
            and any(m.address == column.address for m in group.members)
        )
        return group if holds else None

    def _table_and_key(self, pattern: Pattern, dataset: Dataset) -> tuple[Dataset, bytes] | None:
        if pattern.key_member:
            return dataset, pattern.key_member
        parent, _, key = pattern.key_dataset.rpartition(b"/")
        group = self._group(dataset, parent) if key and parent == dataset.name.rpartition(b"/")[0] else None
        named = (
            [m.name for m in group.members if (m.stored_name or m.name) == key and m.dtype] if group else []
        )
        return (group, named[0]) if group and named else None

    def regrouped(self, usages: Iterable[Usage]) -> dict[bytes, Usage]:
        """By dataset_key."""
        result = {dataset_key(usage.dataset): usage for usage in usages}
        for usage in (usage for usage in result.values() if usage.dataset.group):
            for share in (share for pattern in usage.patterns for share in pattern.key_shares):
                share.key = variable_name(share.key)  # a query may have used the stored name
        for usage in [usage for usage in result.values() if any(p.key_dataset for p in usage.patterns)]:
            for index in reversed(range(len(usage.patterns))):
                if found := self._table_and_key(usage.patterns[index], usage.dataset):
                    query = _as_query(usage.patterns.pop(index), usage.dataset, found[1])
                    result.setdefault(dataset_key(found[0]), Usage(dataset=found[0])).patterns.append(query)
        return result
