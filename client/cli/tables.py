"""The server's answers as rows: JSON for scripts, aligned text for people."""

import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from sds.client.cli.grouping import count_worth_a_line, group_text, grouped
from sds.core.arrays.netcdf import variable_name
from sds.core.arrays.source import sources_of
from sds.core.home.paths import replica_name
from sds.core.text.wording import count_text, dataset_text, layout_text, name_text, seconds_text, size_text
from sds.proto.array_pb2 import Codec, Dataset, Layout, TileOrder
from sds.proto.model_pb2 import Calibration, Model
from sds.proto.service_pb2 import Job, Replica, Savings, Status, Usage
from sds.proto.trace_pb2 import Fallback, Pattern

Record = dict[str, object]


@dataclass
class Table:
    header: Sequence[str]
    when_empty: str = ""
    footer: str = ""
    rows: list[Sequence[str]] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)

    def add(self, record: Record, *cells: str) -> None:
        self.records.append(record)
        self.rows.append(cells)

    def text(self, indent: str = "") -> str:
        if not self.rows:
            return self.when_empty
        lines = self.aligned([[title.upper() for title in self.header], *self.rows], indent)
        return f"{lines}\n{self.footer}" if self.footer else lines

    @staticmethod
    def aligned(lines: Sequence[Sequence[str]], indent: str = "") -> str:
        """Never wrapped or cut, so that an id or a path can be copied."""
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(indent + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def show(self, as_json: bool) -> None:
        print(json.dumps(self.records, indent=2) if as_json else self.text())


def dataset_record(dataset: Dataset) -> Record:
    return {
        "sources": [os.fsdecode(dataset.source.path)],
        "dataset": os.fsdecode(variable_name(dataset.name)),
        "shape": list(dataset.shape),
    }


def layout_record(layout: Layout) -> Record:
    return {
        "order": list(layout.order),
        "tile": list(layout.tile),
        "tile_order": TileOrder.Name(layout.tile_order).lower().replace("_", "-"),
        "region": {"start": list(layout.region.start), "size": list(layout.region.size)},
        "codec": Codec.Name(layout.codec).lower(),
        "split_fields": layout.split_fields,
        "sort_by": os.fsdecode(variable_name(layout.sort_by)) or None,
    }


def _wall_seconds(pattern: Pattern) -> float:
    """Of an MPI job, those of its slowest rank."""
    return pattern.job_seconds or pattern.seconds


def pattern_record(pattern: Pattern, name: str) -> Record:
    return {
        "pattern": name,
        "lengths": [axis.length for axis in pattern.axes],
        "strides": [axis.stride for axis in pattern.axes],
        "bounds": [[axis.low, axis.high] for axis in pattern.axes],
        "reads": round(pattern.reads, 2),
        "redirected": round(pattern.redirected, 2),
        "seconds": _wall_seconds(pattern),
        "declared": pattern.declared,
        "ranks": pattern.processes,
        "reading_ranks": pattern.readers or pattern.processes,
        "collective": pattern.collective,
    }


def read_shape_text(pattern: Pattern) -> str:
    return "x".join(
        f"{axis.length}/{axis.stride}" if axis.stride > 1 else str(axis.length) for axis in pattern.axes
    )


def _time_text(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


class _Traced(NamedTuple):
    dataset: Dataset
    pattern: Pattern
    name: str


def _pattern_cells(group: Sequence[_Traced]) -> list[str]:
    first = group[0]
    return [
        group_text([each.dataset for each in group]),
        read_shape_text(first.pattern),
        f"{sum(each.pattern.reads for each in group):,.0f}",
        f"{sum(each.pattern.redirected for each in group):,.0f}",
        "(hint)"
        if first.pattern.declared
        else seconds_text(sum(_wall_seconds(each.pattern) for each in group)),
        first.name,
    ]


def patterns(usages: Iterable[Usage], show_all: bool) -> Table:
    """The records are always all."""
    table = Table(["dataset", "read", "reads", "redirected", "time", "pattern"])
    found = [
        _Traced(usage.dataset, *named)
        for usage in usages
        for named in zip(usage.patterns, usage.pattern_names, strict=True)
    ]
    for each in sorted(found, key=lambda each: -_wall_seconds(each.pattern)):
        table.add(
            dataset_record(each.dataset) | pattern_record(each.pattern, each.name), *_pattern_cells([each])
        )
    if show_all:
        return table
    groups = grouped(
        found,
        lambda each: each.dataset,
        lambda each: _wall_seconds(each.pattern),
        lambda each: (read_shape_text(each.pattern), each.pattern.declared, each.pattern.processes),
    )
    hints, traced = (
        [group for group in groups if group[0].pattern.declared is kind] for kind in (True, False)
    )
    seconds = [sum(_wall_seconds(each.pattern) for each in group) for group in traced]
    shown = count_worth_a_line(seconds)
    table.rows = [_pattern_cells(group) for group in traced[:shown] + hints]
    if hidden := sum(map(len, traced[shown:])):
        table.footer = (
            f"{count_text(hidden, 'lighter pattern')} took {seconds_text(sum(seconds[shown:]))} in all; "
            "--all lists each."
        )
    return table


def _saved_seconds(savings: Savings) -> float | None:
    """None if reads like those that it served were never timed without it."""
    return None if savings.reads and not savings.compared_reads else savings.seconds


def saved_text(savings: Savings) -> str:
    if (seconds := _saved_seconds(savings)) is None:
        return "unknown"
    return "-" * (seconds < 0) + seconds_text(abs(seconds)) if seconds else "0 s"


def replicas(listed: Iterable[Replica]) -> Table:
    table = Table(
        ["id", "size", "saved", "ratio", "codec", "dataset", "layout", "notes"],
        "There are no replicas. `sds optimize` builds those that traced reads call for.",
    )
    for replica in listed:
        manifest, name = replica.manifest, replica_name(replica.manifest.id)
        facts = {
            "sources": [os.fsdecode(source.path) for source in sources_of(manifest)],
            "steps": len(manifest.steps),
            "path": os.fsdecode(replica.path),
            "bytes": replica.bytes,
            "ratio": prod(manifest.layout.region.size) * manifest.dataset.element_bytes / replica.bytes,
            "served_reads": round(replica.savings.reads),
            "saved_seconds": _saved_seconds(replica.savings),
            "created": replica.created,
            "pinned": replica.pinned,
            "stale": replica.stale,
            "unreachable": bool(replica.unreachable_since),
            "unreachable_since": replica.unreachable_since or None,
            "withdrawn": replica.withdrawn or None,
        }
        table.add(
            {"id": name} | dataset_record(manifest.dataset) | layout_record(manifest.layout) | facts,
            name,
            size_text(replica.bytes),
            saved_text(replica.savings),
            f"{facts['ratio']:.2f}",
            Codec.Name(manifest.layout.codec).lower(),
            dataset_text(manifest.dataset),
            layout_text(manifest.layout, manifest.dataset),
            ", ".join(
                [f"{len(manifest.steps):,} steps"] * bool(manifest.steps)
                + ["pinned"] * replica.pinned
                + ["stale"] * replica.stale
                + [f"unreachable since {_time_text(replica.unreachable_since)}"]
                * bool(replica.unreachable_since)
                + [f"withdrawn: {replica.withdrawn}"] * bool(replica.withdrawn)
            ),
        )
    return table


def jobs(listed: Iterable[Job]) -> Table:
    table = Table(["id", "state", "started", "took", "ranks", "job"], "No job has run yet.")
    for job in listed:
        state = Job.State.Name(job.state).lower()
        table.add(
            {each.name: getattr(job, each.name) for each in Job.DESCRIPTOR.fields} | {"state": state},
            str(job.id),
            f"{job.progress:.0%}" if job.state == Job.RUNNING else state,
            _time_text(job.started),
            seconds_text(job.seconds),
            str(job.ranks),
            f"{job.title}: {' '.join(job.error.split())}" if job.error else job.title,
        )
    return table


def _model_record(model: Model) -> Record:
    return {
        name: getattr(model, name) for name in ("name", "r_squared", "median_error", "good_picks", "picks")
    }


def models(calibration: Calibration, in_use: str) -> Table:
    table = Table(["model", "held-out R2", "median error", "picks within 10%", ""])
    for model in calibration.models:
        table.add(
            _model_record(model) | {"in_use": model.name == in_use},
            model.name,
            f"{model.r_squared:.3f}",
            f"{model.median_error:.0%}",
            f"{model.good_picks} of {model.picks}",
            "in use" if model.name == in_use else "",
        )
    return table


def outcomes(status: Status) -> dict[str, int]:
    counts = zip(Fallback.keys(), status.totals.outcomes, strict=False)
    return {name.lower(): count for name, count in counts if count}


def show_status(status: Status, as_json: bool) -> None:
    fallbacks = outcomes(status)
    reads, redirected = sum(fallbacks.values()), fallbacks.pop("served", 0)
    if as_json:
        record = {
            "home": os.fsdecode(status.home),
            "running": not status.transient,
            "pid": None if status.transient else status.pid,
            "reads": reads,
            "redirected": redirected,
            "fallbacks": fallbacks,
            "accelerated": status.totals.accelerated,
            "served_seconds": status.totals.served_seconds,
            "damaged_traces": status.totals.damaged_traces,
            "model": _model_record(status.model) if status.HasField("model") else None,
        }
        counts = ("datasets", "replicas", "replica_bytes", "budget_bytes", "running_jobs", "simd")
        print(json.dumps(record | {name: getattr(status, name) for name in counts}, indent=2))
        return
    model = f"{status.model.name}, median error {status.model.median_error:.0%}"
    served = status.totals.served_seconds
    lines = {
        "Home": name_text(status.home),
        "Server": "not running; each command starts its own"
        if status.transient
        else f"running, pid {status.pid}",
        "Reads": (
            f"{reads:,} traced, {redirected:,} redirected, {status.totals.accelerated:,} accelerated; "
            f"{count_text(status.datasets, 'dataset')}"
        ),
        "Read time": f"{seconds_text(served)} in redirected and accelerated reads" * bool(served),
        "Fallbacks": ", ".join(f"{count:,} {reason}" for reason, count in fallbacks.items()),
        "Bad traces": f"{status.totals.damaged_traces} set aside in the spool"
        if status.totals.damaged_traces
        else "",
        "Replicas": (
            f"{status.replicas:,}, {size_text(status.replica_bytes)} of a budget of "
            f"{size_text(status.budget_bytes)}"
        ),
        "Jobs": f"{status.running_jobs} running",
        "Model": model if status.HasField("model") else "not calibrated yet",
        "SIMD": status.simd,
    }
    print("\n".join(f"{label:12}{text}" for label, text in lines.items() if text))
