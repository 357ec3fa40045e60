"""Shows the events of a streaming call: progress on standard error, results on standard output."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import typer

from sds.core.home.paths import replica_name
from sds.core.text.wording import dataset_text, layout_text, size_text
from sds.proto.service_pb2 import Assessment, Event, Job, Replica

if TYPE_CHECKING:
    from rich.progress import Progress


def _started_bar(title: str) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    columns = (
        TextColumn("{task.description}", markup=False, table_column=Column(max_width=60, no_wrap=True)),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(title, total=1)
    bar.start()
    return bar


def follow(events: Iterable[Event]) -> Iterator[Event]:
    """Yields all but progress and problems, which it shows.

    If there was a problem, it ends by exiting with 1.
    """
    failed, bar = False, None
    try:
        for event in events:
            if event.HasField("job") and event.job.state in (Job.QUEUED, Job.RUNNING):
                if sys.stderr.isatty():
                    title = f"{'Queued: ' * (event.job.state == Job.QUEUED)}{event.job.title}"
                    bar = bar or _started_bar(title)
                    bar.update(bar.task_ids[0], completed=event.job.progress, description=title)
                continue
            if bar is not None:
                bar.live.stop()
                bar = None
            if event.problem:
                failed = True
                print("sds:", " ".join(event.problem.split("\n")), file=sys.stderr)
            elif not event.HasField("job"):
                yield event
    finally:
        if bar is not None:
            bar.live.stop()
    if failed:
        raise typer.Exit(1)


def _replica_text(replica: Replica) -> str:
    manifest = replica.manifest
    layout = layout_text(manifest.layout, manifest.dataset)
    return (
        f"{replica_name(manifest.id)} of {dataset_text(manifest.dataset)}: "
        f"{layout}, {size_text(replica.bytes)}"
    )


def show_one(event: Event, dry_run: bool = False) -> None:
    if event.HasField("built"):
        print("Found" if event.existed else "Built", _replica_text(event.built), flush=True)
    elif event.HasField("dropped"):
        verb = "Would drop" if dry_run else "Dropped"
        print(verb, f"{_replica_text(event.dropped)} ({event.reason})", flush=True)
    elif event.note:
        print(event.note, flush=True)


def show(events: Iterable[Event]) -> None:
    for event in follow(events):
        show_one(event)


def assessments(events: Iterable[Event]) -> list[Assessment]:
    """The most time-consuming dataset first."""
    found = [each for event in events for each in event.assessed.assessments]
    return sorted(found, key=lambda assessment: -sum(assessment.original_seconds))
