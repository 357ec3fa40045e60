"""What is to be done for a dataset, and a sentence that says so, with what its programs would gain."""

from sds.core.text.wording import seconds_text, share_text, size_text
from sds.models.choice import FELT_SHARE, MIN_SPEEDUP, Reason, Shortlist
from sds.proto.service_pb2 import Assessment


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
    if Reason.DISPROVED in reasons:
        return Assessment.DISPROVED
    if Reason.UNFELT in reasons:
        return Assessment.TIME_GOES_ELSEWHERE
    return Assessment.NO_PAYBACK if Reason.NO_PAYBACK in reasons else Assessment.ORIGINAL_IS_GOOD


def _gain(before: float, after: float, rest: float) -> str:
    reads = f"the traced reads would take {seconds_text(after)} instead of {seconds_text(before)}"
    if not rest:  # as for a hint
        return reads
    return (
        f"{reads}, and the whole program {seconds_text(rest + after)} instead of "
        f"{seconds_text(rest + before)} ({(rest + before) / (rest + after):,.1f}x)"
    )


def verdict_text(
    verdict: Assessment.Verdict.ValueType, shortlist: Shortlist, rest: float, budget: int, payback_runs: float
) -> str:
    """`rest` is the seconds that the traced programs spent on all else."""
    before, after = sum(shortlist.original), sum(shortlist.seconds())
    share = f"; its reads are {share_text(before / (before + rest))} of the whole program" if rest else ""
    match verdict:
        case Assessment.NOT_READ:
            return "no reads of it have been traced lately"
        case Assessment.BUILD:
            return f"build: {_gain(before, after, rest)}"
        case Assessment.KEEP:
            return f"keep what there is: {_gain(before, after, rest)}"
        case Assessment.NO_ROOM_TO_BUILD:
            return "a replica would help, but SDS_HOME has too little room to build it; free some space there"
        case Assessment.OVER_BUDGET:
            return (
                f"{'keep what there is: a faster' if after < before else 'a'} replica would help, "
                f"but does not fit in the budget of {size_text(budget)}; `sds config budget SIZE` raises it"
            )
        case Assessment.DISPROVED:
            return "a replica was tried, and the reads declined it or were no faster"
        case Assessment.TIME_GOES_ELSEWHERE:
            whole = max(before + rest, shortlist.least_saving / FELT_SHARE)
            return (
                f"the programs spend their time elsewhere: a replica would save less than {FELT_SHARE:.0%} "
                f"of {seconds_text(whole)}; a profiler shows where it goes"
            )
        case Assessment.NO_PAYBACK:
            return (
                f"the reads took too little time for a build to repay itself in {payback_runs:g} runs{share}"
            )
    return f"the original is good: no layout is predicted to be {MIN_SPEEDUP:g} times as fast{share}"
