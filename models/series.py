"""Sees like reads of a run of files, or of sibling groups, as a loop over time in one dataset."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import deepcopy

from sds.models import patterns
from sds.models.targets import Series
from sds.models.time_steps import MAX_STEPS, in_natural_order, series_of, step_identity, wants_new_axis
from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Usage
from sds.proto.trace_pb2 import Axis, Pattern

_FEWEST_STEPS = 3


def _masked(text: bytes) -> bytes:
    return re.sub(rb"\d+", b"0", text)


def _is_plain(pattern: Pattern) -> bool:
    return not pattern.key_shares and not pattern.key_dataset


def _over_time(pattern: Pattern, step: Dataset, merged: Dataset) -> Pattern:
    result = Pattern()
    result.CopyFrom(pattern)
    if len(merged.shape) > len(step.shape):
        result.axes.insert(0, Axis(length=1, stride=1, block=1, alignment=1))
    result.axes[0].low, result.axes[0].high, result.axes[0].steps = 0, merged.shape[0], 0
    return result


def usage_over_time(merged: Dataset, usages: Sequence[Usage]) -> Usage:
    """Reads that agree on all axes but time are taken to go through the steps in turn."""
    found: dict[Hashable, list[Pattern]] = defaultdict(list)
    for usage in usages:
        for pattern in (
            _over_time(each, usage.dataset, merged) for each in filter(_is_plain, usage.patterns)
        ):
            shape = tuple((axis.length, axis.stride, axis.block) for axis in pattern.axes[1:])
            found[shape, int(pattern.pieces).bit_length(), pattern.member_bytes, pattern.declared].append(
                pattern
            )
    result = Usage(dataset=merged, saved_seconds=sum(usage.saved_seconds for usage in usages))
    result.stored_share = max((usage.stored_share for usage in usages), default=0)
    for total, *others in found.values():
        for other in others:
            patterns.add(total, other)
        steps, time = 1 + len(others), total.axes[0]
        time.steps, time.step = total.reads * (1 - 1 / steps), time.length
        total.visitors, total.moves = total.visitors / steps, total.moves / steps + time.steps
        result.patterns.append(total)
    return result


def _runs(usages: Iterable[Usage], key: Callable[[Dataset], Hashable]) -> Iterable[list[Usage]]:
    runs = defaultdict(list)
    for usage in usages:
        # Without its name, nothing says that a dataset is the same variable as another.
        if usage.dataset.name and any(map(_is_plain, usage.patterns)) and not usage.dataset.group:
            runs[key(usage.dataset), tuple(usage.dataset.shape[1:]), usage.dataset.element_bytes].append(
                usage
            )
    return [run for run in runs.values() if len(run) >= _FEWEST_STEPS]


def _without_plain_reads(usage: Usage) -> Usage:
    """Those are now a series', and must not also win a replica of their own."""
    result = deepcopy(usage)
    del result.patterns[:]
    result.patterns.extend(pattern for pattern in usage.patterns if not _is_plain(pattern))
    return result


def find_series(
    usages: Sequence[Usage],
    merged: Sequence[Manifest],
    own: set[tuple[bytes, int]],
    may_build: Callable[[Usage], bool],
) -> tuple[list[Usage], list[Usage], list[tuple[Usage, Series]]]:
    """What is left of `usages`, the usages of the merged replicas that exist, and those of new series.

    The datasets in `own` have replicas of their own, and keep their reads for those.
    """
    by_step = {step_identity(usage.dataset): usage for usage in usages}
    held = [
        [by_step[key] for step in manifest.steps if (key := step_identity(step.dataset)) in by_step]
        for manifest in merged
    ]
    existing = [
        usage_over_time(manifest.dataset, steps) for manifest, steps in zip(merged, held, strict=True)
    ]
    taken = {step_identity(usage.dataset) for steps in held for usage in steps} - own
    covered = own | taken
    free = [usage for usage in usages if step_identity(usage.dataset) not in covered and may_build(usage)]
    new = []
    keys: list[Callable[[Dataset], Hashable]] = [
        lambda dataset: (_masked(dataset.source.path), dataset.name),
        # A number in a group's name is a step. One in a dataset's name is as often another variable.
        lambda dataset: (
            dataset.source.path,
            _masked(dataset.name.rpartition(b"/")[0]),
            dataset.name.rpartition(b"/")[2],
        ),
    ]
    for series_key in keys:
        for run in _runs([each for each in free if step_identity(each.dataset) not in taken], series_key):
            ordered = in_natural_order([usage.dataset for usage in run])
            for first in range(0, len(ordered), MAX_STEPS):
                datasets = ordered[first : first + MAX_STEPS]
                series, steps = (
                    series_of(datasets, wants_new_axis(datasets)),
                    [by_step[step_identity(d)] for d in datasets],
                )
                new.append((usage_over_time(series.dataset, steps), series))
                taken.update(map(step_identity, datasets))
    left = [_without_plain_reads(u) if step_identity(u.dataset) in taken else u for u in usages]
    return left, existing, new
