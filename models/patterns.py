"""Adds up, fades and names patterns."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from math import gcd, prod

from sds.core import native
from sds.core.text.wording import name_text
from sds.proto.array_pb2 import Dataset
from sds.proto.trace_pb2 import Axis, Pattern

READ_COUNTS = ("reads", "redirected", "declined", "accelerated", "trial_reads", "trial_redirected")
_SECONDS = ("seconds", "redirected_seconds", "declined_seconds", "accelerated_seconds", "trial_seconds")
_COUNTS = (*READ_COUNTS, *_SECONDS, "rest_seconds", "job_seconds", "moves", "visitors")
RANK_SECONDS = ("seconds", "rest_seconds")
_PROGRAM_COUNTS = ("reads", "rest_seconds", "charged_seconds")
_MAX_PROGRAMS = 8  # for each pattern


def _add_program_shares(total: Pattern, more: Pattern) -> None:
    """With too many programs, the one that has read least counts for the new one."""
    shares = total.program_shares
    for share in more.program_shares:
        own = next((each for each in shares if each.program == share.program), None)
        if own is None:
            own = shares.add() if len(shares) < _MAX_PROGRAMS else min(shares, key=lambda each: each.reads)
            own.program = share.program
        for name in _PROGRAM_COUNTS:
            setattr(own, name, getattr(own, name) + getattr(share, name))


def _add_rank_shares(total: Pattern, more: Pattern) -> None:
    known = {share.rank: share for share in total.rank_shares}
    for share in more.rank_shares:
        if (own := known.get(share.rank)) is None:
            total.rank_shares.append(share)
            continue
        own.first[:], own.ranks_stood_for = share.first, share.ranks_stood_for
        for name in RANK_SECONDS:
            setattr(own, name, getattr(own, name) + getattr(share, name))
    if total.readers:
        total.readers = min(total.processes, sum(share.ranks_stood_for for share in total.rank_shares))


def add(total: Pattern, more: Pattern) -> None:
    # A query that a replica served knows the share of only that replica's key, and gives 1 for others.
    shares = {each.key: each.share for each in more.key_shares if each.share < 1 or not more.redirected}
    for each in total.key_shares:
        each.share += (
            (shares.get(each.key, each.share) - each.share) * more.reads / (total.reads + more.reads)
        )
    for name in _COUNTS:
        setattr(total, name, getattr(total, name) + getattr(more, name))
    total.processes, total.collective = more.processes, more.collective
    total.ranks_per_core = more.ranks_per_core
    _add_program_shares(total, more)
    if more.rank_shares:
        _add_rank_shares(total, more)
    total.promised_speedup = total.promised_speedup or more.promised_speedup
    for axis, other in zip(total.axes, more.axes, strict=True):
        axis.low, axis.high = min(axis.low, other.low), max(axis.high, other.high)
        axis.alignment = gcd(axis.alignment, other.alignment)
        axis.steps += other.steps
        axis.step = other.step or axis.step
        axis.places |= other.places


def can_follow(before: Dataset, after: Dataset) -> bool:
    """Whether the reads of one say how the other will be read."""
    alike = (len(before.shape), before.element_bytes) == (len(after.shape), after.element_bytes)
    return before.shape == after.shape or (
        alike and (before.name == after.name or not (before.name and after.name))
    )


def resized(pattern: Pattern, before: Sequence[int], after: Sequence[int]) -> Pattern:
    """What got to the end of an axis will again, and what took all of it will take all."""
    result = deepcopy(pattern)
    for axis, old, new in zip(result.axes, before, after, strict=True):
        if old == new:
            continue
        was_whole = axis.length > 1 and axis.length >= old // axis.stride * axis.block
        axis.high = new if axis.high + axis.stride > old else min(axis.high, new)
        axis.low = min(axis.low, axis.high - 1)
        room = axis.high - axis.low
        most = room // axis.stride * axis.block + min(room % axis.stride, axis.block)
        axis.length = most if was_whole else min(axis.length, most)
    if result.declared:
        result.key = declared_key(result.axes)
    return result


def declared_key(axes: Iterable[Axis]) -> int:
    """Apart from those of traced reads."""
    return native.pattern_key([(axis.length, axis.stride, axis.block) for axis in axes]) ^ 1


def fade(pattern: Pattern, factor: float) -> None:
    if not pattern.declared:
        for name in _COUNTS:
            setattr(pattern, name, getattr(pattern, name) * factor)
        for axis in pattern.axes:
            axis.steps *= factor
        for share in pattern.rank_shares:
            for name in RANK_SECONDS:
                setattr(share, name, getattr(share, name) * factor)
        for program in pattern.program_shares:
            for name in _PROGRAM_COUNTS:
                setattr(program, name, getattr(program, name) * factor)


def wall_share(pattern: Pattern) -> float:
    """Of its seconds, for which its programs were held up. The ranks of a job wait at the same time."""
    return pattern.job_seconds / pattern.seconds if pattern.job_seconds and pattern.seconds else 1


def original_mean_seconds(pattern: Pattern) -> float | None:
    """What a read took from the original, if that was ever traced.

    The reads that declined a replica are the cheap ones, so they count only if there are no others.
    """
    reads, seconds = pattern.reads - pattern.redirected, pattern.seconds - pattern.redirected_seconds
    for count, total in ((reads - pattern.declined, seconds - pattern.declined_seconds), (reads, seconds)):
        if count > 1e-6 * pattern.reads and total > 0:
            return total / count
    return None


def loop(pattern: Pattern) -> tuple[int, int] | None:
    """The axis along which the reads step, and how many reads make one loop. As in core/src/cost/cost.cc."""
    steps, axis = max((axis.steps, number) for number, axis in enumerate(pattern.axes))
    if steps == 0 or steps < pattern.reads / 2 or pattern.pieces > 1:
        return None
    swept = pattern.axes[axis]
    most = (swept.high - swept.low - swept.length) // max(swept.step, 1) + 1
    return axis, round(min(most, pattern.reads / max(pattern.reads - steps, 1e-9)))


def is_contiguous(pattern: Pattern, shape: Sequence[int]) -> bool:
    """In row-major order."""
    lengths, is_strided = (
        [axis.length for axis in pattern.axes],
        any(axis.stride > 1 for axis in pattern.axes),
    )
    first = next((a for a, length in enumerate(lengths) if length > 1), len(shape))
    return pattern.pieces <= 1 and not is_strided and lengths[first + 1 :] == list(shape[first + 1 :])


def _figure(lengths: Sequence[int], shape: Sequence[int]) -> str:
    """The names of Liu et al., section III."""
    long = [axis for axis, length in enumerate(lengths) if length > 1]
    if list(lengths) == list(shape):
        return "whole"
    if len(long) < 2:
        return f"line along axis {long[0]}" if long else "point"
    if len(long) == 2:
        return "plane" if all(lengths[axis] == shape[axis] for axis in long) else "sub-plane"
    return "sub-cube"


def name(pattern: Pattern, shape: Sequence[int]) -> str:
    text = _name_for_one(pattern, shape)
    if not pattern.readers:
        return text
    some = f"{pattern.readers:,} of " * (pattern.readers < pattern.processes)
    text += f"; {'collectively ' * pattern.collective}over {some}{pattern.processes:,} ranks"
    if pattern.pieces > 1 or all(axis.rank_places < 2 for axis in pattern.axes):
        return text
    together = [
        min(axis.high - axis.low, axis.length + (axis.rank_places - 1) * min(axis.length, axis.rank_step + 1))
        for axis in pattern.axes
    ]
    return f"{text}: {_figure(together, shape)}"


def _name_for_one(pattern: Pattern, shape: Sequence[int]) -> str:
    axes = pattern.axes
    lengths = [axis.length for axis in axes]
    if pattern.key_shares:
        kind = "rows chosen by" if pattern.key_dataset else "query on"
        return (
            f"{kind} {', '.join(f'{name_text(each.key)} ({each.share:.2%})' for each in pattern.key_shares)}"
        )
    if pattern.pieces > 1:
        key = pattern.key_member or pattern.key_dataset
        return (
            f"{pattern.pieces:,.0f} {'points' if prod(lengths) == 1 else 'blocks'}, non-contiguous"
        ) + f"; after all of {name_text(key)}" * bool(key)
    strided = any(axis.stride > 1 for axis in axes)
    contiguous = is_contiguous(pattern, shape)
    text = f"{'strided ' * strided}{_figure(lengths, shape)}, {'' if contiguous else 'non-'}contiguous"
    spans = [axis.high - axis.low for axis in axes]
    if swept := loop(pattern):
        axis, turns = swept
        lengths[axis] = min(lengths[axis] * turns, shape[axis])
        return f"{text}; over {turns:,} calls: {_figure(lengths, shape)}"
    shared = pattern.visitors > 1.5 and prod(lengths) < prod(spans) <= 1.01 * pattern.reads * prod(lengths)
    if shared and pattern.moves < pattern.visitors and not pattern.declared and not pattern.readers:
        return f"{text}; over {pattern.visitors:,.0f} processes: {_figure(spans, shape)}"
    return text
