"""Adds reads to what is known of a dataset. Its patterns outlive a change to its file."""

from collections.abc import Iterable, Mapping
from copy import deepcopy

from sds.models import patterns
from sds.models.targets import dataset_key
from sds.models.time_steps import copy_place_in_archive
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Usage
from sds.proto.trace_pb2 import Pattern

_MAX_PATTERNS = 64  # for each dataset


def set_patterns(usage: Usage, kept: Iterable[Pattern]) -> None:
    copies = list(map(deepcopy, kept))  # they may be its own
    del usage.patterns[:]
    usage.patterns.extend(copies)


def _importance(pattern: Pattern) -> tuple[bool, float]:
    mean = patterns.original_mean_seconds(pattern)
    return pattern.declared, pattern.reads * mean if mean else pattern.seconds


def absorb(usage: Usage, dataset: Dataset, traced: Iterable[Pattern]) -> None:
    """Of the two versions of the dataset, the later one stays."""
    follows, shapes = patterns.can_follow(usage.dataset, dataset), (usage.dataset.shape, dataset.shape)
    if dataset.source.ctime_ns >= usage.dataset.source.ctime_ns:
        if dataset.shape != usage.dataset.shape:
            set_patterns(usage, [patterns.resized(each, *shapes) for each in usage.patterns if follows])
        earlier = deepcopy(usage.dataset)
        usage.dataset.CopyFrom(dataset)
        usage.dataset.name = dataset.name or earlier.name
        copy_place_in_archive(earlier, usage.dataset)
    elif dataset.shape != usage.dataset.shape:
        traced = [patterns.resized(each, *reversed(shapes)) for each in traced if follows]
    known = {pattern.key: pattern for pattern in usage.patterns}
    for pattern in traced:
        if total := known.get(pattern.key):
            patterns.add(total, pattern)
        else:
            usage.patterns.append(pattern)
            known[pattern.key] = usage.patterns[-1]
    if len(usage.patterns) > _MAX_PATTERNS:
        set_patterns(usage, sorted(usage.patterns, key=_importance, reverse=True)[:_MAX_PATTERNS])


def carried_over(usages: Iterable[Usage], successors: Mapping[bytes, Dataset | None]) -> list[Usage]:
    """Each moves to what its changed file now has in its place. The arguments stay as they are."""
    if not successors:
        return list(usages)
    by_key = {dataset_key(usage.dataset): usage for usage in usages}
    result: dict[bytes, Usage] = {}
    for key, usage in by_key.items():
        if (successor := successors.get(key)) is None:
            result.setdefault(key, usage)
            continue
        new_key = dataset_key(successor)
        since = None if new_key in successors else result.get(new_key) or by_key.get(new_key)
        if since is None or not patterns.can_follow(since.dataset, successor):
            since = Usage(updated=usage.updated)
        total = result[new_key] = deepcopy(since)
        shapes = usage.dataset.shape, successor.shape
        absorb(total, successor, [patterns.resized(each, *shapes) for each in usage.patterns])
        copy_place_in_archive(usage.dataset, total.dataset)
    return list(result.values())


def with_pattern_names(usage: Usage) -> Usage:
    """It adds them to this very message."""
    shape = tuple(usage.dataset.shape)
    usage.pattern_names[:] = [patterns.name(pattern, shape) for pattern in usage.patterns]
    return usage
