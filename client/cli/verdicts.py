"""What `sds optimize` has decided, with what matters first."""

from collections.abc import Iterable, Sequence

from sds.client.cli import events
from sds.client.cli.grouping import count_worth_a_line, group_text, grouped
from sds.core.text.wording import count_text, layout_text, seconds_text, size_text
from sds.proto.service_pb2 import Assessment, Event, Savings

_WORTH_A_REPLICA = (
    Assessment.BUILD,
    Assessment.OVER_BUDGET,
    Assessment.NO_ROOM_TO_BUILD,
    Assessment.TOO_LARGE,
)


def _new_candidates(assessment: Assessment) -> list[Assessment.Candidate]:
    return [candidate for candidate in assessment.candidates if candidate.chosen and not candidate.replica_id]


def _seconds(assessment: Assessment) -> float:
    return sum(assessment.original_seconds)


def worth_showing(assessments: Sequence[Assessment], show_all: bool) -> tuple[list[list[Assessment]], str]:
    """In groups, and a line on the rest. Whatever gets a new replica, or lacks room for one, is shown."""
    if show_all:
        return [[each] for each in sorted(assessments, key=_seconds, reverse=True)], ""
    groups = grouped(assessments, lambda each: each.usage.dataset, _seconds, lambda each: each.verdict)
    count = count_worth_a_line([sum(map(_seconds, group)) for group in groups])
    shown = groups[:count] + [group for group in groups[count:] if group[0].verdict in _WORTH_A_REPLICA]
    hidden = len(assessments) - sum(map(len, shown))
    rest = f"No new replica for {count_text(hidden, 'lighter dataset')}; --all says why."
    return shown, rest * bool(hidden)


def savings_sentence(savings: Savings) -> str:
    reads = count_text(savings.reads, "read")
    if not savings.compared_reads:
        return (
            f"has served {reads}, whose time without it is not known"
            if savings.reads
            else "has served no read yet"
        )
    return (
        f"has {'saved' if savings.seconds >= 0 else 'cost'} {seconds_text(abs(savings.seconds))} in {reads}"
    )


def heading(group: Sequence[Assessment]) -> str:
    return group_text([each.usage.dataset for each in group]) + ", the heaviest of them" * (len(group) > 1)


def print_verdicts(assessments: Sequence[Assessment], show_all: bool, dry_run: bool = False) -> None:
    groups, rest = worth_showing(assessments, show_all)
    for group in groups:
        print(f"{heading(group)}: {group[0].verdict_text}", flush=True)
        for kept in (each for one in group for each in one.candidates if each.chosen and each.replica_id):
            print(f"  {kept.replica_id} takes {size_text(kept.bytes)}, and {savings_sentence(kept.savings)}")
        new = [candidate for each in group for candidate in _new_candidates(each)]
        for candidate in _new_candidates(group[0]) if dry_run else []:
            layout = layout_text(candidate.layout, group[0].usage.dataset)
            print(f"  Would build {layout}, {size_text(candidate.bytes)}")
        if dry_run and new and len(group) > 1:
            print(f"  In all {count_text(len(new), 'replica')}, {size_text(sum(each.bytes for each in new))}")
    if rest:
        print(rest, flush=True)


def show(stream: Iterable[Event], scope: Sequence[bytes], dry_run: bool, show_all: bool) -> None:
    assessed = notes = built = 0
    for event in events.follow(stream):
        if assessments := event.assessed.assessments:
            assessed = len(assessments)
            print_verdicts(assessments, show_all, dry_run)
        events.show_one(event, dry_run)
        built += event.HasField("built")  # by a job that was running already
        notes += bool(event.note or event.HasField("dropped"))
    from sds.client.cli.absence import untrusted_home, why_no_reads

    if not assessed and not built:
        print(f"Nothing to build. {untrusted_home() if notes else why_no_reads(scope)}".rstrip())
    elif warning := untrusted_home():
        print(warning)
