"""What traces say beyond the model: whether a replica kept its promise, and what it saved."""

from sds.models.patterns import original_mean_seconds
from sds.proto.service_pb2 import Savings
from sds.proto.trace_pb2 import Pattern

_CONVINCING_READS = 2.5  # three, which may have faded a little
_FELT = 0.95  # of the time before
_BETTER_PROMISE = 2  # times the one that was not kept


def note_trial(fresh: Pattern) -> None:
    """For a pattern from a new trace."""
    fresh.trial_reads = fresh.redirected + fresh.declined
    fresh.trial_redirected = fresh.redirected
    fresh.trial_seconds = fresh.redirected_seconds + fresh.declined_seconds


def add_savings(savings: Savings, fresh: Pattern, total: Pattern) -> None:
    """`total` has all reads of that shape. Those of a job's ranks wait at the same time."""
    savings.reads += fresh.redirected
    if (before := original_mean_seconds(total)) is not None:
        savings.compared_reads += fresh.redirected
        readers = sum(share.ranks_stood_for for share in total.rank_shares) or 1
        savings.seconds += (fresh.redirected * before - fresh.redirected_seconds) / readers


def begin_trial(pattern: Pattern, promised_speedup: float) -> None:
    """The dataset has a new replica."""
    pattern.promised_speedup = promised_speedup or pattern.promised_speedup
    pattern.trial_reads = pattern.trial_redirected = pattern.trial_seconds = 0


def has_gained_nothing(pattern: Pattern) -> bool:
    """Whether reads have declined the replicas, or were no faster for them. It lapses as the counts fade."""
    if pattern.trial_reads < _CONVINCING_READS:
        return False
    before = original_mean_seconds(pattern)
    return not pattern.trial_redirected or (
        before is not None and pattern.trial_seconds > _FELT * before * pattern.trial_reads
    )


def is_disproved(pattern: Pattern, speedup: float, exists: bool) -> bool:
    """Of a replica for which the model predicts that speedup."""
    return has_gained_nothing(pattern) and (exists or speedup < _BETTER_PROMISE * pattern.promised_speedup)
