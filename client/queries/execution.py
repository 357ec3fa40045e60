"""Answers a query from a sorted replica, else with the bounds of tiles, else by a scan."""

import fcntl
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import prod
from typing import TYPE_CHECKING, Protocol

import numpy as np

from sds.client.queries.decoding import decoded, stored_values_warning
from sds.client.queries.expression import Bounds, Condition
from sds.client.queries.stored import ROW_NUMBER, Spans, StoredColumns, TableReplica
from sds.client.queries.tracing import trace_query
from sds.core import native
from sds.core.arrays.columns import Array, is_number
from sds.core.arrays.source import source_behind
from sds.core.errors import SdsError
from sds.core.text.wording import name_text, names_text
from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Manifest

if TYPE_CHECKING:
    from sds.core.arrays.packing import Packing

Result = dict[str, Array]

_BATCH_BYTES = 16 << 20
_SAMPLED_ROWS = 1 << 16


class Columns(Protocol):
    dataset: Dataset
    tile_rows: int

    def empty(self, name: str) -> Array: ...
    def bounds(self, name: str) -> Bounds | None: ...
    def read(self, names: Sequence[str], spans: Spans) -> Result: ...


class _Plan:
    """Which rows have to be read, given who holds each column."""

    def __init__(
        self, holders: Mapping[str, Columns], condition: Condition, outputs: Sequence[str] | None
    ) -> None:
        self._holders, self._condition = holders, condition
        self.tested = condition.columns(holders)
        self.outputs = list(
            dict.fromkeys([name for name in holders if name != ROW_NUMBER] if outputs is None else outputs)
        )
        self.needed = list(dict.fromkeys([*self.tested, *self.outputs]))
        self._check()
        self.rows = holders[self.tested[0]].dataset.shape[0]
        self.row_bytes = sum(prod(each.shape[1:]) * each.itemsize for each in map(self._empty, self.needed))
        self.spans = self._candidate_spans()
        self.share = sum(end - first for first, end in self.spans) / max(self.rows, 1)
        self._sampled: list[Result] = []

    def _empty(self, name: str) -> Array:
        return self._holders[name].empty(name)

    def _check(self) -> None:
        for name in self.needed:
            if name not in self._holders or name == ROW_NUMBER:
                raise SdsError(
                    f"the table has no column {name!r}; "
                    f"it has {names_text([n for n in self._holders if n != ROW_NUMBER], name)}"
                )
        if not self.tested:
            raise SdsError("the condition names no column; write it like: energy > 6.9")
        for name in self.tested:
            if self._empty(name).ndim > 1 or self._empty(name).dtype.kind not in "biufS":
                raise SdsError(
                    f"the column {name!r} cannot be compared; "
                    "only single numbers and fixed-length strings can"
                )
        lengths = {self._holders[name].dataset.shape[0]: name for name in self.needed}
        if len(lengths) > 1:
            found = " and ".join(f"{name} has {rows:,} rows" for rows, name in lengths.items())
            raise SdsError(f"the columns differ in length: {found}; ask for columns of one length")
        # A mistake shows even if no row is read.
        self._condition.mask({name: self._empty(name) for name in self.tested})

    def _candidate_spans(self) -> Spans:
        found = {name: self._holders[name].bounds(name) for name in self.tested}
        sides = {name: self._holders[name].tile_rows for name, bounds in found.items() if bounds}
        edges = [np.arange(0, self.rows, side) for side in set(sides.values())] or [
            np.zeros(min(self.rows, 1), int)
        ]
        starts = edges[0] if len(edges) == 1 else np.unique(np.concatenate(edges))
        for name, bounds in found.items():
            if bounds and len(edges) > 1:
                found[name] = Bounds(*(each[starts // sides[name]] for each in bounds))
        wanted = np.concatenate([[False], self._condition.may_hold(found, len(starts)), [False]])
        turns = np.append(starts, self.rows)[np.flatnonzero(wanted[1:] != wanted[:-1])].tolist()
        return list(zip(turns[::2], turns[1::2], strict=True))

    def _batches(self) -> Iterator[Spans]:
        """They are cut between chunks, so that none is decoded twice."""
        side = max(self._holders[name].tile_rows for name in self.needed)
        most = max(1, _BATCH_BYTES // self.row_bytes // side) * side
        batch, rows = [], 0
        for first, end in self.spans:
            while first < end:
                batch.append((first, min(end, (first // most + 1) * most)))
                rows, first = rows + batch[-1][1] - first, batch[-1][1]
                if rows >= most:
                    yield batch
                    batch, rows = [], 0
        if batch:
            yield batch

    def run(self, sampling: bool = False) -> Result:
        by_holder = defaultdict(list)
        in_key_order = ROW_NUMBER in self._holders
        kept = [*self.outputs, *[ROW_NUMBER] * in_key_order]
        for name in dict.fromkeys([*self.tested, *kept]):
            by_holder[self._holders[name]].append(name)
        testing = {self._holders[name] for name in self.tested}
        parts: list[Result] = []
        for spans in self._batches():
            values = {n: v for holder in testing for n, v in holder.read(by_holder[holder], spans).items()}
            hits = np.flatnonzero(self._condition.mask(values))
            if sampling:
                step = 1 + int(self.rows * self.share) // _SAMPLED_ROWS
                self._sampled.append({name: values[name][::step].copy() for name in self.tested})
            if not len(hits):
                continue
            for holder in by_holder.keys() - testing:
                values |= holder.read(by_holder[holder], spans)
            if in_key_order:
                hits = hits[np.argsort(values[ROW_NUMBER][hits])]
            parts.append({name: values[name].take(hits, axis=0) for name in kept})
        if len(parts) < 2:
            return {name: parts[0][name] if parts else self._empty(name) for name in self.outputs}
        joined = {
            name: np.concatenate([part.pop(name) for part in parts], dtype=self._empty(name).dtype)
            for name in kept
        }
        if in_key_order:
            order = np.argsort(joined.pop(ROW_NUMBER), kind="stable")
            return {name: joined.pop(name).take(order, axis=0) for name in self.outputs}
        return joined

    def key_shares(self) -> dict[str, float]:
        """For each tested column, the share of rows that its values alone do not rule out."""
        shares = dict.fromkeys(self.tested, self.share)
        for name in self.tested:
            if not is_number(self._empty(name).dtype):
                shares[name] = 1
            elif self._sampled:
                values = np.concatenate([sample[name] for sample in self._sampled])
                known = dict.fromkeys(self.tested) | {name: Bounds(values, values, False)}
                shares[name] *= float(self._condition.may_hold(known, len(values)).mean())
        return shares


class _Query:
    def __init__(
        self, path: bytes, name: bytes, condition: Condition, outputs: Sequence[str] | None, decode: bool
    ) -> None:
        self._decode = decode
        self._packings: dict[str, Packing] = {}  # of the columns to decode
        self.undecoded: dict[str, Sequence[str]] = {}  # the packed columns used as stored, and by what
        self._path, self._name, self._condition, self._outputs = path, name, condition, outputs
        self._read_path, self._began = native.ReadPath(), time.perf_counter()

    @contextmanager
    def replicas(self) -> Iterator[list[TableReplica]]:
        """Opening the file shows the right to read it, and its lock that HDF5 is not writing it."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise SdsError(
                f"cannot open {name_text(self._path)}: {error.strerror}; check the path"
            ) from error
        try:
            source = source_behind(descriptor).SerializeToString()
            listed = [] if _is_locked(descriptor) else self._read_path.table_replicas(source, descriptor)
            found = [TableReplica(each, Manifest.FromString(each.manifest)) for each in listed]
            yield [each for each in found if _has_column_names(each.manifest.dataset)]
        finally:
            os.close(descriptor)

    def _uses(self, column: str) -> bool:
        return self._outputs is None or column in self._outputs or column in self._condition.names

    def _plan(self, holders: Mapping[str, Columns]) -> _Plan:
        return _Plan(decoded(holders, self._packings), self._condition, self._outputs)

    def _trace(self, table: Dataset, plan: _Plan, shares: Mapping[str, float], replica_id: int) -> None:
        seconds = time.perf_counter() - self._began
        trace_query(self._read_path, table, plan.needed, plan.row_bytes, shares, seconds, replica_id)

    def _from_sorted(self, replicas: Sequence[TableReplica]) -> Result | None:
        plans = []
        for replica in replicas:
            stored, key = StoredColumns(replica), os.fsdecode(replica.manifest.layout.sort_by)
            needed = [
                *self._condition.columns(stored.names),
                *(stored.names if self._outputs is None else self._outputs),
            ]
            tests_key = key in self._condition.names
            if all(map(stored.holds, needed)) and replica.reader.pays_for(0, tests_key):
                plan = self._plan(dict.fromkeys([*stored.names, ROW_NUMBER], stored))
                if replica.reader.pays_for(round(plan.share * plan.rows), tests_key):
                    plans.append((plan, key, stored))
        if not plans:
            return None
        plan, key, stored = min(plans, key=lambda each: each[0].share)
        result = plan.run()
        self._trace(
            stored.dataset, plan, dict.fromkeys(plan.tested, 1.0) | {key: plan.share}, stored.replica_id
        )
        return result

    def answer(self, replicas: Sequence[TableReplica]) -> Result:
        named = [each for each in replicas if _answers_by_name(each.manifest, self._name)]
        listed = {
            os.fsdecode(member.name): member.packed_by
            for each in named
            for member in each.manifest.dataset.members
            if member.packed_by
        }
        self.undecoded = {name: packed_by for name, packed_by in listed.items() if self._uses(name)}
        named = [] if self._decode and self.undecoded else named
        if (result := self._from_sorted(named)) is not None:
            return result
        from sds.client.queries import original

        with original.open_file(self._path) as file:
            table, columns = original.open_table(
                file, self._name, [*self._condition.names, *(self._outputs or ())]
            )
            packed = {n: by for n, column in columns.items() if self._uses(n) and (by := column.packed_by())}
            self._packings = {name: columns[name].packing() for name in packed if self._decode}
            self.undecoded = {} if self._decode else dict(packed)
            others = [
                each for each in _held(table, replicas) if each.manifest.layout.sort_by and each not in named
            ]
            if (result := self._from_sorted(others)) is not None:
                return result
            holders: dict[str, Columns] = dict(columns)
            for holder in set(columns.values()):
                unsorted = [
                    each for each in _held(holder.dataset, replicas) if not each.manifest.layout.sort_by
                ]
                if unsorted:
                    best = max(unsorted, key=lambda each: each.manifest.layout.split_fields)
                    stored = StoredColumns(best, holder.own_name)
                    holders |= {name: stored for name in holder.names if stored.holds(name)}
            plan = self._plan(holders)
            result = plan.run(sampling=True)
            table.shape[:] = [plan.rows]
            table.element_bytes = sum(holder.row_bytes for holder in set(columns.values()))
            sortable = table.group or not next(iter(columns.values())).own_name
            shares = plan.key_shares() if sortable else dict.fromkeys(plan.tested, 1.0)
            ids = [
                each.replica_id if isinstance(each, StoredColumns) else 0
                for each in map(holders.get, plan.needed)
            ]
            self._trace(table, plan, shares, min(ids, default=0))
            return result


def _is_locked(descriptor: int) -> bool:
    with suppress(OSError):  # some file systems have no locks
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def _has_column_names(table: Dataset) -> bool:
    return table.members_are_variables or not table.group


def _answers_by_name(manifest: Manifest, name: bytes) -> bool:
    """With the name that a sorted replica was built by, HDF5 is not needed at all."""
    return bool(manifest.layout.sort_by) and manifest.dataset.name == b"/" + name.strip(b"/")


def _held(dataset: Dataset, replicas: Sequence[TableReplica]) -> list[TableReplica]:
    identity = dataset.source, dataset.address
    return [r for r in replicas if (r.manifest.dataset.source, r.manifest.dataset.address) == identity]


def query(
    file: str | bytes | os.PathLike[str],
    name: str | bytes,
    where: str,
    columns: Sequence[str] | None = None,
    decode: bool = False,
) -> Result:
    """The rows of a table that meet a condition, in their original order: `values[mask]` for each column.

    `name` is a one-dimensional dataset, whose members are the columns, or a group of datasets of one length.
    `where` has comparisons, which may be chained, `and`, `or`, `not` and parentheses. A mistake
    raises SdsError.

    With `decode`, packed numbers are unpacked and fill values become NaN before they are compared, as in
    xarray. Without it, such a column is used as it is stored, with a StoredValuesWarning.
    """
    asked = _Query(
        os.fsencode(file),
        os.fsencode(name),
        Condition(where),
        [columns] if isinstance(columns, str) else columns,
        decode,
    )
    with asked.replicas() as replicas:
        try:
            result = asked.answer(replicas)
        except (native.DamagedError, OSError):
            result = asked.answer([])
    if asked.undecoded:
        warnings.warn(stored_values_warning(asked.undecoded), stacklevel=2)
    return result
