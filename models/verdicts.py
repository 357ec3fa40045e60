"""What is to be done for a dataset, and a sentence that says so, with what its programs would gain."""

from collections.abc import Sequence

from sds.core.text.wording import seconds_text, share_text, size_text
from sds.models.choice import MIN_SPEEDUP, Reason, Shortlist, Terms
from sds.models.programs import Program
from sds.proto.service_pb2 import Assessment

_ALONE = 0.9  # of the rest of its program's time, which a variable with no like ones is charged


def verdict_of(shortlist: Shortlist) -> Assessment.Verdict.ValueType:
    reasons = [option.reason for option in shortlist.options]
    if not shortlist.original:
        return Assessment.NOT_READ
    if Reason.BUILD in reasons:
        return Assessment.BUILD
    if Reason.NO_ROOM in reasons:
        buildable = any(each.buildable for each in shortlist.options if each.reason is Reason.NO_ROOM)
        return Assessment.OVER_BUDGET if buildable else Assessment.NO_ROOM_TO_BUILD
    if sum(shortlist.seconds()) < sum(shortlist.original):
        return Assessment.KEEP
    if Reason.TOO_LARGE in reasons:
        return Assessment.TOO_LARGE
    if Reason.DISPROVED in reasons:
        return Assessment.DISPROVED
    if Reason.UNFELT in reasons:
        return Assessment.TIME_GOES_ELSEWHERE
    return Assessment.NO_PAYBACK if Reason.NO_PAYBACK in reasons else Assessment.ORIGINAL_IS_GOOD


def _gaining_most(shortlist: Shortlist, after: Sequence[float]) -> Program:
    return max(shortlist.programs, key=lambda program: program.gain(shortlist.original, after))


def _gain(shortlist: Shortlist, after: Sequence[float]) -> str:
    before, program = shortlist.original, _gaining_most(shortlist, after)
    reads = f"the traced reads would take {seconds_text(sum(after))} instead of {seconds_text(sum(before))}"
    if not program.rest_seconds:  # as for a hint
        return reads
    slow, fast = (program.rest_seconds + program.reading(each) for each in (before, after))
    which = "the whole program" if len(shortlist.programs) == 1 else "the program that gains most"
    text = f"{reads}, and {which} {seconds_text(fast)} instead of {seconds_text(slow)} ({slow / fast:,.1f}x)"
    if program.charged_seconds < _ALONE * program.rest_seconds:
        together = share_text(program.gain(before, after))
        text += f"; with the variables that take about as long, it would save {together}"
    return text


def _share(shortlist: Shortlist) -> str:
    program = _gaining_most(shortlist, [0] * len(shortlist.original))
    if not program.rest_seconds:
        return ""
    reading = program.reading(shortlist.original)
    return f"; its reads are {share_text(reading / (reading + program.rest_seconds))} of the whole program"


def verdict_text(
    verdict: Assessment.Verdict.ValueType, shortlist: Shortlist, terms: Terms, source_bytes: int
) -> str:
    after, source = shortlist.seconds(), size_text(source_bytes)
    match verdict:
        case Assessment.NOT_READ:
            return "no reads of it have been traced lately"
        case Assessment.BUILD if shortlist.outgrown_to:
            return (
                f"build: {_gain(shortlist, after)}; no smaller layout gains as much, so the replicas will "
                f"take {size_text(shortlist.outgrown_to)}, more than their source's {source}"
            )
        case Assessment.BUILD:
            return f"build: {_gain(shortlist, after)}"
        case Assessment.KEEP:
            return f"keep what there is: {_gain(shortlist, after)}"
        case Assessment.NO_ROOM_TO_BUILD:
            return "a replica would help, but SDS_HOME has too little room to build it; free some space there"
        case Assessment.OVER_BUDGET:
            return (
                f"{'keep what there is: a faster' if sum(after) < sum(shortlist.original) else 'a'} replica "
                f"would help, but does not fit in the budget of {size_text(terms.budget)}; "
                "`sds config budget SIZE` raises it"
            )
        case Assessment.TOO_LARGE:
            size = min(each.size for each in shortlist.options if each.reason is Reason.TOO_LARGE)
            return (
                f"a replica would save no program {terms.large_gain:.0%} of its time, and its "
                f"{size_text(size)} are too much for a source of {source}; "
                "`sds config max_size_ratio N` allows more"
            )
        case Assessment.DISPROVED:
            return "a replica was tried, and the reads declined it or were no faster"
        case Assessment.TIME_GOES_ELSEWHERE:
            program = _gaining_most(shortlist, shortlist.with_only(shortlist.options))
            whole = program.rest_seconds + program.reading(shortlist.original)
            return (
                f"the programs spend their time elsewhere: a replica would save less than "
                f"{100 * terms.least_gain:g}% of {seconds_text(whole)}; a profiler shows where it goes"
            )
        case Assessment.NO_PAYBACK:
            runs = f"{terms.payback_runs:g} runs"
            return f"the reads took too little time for a build to repay itself in {runs}{_share(shortlist)}"
    return (
        f"the original is good: no layout is predicted to be {MIN_SPEEDUP:g} times as fast{_share(shortlist)}"
    )
