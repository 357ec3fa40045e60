"""What the page says."""

import os
import time
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from sds.client.cli.tables import outcomes, read_shape_text
from sds.client.report.plots import Bar, Point, bars, legend, scatter
from sds.core.text.wording import dataset_text, layout_text, name_text, seconds_text, size_text
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Assessment, Replica, Status

_ROWS = 15
_POINTS = 500


class _Names:
    """Datasets by their paths below the folder that holds them all."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        folders = {dataset.source.path.rpartition(b"/")[0] + b"/" for dataset in datasets}
        self.folder = name_text(os.path.commonpath(list(folders)).rstrip(b"/") + b"/") if folders else ""

    def __call__(self, dataset: Dataset) -> str:
        return dataset_text(dataset).removeprefix(self.folder)


def _largest(rows: Iterator[Bar]) -> list[Bar]:
    return sorted((row for row in rows if sum(row.parts) > 0), key=lambda row: -sum(row.parts))[:_ROWS]


def _headlines(status: Status) -> str:
    counts = outcomes(status)
    figures = {
        "Reads redirected": f"{counts.get('served', 0):,} of {sum(counts.values()):,}",
        "Reads accelerated": f"{status.totals.accelerated:,}",
        "Time that both took": seconds_text(status.totals.served_seconds),
        "Replicas": f"{status.replicas:,}",
        "Space used": f"{size_text(status.replica_bytes)} of {size_text(status.budget_bytes)}",
    }
    return "<dl>" + "".join(f"<div><dt>{name}<dd>{text}</div>" for name, text in figures.items()) + "</dl>"


def _hot(assessments: Sequence[Assessment], name: _Names) -> Iterator[Bar]:
    for usage in (assessment.usage for assessment in assessments):
        traced = [pattern for pattern in usage.patterns if not pattern.declared]
        seconds, redirected = sum(p.seconds for p in traced), sum(p.redirected_seconds for p in traced)
        text = f"{seconds_text(seconds)} in {sum(p.reads for p in traced):,.0f} reads"
        yield Bar(name(usage.dataset), [redirected, seconds - redirected], text)


def _space(replicas: Sequence[Replica], name: _Names) -> Iterator[Bar]:
    for replica in replicas:
        dataset = replica.manifest.dataset
        label = f"{name(dataset)} ({layout_text(replica.manifest.layout, dataset)})"
        yield Bar(label, [replica.bytes], size_text(replica.bytes))


def _predictions(assessments: Sequence[Assessment], name: _Names) -> Iterator[Point]:
    for assessment in assessments:
        usage = assessment.usage
        for pattern, replica, original in zip(
            usage.patterns, assessment.predicted_replica, assessment.predicted_original, strict=True
        ):
            label = f"{name(usage.dataset)}, {read_shape_text(pattern)}"
            served = [
                (replica, pattern.redirected_seconds, pattern.redirected),
                (original, pattern.seconds - pattern.redirected_seconds, pattern.reads - pattern.redirected),
            ]
            for series, (predicted, seconds, reads) in enumerate(served):
                if min(predicted, seconds) > 1e-9 and reads > 1e-6:
                    yield Point(predicted, seconds / reads, series, label)


def _verdicts(assessments: Sequence[Assessment], name: _Names) -> str:
    rows = (
        f"<tr><th>{escape(name(a.usage.dataset))}<td>{escape(a.verdict_text)}" for a in assessments[:_ROWS]
    )
    return f"<table>{''.join(rows)}</table>"


def page(status: Status, assessments: Sequence[Assessment], replicas: Sequence[Replica]) -> str:
    """The assessments come heaviest first."""
    name = _Names([a.usage.dataset for a in assessments] + [r.manifest.dataset for r in replicas])
    sources = legend("from replicas", "from the original")
    untraced = "No reads have been traced yet."
    sections = {
        "Hot datasets": (
            "Time spent in reads lately.",
            sources + bars(_largest(_hot(assessments, name)), untraced),
        ),
        "Space used": (
            "The largest replicas.",
            bars(_largest(_space(replicas, name)), "There are no replicas."),
        ),
        "Predicted against measured cost": (
            "One point for the mean read of each pattern. "
            "The model predicts a cold page cache, so reads that found it warm lie below the diagonal.",
            sources + scatter(list(_predictions(assessments, name))[:_POINTS], untraced),
        ),
        "Decisions": ("For the most time-consuming datasets.", _verdicts(assessments, name)),
    }
    below = f" Datasets are below {name.folder}." if name.folder else ""
    about = f"For {name_text(status.home)}, on {time.strftime('%Y-%m-%d at %H:%M')}.{below}"
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8"><title>SDS report</title>',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<style>{files(__package__).joinpath('style.css').read_text()}</style>",
            f"<h1>SDS report</h1><p class=note>{escape(about)}</p>{_headlines(status)}",
            *(f"<h2>{title}</h2><p class=note>{note}</p>{body}" for title, (note, body) in sections.items()),
            "</html>\n",
        ]
    )
