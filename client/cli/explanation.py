"""`sds explain`: the recommender's view of each dataset."""

import json
import sys
from collections.abc import Sequence

from sds.client.cli import events
from sds.client.cli.absence import untrusted_home, why_no_reads
from sds.client.cli.tables import (
    Record,
    Table,
    dataset_record,
    layout_record,
    pattern_record,
    read_shape_text,
)
from sds.client.cli.verdicts import heading, worth_showing
from sds.core.text.wording import layout_text, numbers_text, seconds_text, size_text
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Assessment, Event

_PATTERNS_SHOWN = 10


def _storage_text(dataset: Dataset) -> str:
    chunks = f"chunks of {numbers_text(dataset.chunk)}" if dataset.chunk else "contiguous"
    filtered = ", filtered" if dataset.filters else ""
    return f"shape {numbers_text(dataset.shape)}, {dataset.element_bytes}-byte elements, {chunks}{filtered}"


def _patterns(assessment: Assessment) -> Table:
    table = Table(["read", "reads", "from the original", "pattern"], "  No reads have been traced lately.")
    usage = assessment.usage
    rows = zip(usage.patterns, usage.pattern_names, assessment.original_seconds, strict=True)
    for pattern, name, seconds in sorted(rows, key=lambda row: -row[2]):
        record = pattern_record(pattern, name) | {"original_seconds": seconds}
        table.add(record, read_shape_text(pattern), f"{pattern.reads:,.0f}", seconds_text(seconds), name)
    if (hidden := len(table.rows) - _PATTERNS_SHOWN) > 1:
        table.rows[_PATTERNS_SHOWN:] = [("...", "", "", f"and {hidden} lighter patterns")]
    return table


def _candidates(assessment: Assessment) -> Table:
    table = Table(["", "layout", "size", "all reads", "gain", "build", "reason"])
    original = sum(assessment.original_seconds)
    for candidate in sorted(assessment.candidates, key=lambda each: (not each.chosen, sum(each.seconds))):
        seconds = sum(candidate.seconds)
        facts = {name: getattr(candidate, name) for name in ("bytes", "build_seconds", "chosen", "reason")}
        table.add(
            layout_record(candidate.layout)
            | facts
            | {"seconds": seconds, "id": candidate.replica_id or None},
            "*" if candidate.chosen else "",
            layout_text(candidate.layout, assessment.usage.dataset),
            size_text(candidate.bytes),
            seconds_text(seconds) if seconds else "",
            f"{original / seconds:,.1f}x" if seconds else "",
            candidate.replica_id or seconds_text(candidate.build_seconds),
            candidate.reason,
        )
    return table


def _record(assessment: Assessment) -> Record:
    return dataset_record(assessment.usage.dataset) | {
        "patterns": _patterns(assessment).records,
        "candidates": _candidates(assessment).records,
        "verdict": assessment.verdict_text,
    }


def _text(group: Sequence[Assessment]) -> str:
    assessment, dataset = group[0], group[0].usage.dataset
    parts = [
        f"{heading(group)}\n  {_storage_text(dataset)}",
        _patterns(assessment).text("  "),
        _candidates(assessment).text("  "),
        f"  Verdict: {assessment.verdict_text}.",
    ]
    return "\n\n".join(filter(None, parts))


def show(answer: Sequence[Event], scope: Sequence[bytes], show_all: bool, as_json: bool) -> None:
    assessments = events.assessments(answer)
    notes = [note for note in (*(event.note for event in answer), untrusted_home()) if note]
    if as_json:
        print(json.dumps([_record(assessment) for assessment in assessments], indent=2))
        print("".join(f"{note}\n" for note in notes), end="", file=sys.stderr)
        return
    groups, rest = worth_showing(assessments, show_all)
    print("\n\n".join(filter(None, [*map(_text, groups), rest, *notes])) or why_no_reads(scope))
