"""What traces say beyond the model: whether a replica kept its promise, and what else a program did."""

from collections import defaultdict
from collections.abc import Sequence

from sds.core.text.wording import variable_of
from sds.models.patterns import original_mean_seconds
from sds.proto.trace_pb2 import Pattern, Trace

_CONVINCING_READS = 2.5  # three, which may have faded a little
_FELT = 0.95  # of the time before
_BETTER_PROMISE = 2  # times the one that was not kept
_EXIT_SECONDS = 0.25  # that an interpreter may take to shut down


def note_program(traces: Sequence[Trace]) -> None:
    """For new traces of one process. Each pattern gets a share of the time that no read took."""
    traced = [pattern for trace in traces for activity in trace.activities for pattern in activity.patterns]
    reading = sum(pattern.seconds for pattern in traced)
    elapsed = sum(trace.elapsed_seconds for trace in traces) - _EXIT_SECONDS
    for pattern in traced:
        pattern.outside_seconds = pattern.seconds * (elapsed / reading - 1) if elapsed > reading > 0 else 0
        pattern.trial_reads = pattern.redirected + pattern.declined
        pattern.trial_redirected = pattern.redirected
        pattern.trial_seconds = pattern.redirected_seconds + pattern.declined_seconds
    _note_rest(traces)


def _note_rest(traces: Sequence[Trace]) -> None:
    whole = sum(trace.startup_seconds + trace.elapsed_seconds for trace in traces)
    by_variable = defaultdict[tuple[bytes, bytes], list[Pattern]](list)
    for activity in (activity for trace in traces for activity in trace.activities):
        by_variable[variable_of(activity.dataset)] += activity.patterns
    for traced in by_variable.values():
        reading = sum(pattern.seconds for pattern in traced)
        for pattern in traced:
            pattern.rest_seconds = pattern.seconds * (whole / reading - 1) if whole > reading > 0 else 0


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
