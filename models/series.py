"""Sees like reads of a run of files, or of sibling groups, as a loop over time in one dataset."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace

from sds.core.text.wording import variable_of, without_numbers
from sds.models import patterns
from sds.models.levels import Level, levels_of, to_absorb
from sds.models.targets import Series
from sds.models.time_steps import MAX_STEPS, in_archive_order, series_of, step_identity, wants_new_axis
from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Step
from sds.proto.service_pb2 import Replica, Usage
from sds.proto.trace_pb2 import Axis, Pattern

_FEWEST_STEPS = 3


def _is_plain(pattern: Pattern) -> bool:
    return not pattern.key_shares and not pattern.key_dataset


def _over_time(pattern: Pattern, step: Dataset, merged: Dataset) -> Pattern:
    result = deepcopy(pattern)
    if len(merged.shape) > len(step.shape):
        result.axes.insert(0, Axis(length=1, stride=1, block=1, alignment=1))
    result.axes[0].low, result.axes[0].high, result.axes[0].steps = 0, merged.shape[0], 0
    return result


def usage_over_time(merged: Dataset, usages: Sequence[Usage]) -> Usage:
    """Reads that agree on all axes but time are taken to go through the steps, in turn or at once."""
    found: dict[Hashable, list[Pattern]] = defaultdict(list)
    for usage in usages:
        for pattern in (
            _over_time(each, usage.dataset, merged) for each in filter(_is_plain, usage.patterns)
        ):
            shape = tuple((axis.length, axis.stride, axis.block) for axis in pattern.axes[1:])
            kind = int(pattern.pieces).bit_length(), pattern.member_bytes, pattern.declared
            found[shape, kind, pattern.steps_at_once.bit_length()].append(pattern)
    result = Usage(dataset=merged)
    result.stored_share = max((usage.stored_share for usage in usages), default=0)
    for total, *others in found.values():
        for other in others:
            patterns.add(total, other)
        steps, time = 1 + len(others), total.axes[0]
        at_once = min(max(1, total.steps_at_once), steps)
        if at_once > 1:
            time.length, time.stride, time.block = min(at_once * time.length, time.high), 1, 1
            for name in patterns.READ_COUNTS:
                setattr(total, name, getattr(total, name) / at_once)
        turns = steps / at_once
        if usages[0].dataset.continues_first_axis and at_once == 1:  # dask takes a step in several reads
            turns *= max(
                1,
                min(usages[0].dataset.shape[0] / time.length, round(total.reads / max(total.visitors, 1e-9))),
            )
        time.steps, time.step = total.reads * (1 - 1 / turns), time.length
        total.visitors, total.moves = total.visitors / steps, total.moves / steps + time.steps
        result.patterns.append(total)
    return result


def _series_keys(dataset: Dataset) -> list[Hashable]:
    """Datasets that share any of these are steps of one series."""
    return [(without_numbers(dataset.source.path), dataset.name), *[dataset.archive] * bool(dataset.archive)]


def _sibling_keys(dataset: Dataset) -> list[Hashable]:
    return [(dataset.source.path, *variable_of(dataset))]


def _runs(datasets: Iterable[Dataset], keys_of: Callable[[Dataset], list[Hashable]]) -> list[list[Dataset]]:
    parents: dict[Hashable, Hashable] = {}

    def root(key: Hashable) -> Hashable:
        while parents.setdefault(key, key) != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    keyed = []
    # Without its name, nothing says that a dataset is the same variable as another.
    for dataset in (each for each in datasets if each.name and not each.group and not each.mapped.folders):
        first, *others = [(key, tuple(dataset.shape[1:]), dataset.element_bytes) for key in keys_of(dataset)]
        for other in others:
            parents[root(other)] = root(first)
        keyed.append((first, dataset))
    runs = defaultdict(list)
    for key, dataset in keyed:
        runs[root(key)].append(dataset)
    return [run for run in runs.values() if len(run) >= _FEWEST_STEPS]


def _without_plain_reads(usage: Usage) -> Usage:
    """Those are now a series', and must not also win a replica of their own."""
    result = deepcopy(usage)
    del result.patterns[:]
    result.patterns.extend(pattern for pattern in usage.patterns if not _is_plain(pattern))
    return result


def _grown(new_steps: list[Dataset], levels: Sequence[Level], spare_bytes: int) -> list[Series]:
    absorbed = to_absorb(new_steps, levels, spare_bytes)
    if not new_steps and not (len(absorbed) > 1 or any(level.is_mostly_dead for level in absorbed)):
        return []
    steps = {step_identity(each): each for level in absorbed for each in level.steps}
    ordered = in_archive_order([*new_steps, *steps.values()])
    replaces = [replica.manifest.id for level in absorbed for replica in level.replicas]
    parts = [ordered[first : first + MAX_STEPS] for first in range(0, len(ordered), MAX_STEPS)]
    return [replace(series_of(part, wants_new_axis(part)), replaces=replaces) for part in parts]


def find_series(
    usages: Sequence[Usage], replicas: Sequence[Replica], may_build: Callable[[Usage], bool], spare_bytes: int
) -> tuple[list[Usage], list[Usage], list[tuple[Usage, Series]]]:
    """What is left of `usages`, the usages of the merged replicas that exist, and those of new series.

    A dataset with a replica of its own keeps its reads for that, until a series has taken it in.
    """
    by_step = {step_identity(usage.dataset): usage for usage in usages}

    def over_time(merged: Dataset, steps: Iterable[Step]) -> Usage:
        return usage_over_time(
            merged, [by_step[key] for s in steps if (key := step_identity(s.dataset)) in by_step]
        )

    def as_traced(step: Dataset) -> Dataset:
        return by_step[key].dataset if (key := step_identity(step)) in by_step else step

    manifests = [replica.manifest for replica in replicas]
    own = {step_identity(manifest.dataset) for manifest in manifests}
    taken = {step_identity(step.dataset) for manifest in manifests for step in manifest.steps} - own
    wanted = {
        key for key, usage in by_step.items() if any(map(_is_plain, usage.patterns)) and may_build(usage)
    }
    levels = [Level(level.replicas, list(map(as_traced, level.steps))) for level in levels_of(replicas)]
    # One that is being built again, is out of scope or is no longer read is left as it is.
    levels = [
        level
        for level in levels
        if (traced := by_step.keys() & set(map(step_identity, level.steps))) and traced <= wanted
    ]
    free = {
        key: usage.dataset
        for key, usage in by_step.items()
        if key in wanted and key not in own and key not in taken
    }
    new: list[Series] = []
    for keys_of in (_series_keys, _sibling_keys):
        level_of = defaultdict(list)
        for level in levels:
            level_of[step_identity(level.steps[0])].append(level)
        for run in _runs([*free.values(), *(step for level in levels for step in level.steps)], keys_of):
            keys = dict.fromkeys(map(step_identity, run))
            own_levels = [level for key in keys for level in level_of.pop(key, [])]
            new += _grown([free.pop(key) for key in keys if key in free], own_levels, spare_bytes)
        levels = [level for same in level_of.values() for level in same]
    taken |= {step_identity(step.dataset) for series in new for step in series.steps} - own
    return (
        [_without_plain_reads(u) if step_identity(u.dataset) in taken else u for u in usages],
        [over_time(manifest.dataset, manifest.steps) for manifest in manifests if manifest.steps],
        [(over_time(series.dataset, series.steps), series) for series in new],
    )
