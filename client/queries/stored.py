"""A table's columns as a replica holds them."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sds.client.queries.expression import Bounds
from sds.core import native
from sds.core.arrays.columns import Array, dtype_of, is_number, stored_bounds
from sds.proto.array_pb2 import Member
from sds.proto.replica_pb2 import Manifest

Spans = list[tuple[int, int]]  # of rows: the first, and the one after the last
ROW_NUMBER = "/"  # no column has this name


class TableReplica(NamedTuple):
    """One that the read path has found."""

    reader: native.TableReplica
    manifest: Manifest


class StoredColumns:
    """Reading raises DamagedError or OSError. A dataset with no members is the column `name`."""

    def __init__(self, replica: TableReplica, name: str = "") -> None:
        self._reader, manifest = replica
        dataset = self.dataset = manifest.dataset
        self.replica_id = manifest.id
        self.tile_rows = manifest.layout.tile[0]
        self._fields = self._reader.replica.fields
        members = {os.fsdecode(member.name): member for member in dataset.members if member.name}
        self._members = (
            members if not name else {name: Member(bytes=dataset.element_bytes, dtype=dataset.dtype)}
        )
        self.names = list(self._members)
        if manifest.layout.sort_by:
            offset, width = self._reader.replica.row_number_field
            self._members[ROW_NUMBER] = Member(offset=offset, bytes=width, dtype=f"'u{width}'")

    def holds(self, name: str) -> bool:
        return name in self._members and bool(self._members[name].dtype)

    def empty(self, name: str) -> Array:
        member = self._members[name]
        return np.empty((0, *member.shape), dtype_of(member.dtype))

    def bounds(self, name: str) -> Bounds | None:
        """By tile."""
        member = self._members[name]
        if (
            not is_number(dtype := dtype_of(member.dtype))
            or (member.offset, member.bytes) not in self._fields
        ):
            return None
        index = self._reader.read_index(self._fields.index((member.offset, member.bytes)))
        found = stored_bounds(index, dtype)
        return Bounds(*found) if found else None

    def read(self, names: Sequence[str], spans: Spans) -> dict[str, Array]:
        rows, columns, end = sum(last - first for first, last in spans), [], 0
        members = [self._members[name] for name in names]
        for member in members:
            columns.append((member.offset, member.bytes, end))
            end += -(-rows * member.bytes // 64) * 64
        packed = np.empty(end, np.uint8)
        self._reader.read_columns(spans, columns, packed)
        return {
            name: np.ndarray((rows, *member.shape), dtype_of(member.dtype), packed, place)
            for name, member, (_, _, place) in zip(names, members, columns, strict=True)
        }
