"""Says in one sentence what is to be done for a dataset, and what its programs would gain."""

from sds.core.text.wording import WOULD_HELP, seconds_text, share_text, size_text
from sds.models.choice import FELT_SHARE, MIN_SPEEDUP, Reason, Shortlist


def _gain(before: float, after: float, rest: float) -> str:
    reads = f"the traced reads would take {seconds_text(after)} instead of {seconds_text(before)}"
    if not rest:  # as for a hint
        return reads
    return (
        f"{reads}, and the whole program {seconds_text(rest + after)} instead of "
        f"{seconds_text(rest + before)} ({(rest + before) / (rest + after):,.1f}x)"
    )


def verdict(shortlist: Shortlist, rest_seconds: float, budget: int, payback_runs: float) -> str:
    """`rest_seconds` is what the traced programs spent on all else."""
    before, after = sum(shortlist.original), sum(shortlist.seconds())
    reasons = {option.reason for option in shortlist.options}
    if not shortlist.original:
        return "no reads of it have been traced lately"
    if Reason.BUILD in reasons or (after < before and Reason.NO_ROOM not in reasons):
        action = "build" if Reason.BUILD in reasons else "keep what there is"
        return f"{action}: {_gain(before, after, rest_seconds)}"
    if Reason.NO_ROOM in reasons:
        if not any(each.buildable for each in shortlist.options if each.reason is Reason.NO_ROOM):
            return f"a {WOULD_HELP}, but SDS_HOME has too little room to build it; free some space there"
        wanted = "keep what there is: a faster" if after < before else "a"
        return (
            f"{wanted} {WOULD_HELP}, but does not fit in the budget of {size_text(budget)}; "
            "`sds config budget SIZE` raises it"
        )
    if Reason.DISPROVED in reasons:
        return "a replica was tried, and the reads declined it or were no faster"
    if Reason.UNFELT in reasons:
        whole = max(before + rest_seconds, shortlist.least_saving / FELT_SHARE)
        return (
            f"the programs spend their time elsewhere: a replica would save less than {FELT_SHARE:.0%} "
            f"of {seconds_text(whole)}; a profiler shows where it goes"
        )
    share = (
        f"; its reads are {share_text(before / (before + rest_seconds))} of the whole program"
        if rest_seconds
        else ""
    )
    if Reason.NO_PAYBACK in reasons:
        return f"the reads took too little time for a build to repay itself in {payback_runs:g} runs{share}"
    return f"the original is good: no layout is predicted to be {MIN_SPEEDUP:g} times as fast{share}"
