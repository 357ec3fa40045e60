"""What `sds optimize` has decided, with what matters first."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from sds.client.cli import events
from sds.client.cli.grouping import group_text, grouped, leading
from sds.core.text.wording import WOULD_HELP, count_text, layout_text, size_text
from sds.proto.service_pb2 import Assessment, Event


def _new_candidates(assessment: Assessment) -> list[Assessment.Candidate]:
    return [candidate for candidate in assessment.candidates if candidate.chosen and not candidate.replica_id]


def _is_worth_a_replica(assessment: Assessment) -> bool:
    return bool(_new_candidates(assessment)) or WOULD_HELP in assessment.verdict


def _seconds(assessment: Assessment) -> float:
    return sum(assessment.original_seconds)


def worth_showing(assessments: Sequence[Assessment], show_all: bool) -> tuple[list[list[Assessment]], str]:
    """In groups, and a line on the rest. Whatever gets a new replica, or lacks room for one, is shown."""
    if show_all:
        return [[each] for each in sorted(assessments, key=_seconds, reverse=True)], ""
    groups = grouped(assessments, lambda each: each.usage.dataset, _seconds, lambda each: each.verdict[:10])
    count = leading([sum(map(_seconds, group)) for group in groups])
    shown = groups[:count] + [group for group in groups[count:] if _is_worth_a_replica(group[0])]
    hidden = len(assessments) - sum(map(len, shown))
    rest = f"No new replica for {count_text(hidden, 'lighter dataset')}; --all says why."
    return shown, rest * bool(hidden)


def heading(group: Sequence[Assessment]) -> str:
    return group_text([each.usage.dataset for each in group]) + ", the heaviest of them" * (len(group) > 1)


def _print(assessments: Sequence[Assessment], dry_run: bool, show_all: bool) -> None:
    groups, rest = worth_showing(assessments, show_all)
    for group in groups:
        print(f"{heading(group)}: {group[0].verdict}", flush=True)
        new = [candidate for each in group for candidate in _new_candidates(each)]
        for candidate in _new_candidates(group[0]) if dry_run else []:
            layout = layout_text(candidate.layout, group[0].usage.dataset)
            print(f"  Would build {layout}, {size_text(candidate.bytes)}")
        if dry_run and new and len(group) > 1:
            print(f"  In all {count_text(len(new), 'replica')}, {size_text(sum(each.bytes for each in new))}")
    if rest:
        print(rest, flush=True)


def show(stream: Iterable[Event], scope: Sequence[bytes], dry_run: bool, show_all: bool) -> None:
    assessments: list[Assessment] = []
    printed = notes = 0

    def without_assessments() -> Iterator[Event]:
        """They come in a row, and are printed before the jobs that follow them are waited for."""
        nonlocal printed
        for event in chain(stream, [None]):
            if event is not None and event.HasField("assessment"):
                assessments.append(event.assessment)
                continue
            _print(assessments[printed:], dry_run, show_all)
            printed = len(assessments)
            yield from [] if event is None else [event]

    for event in events.follow(without_assessments()):
        events.show_one(event, dry_run)
        notes += bool(event.note or event.HasField("dropped"))
    from sds.client.cli.absence import untrusted_home, why_no_reads

    if not assessments:
        print(f"Nothing to build. {untrusted_home() if notes else why_no_reads(scope)}".rstrip())
    elif warning := untrusted_home():
        print(warning)
