"""Tells the programs that read a dataset apart, so that each is judged by its own time.

A trace names no program. Runs count as one if they read a variable in the same shapes, about as often, and
spend about as long on other things.
"""

import hashlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import frexp

from sds.core.text.wording import variable_of
from sds.proto.trace_pb2 import Pattern, ProgramShare, Trace

_ALIKE = 2  # variables whose reading times differ by no more than this factor are judged together


@dataclass
class Program:
    """Over all its traced runs."""

    shares: dict[int, float] = field(default_factory=dict)  # of each pattern's reads, by the pattern's place
    rest_seconds: float = 0
    charged_seconds: float = 0

    def reading(self, seconds: Sequence[float]) -> float:
        """`seconds` are by pattern."""
        return sum([share * seconds[index] for index, share in self.shares.items()])

    def gain(self, before: Sequence[float], after: Sequence[float]) -> float:
        """The share of its time that it saves."""
        reading = self.reading(before)
        return (reading - self.reading(after)) / max(reading + self.charged_seconds, 1e-12)


def _program_id(traced: Sequence[Pattern], rest_seconds: float) -> int:
    shapes, reads = sorted({each.key for each in traced}), int(sum(each.reads for each in traced))
    text = repr((shapes, reads.bit_length(), frexp(rest_seconds)[1]))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def _unserved_seconds(traced: Sequence[Pattern]) -> float:
    return max(0, sum(pattern.seconds - pattern.redirected_seconds for pattern in traced))


def note_program(traces: Sequence[Trace]) -> None:
    """For new traces of one process. Each pattern gets a share of the time that went into other things.

    Of twenty variables that take 4% each, none would be worth a replica by itself. So variables that take
    about as long as each other divide the rest of the time between them.
    """
    whole = sum(trace.startup_seconds + trace.elapsed_seconds - trace.one_time_seconds for trace in traces)
    by_variable = defaultdict[tuple[bytes, bytes], list[Pattern]](list)
    for activity in (activity for trace in traces for activity in trace.activities):
        by_variable[variable_of(activity.dataset)] += activity.patterns
    times = sorted(map(_unserved_seconds, by_variable.values()))
    sums = [0, *accumulate(times)]
    for traced in by_variable.values():
        reading, own = sum(pattern.seconds for pattern in traced), _unserved_seconds(traced)
        alike = (
            reading - own + sums[bisect_right(times, _ALIKE * own)] - sums[bisect_left(times, own / _ALIKE)]
        )
        rest, charged = (whole / each - 1 if whole > each > 0 else 0 for each in (reading, alike))
        program = _program_id(traced, rest * reading)
        for pattern in traced:
            pattern.rest_seconds = rest * pattern.seconds
            if pattern.processes <= 1:
                pattern.program_shares.add(
                    program=program,
                    reads=pattern.reads,
                    rest_seconds=pattern.rest_seconds,
                    charged_seconds=charged * pattern.seconds,
                )


def _shares_of(pattern: Pattern) -> Sequence[ProgramShare]:
    """All hints count as one program that only reads, and all jobs of one size as another."""
    rest, program = pattern.rest_seconds, 0 if pattern.declared else 1 + pattern.processes
    return pattern.program_shares or [
        ProgramShare(program=program, reads=1, rest_seconds=rest, charged_seconds=rest)
    ]


def programs_of(traced: Sequence[Pattern]) -> list[Program]:
    found = defaultdict[int, Program](Program)
    for index, shares in enumerate(map(_shares_of, traced)):
        reads = max(sum(share.reads for share in shares), 1e-300)
        for share in shares:
            program = found[share.program]
            program.shares[index] = share.reads / reads
            program.rest_seconds += share.rest_seconds
            program.charged_seconds += share.charged_seconds
    return list(found.values())
