"""Keeps, for each file, the reads that only HDF5 could serve when it was last traced."""

import time
from collections.abc import Sequence
from math import isfinite

from sds.proto.service_pb2 import Refusals, Usage
from sds.proto.trace_pb2 import VIRTUAL_DATASET, Refusal, Trace
from sds.server.catalog import Table, source_key

_KEPT_SECONDS = 30 * 86400


def note_refusals(table: Table[Refusals], traces: Sequence[Trace], traced: float) -> None:
    """For new traces of one process. They replace older ones, so that a mended cause is named no more."""
    by_path = {
        each.dataset.source.path: dict[int, Refusal]() for trace in traces for each in trace.activities
    }
    for trace in traces:
        ranks = max(1, trace.ranks_stood_for)
        for each in (each for each in trace.refusals if isfinite(each.reads + each.seconds)):
            empty = Refusal(path=each.path, dataset=each.dataset, reason=each.reason)
            total = by_path.setdefault(each.path, {}).setdefault(each.reason, empty)
            total.reads += ranks * each.reads
            total.seconds += ranks * each.seconds
    for path, found in by_path.items():
        known = table.get(key := source_key(path))
        if known is not None and known.traced > traced:
            continue
        if found:
            table.put(key, Refusals(refusals=found.values(), traced=traced))
        elif known is not None:
            table.delete(key)


def is_left_to_hdf5(usage: Usage, refusals: Sequence[Refusal]) -> bool:
    """A virtual dataset's reads are traced before its mappings are known to rule out a replica."""
    dataset = usage.dataset
    return any(
        each.reason == VIRTUAL_DATASET and (each.path, each.dataset) == (dataset.source.path, dataset.name)
        for each in refusals
    ) and not any(each.redirected or each.accelerated for each in usage.patterns)


def _is_old(row: Refusals) -> bool:
    return time.time() - row.traced > _KEPT_SECONDS


def recent_refusals(table: Table[Refusals]) -> list[Refusal]:
    return [refusal for row in table.rows() if not _is_old(row) for refusal in row.refusals]


def forget_old_refusals(table: Table[Refusals]) -> None:
    for key, row in table.items():
        if _is_old(row):
            table.delete(key)
