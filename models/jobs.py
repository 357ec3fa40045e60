"""Sees the ranks of an MPI job as one reader, whose time is that of its slowest rank.

A job is known by its size alone, so its ranks' traces may come in at any time and in any order.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from math import log, prod

from sds.models import patterns
from sds.models.usages import set_patterns
from sds.proto.service_pb2 import Usage
from sds.proto.trace_pb2 import Pattern, RankShare

_KEY_MIXER = 0x9E3779B97F4A7C15
_ALIKE = 2  # lengths that differ by no more than this factor may come from rounding
_GRID_SLACK = 2  # a grid may have so many times as many places as there are ranks


def note_rank(pattern: Pattern, rank: int, ranks_stood_for: int) -> None:
    """For a pattern that is fresh from one process's trace."""
    share = RankShare(
        rank=rank,
        ranks_stood_for=ranks_stood_for,
        first=[axis.first for axis in pattern.axes],
        **{name: getattr(pattern, name) for name in patterns.RANK_SECONDS},
    )
    if ranks_stood_for > 1:
        patterns.fade(pattern, ranks_stood_for)
    if pattern.processes > 1:
        pattern.key = (pattern.key + pattern.processes * _KEY_MIXER) % (1 << 64)
        pattern.rank_shares.append(share)


def _kind(pattern: Pattern) -> Hashable:
    strides = tuple((axis.stride, axis.block) for axis in pattern.axes)
    keys = pattern.key_dataset, pattern.key_member, tuple(each.key for each in pattern.key_shares)
    return pattern.processes, pattern.collective, pattern.member_bytes, pattern.pieces > 1, strides, keys


def _unevenness(large: Pattern, small: Pattern, shape: Sequence[int]) -> float | None:
    """How much two shares of one read differ. Nothing if they cannot be such shares."""
    if not {each.rank for each in large.rank_shares}.isdisjoint(each.rank for each in small.rank_shares):
        return None
    lengths = [sorted((one.length, other.length)) for one, other in zip(large.axes, small.axes, strict=True)]
    uneven = [
        (short + long, extent)
        for (short, long), extent in zip(lengths, shape, strict=True)
        if long > _ALIKE * short
    ]
    if len(uneven) > 1 or any(both > extent for both, extent in uneven):
        return None
    return sum(log(long / short) for short, long in lengths)


def _joined(shares: Sequence[Pattern], shape: Sequence[int]) -> list[Pattern]:
    """Each has the shape of its largest share. The arguments are of one kind, and are added to."""
    joined: list[Pattern] = []
    for pattern in sorted(shares, key=lambda each: -each.pieces * prod(axis.length for axis in each.axes)):
        found = [(_unevenness(each, pattern, shape), number) for number, each in enumerate(joined)]
        if fitting := [(uneven, number) for uneven, number in found if uneven is not None]:
            patterns.add(joined[min(fitting)[1]], pattern)
        else:
            joined.append(pattern)
    return joined


def _find_grid(pattern: Pattern) -> None:
    """From where each rank's first read began."""
    starts = {tuple(share.first) for share in pattern.rank_shares}
    places = [sorted(set(indices)) for indices in zip(*starts, strict=True)]
    counts = list(map(len, places))
    if pattern.readers < 2 or prod(counts) > _GRID_SLACK * pattern.readers:
        return
    if len(starts) == len(pattern.rank_shares) and prod(counts) < pattern.readers:  # a sample misses places
        most = counts.index(max(counts))
        counts[most] = pattern.readers * counts[most] // prod(counts)
    for axis, indices, count in zip(pattern.axes, places, counts, strict=True):
        axis.rank_places = count
        axis.rank_step = round((indices[-1] - indices[0]) / max(1, count - 1))


def _count_wall_time(traced: Sequence[Pattern]) -> None:
    """Of all that jobs of one size have read. Each pattern gets its part of the slowest rank's time."""
    totals = defaultdict[int, float](float)
    for pattern in traced:
        for share in pattern.rank_shares:
            totals[share.rank] += share.seconds
    slowest = [max(pattern.rank_shares, key=lambda share: share.seconds) for pattern in traced]
    # Ranks that read different things do so at the same time.
    part = max(totals.values()) / max(sum(share.seconds for share in slowest), 1e-12)
    for pattern, share in zip(traced, slowest, strict=True):
        pattern.job_seconds = part * share.seconds
        pattern.rest_seconds = part * share.rest_seconds


def see_as_jobs(usages: Sequence[Usage]) -> None:
    """It changes these very messages, which are then not to be stored."""
    by_size = defaultdict[int, list[Pattern]](list)
    for usage in usages:
        kinds = defaultdict[Hashable, list[Pattern]](list)
        for pattern in usage.patterns:
            if pattern.rank_shares:
                pattern.readers = sum(share.ranks_stood_for for share in pattern.rank_shares)
                kinds[_kind(pattern)].append(pattern)
        if not kinds:
            continue
        joined = [each for shares in kinds.values() for each in _joined(shares, usage.dataset.shape)]
        set_patterns(usage, [*(each for each in usage.patterns if not each.rank_shares), *joined])
        for pattern in (each for each in usage.patterns if each.rank_shares):
            _find_grid(pattern)
            by_size[pattern.processes].append(pattern)
    for traced in by_size.values():
        _count_wall_time(traced)
