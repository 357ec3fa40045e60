"""Carries a plan out, as far as its job. follow_up.py does what has to wait for that job's end."""

import time
from collections.abc import Callable, Generator
from dataclasses import replace

from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.home.paths import Home
from sds.core.home.seen_patterns import pattern_id, read_seen_patterns, write_seen_patterns
from sds.core.text.wording import dataset_text
from sds.models.plan import Plan, Snapshot
from sds.models.recommender import Recommendation
from sds.models.stripes import Striping
from sds.models.targets import Series, Target, dataset_key, in_files, target_of
from sds.models.time_steps import alike, series_of
from sds.proto.job_pb2 import FollowUp
from sds.proto.service_pb2 import Event, JobOptions
from sds.server.evaluator.follow_up import drop_replaced
from sds.server.evaluator.parts import Parts
from sds.server.evaluator.sort_keys import check_sortable
from sds.server.evaluator.source_details import inspected
from sds.server.organizer import BuildTask
from sds.server.organizer.jobs import Events
from sds.server.replicas.carrier import Carrying
from sds.server.replicas.freshness import seconds_until_settled


def _note_seen_patterns(home: Home, snapshot: Snapshot) -> None:
    known = read_seen_patterns(home)
    ids = {
        number
        for usage in snapshot.usages
        for pattern in usage.patterns
        if (number := pattern_id(usage.dataset.source.path, usage.dataset.address, pattern.key)) in known
        or usage.dataset in snapshot.scope
    }
    if ids != known and not home.is_lost():
        write_seen_patterns(home, ids)


def apply_at_once(parts: Parts, snapshot: Snapshot, carrying: Carrying, plan: Plan) -> list[Event]:
    """All that needs no job. Returns the drops, beyond those of the snapshot."""
    parts.carrier.apply(carrying)
    parts.store.drop([*snapshot.useless, *plan.drops_at_once])
    parts.store.routes.write([replica.manifest for replica in [*snapshot.replicas, *snapshot.idle]])
    parts.analyzer.carry_over(snapshot.successors)
    parts.analyzer.forget_faded()
    _note_seen_patterns(parts.home, snapshot)
    return [*plan.drops_at_once, *drop_replaced(parts)] if plan.drops_at_once else []


def _tasks(target: Target, recommendation: Recommendation) -> Generator[Event, None, list[BuildTask]]:
    """Opens the sources, which tell more than their traces did."""
    layouts = {option.layout: option for option in recommendation.to_build}
    datasets = []
    for traced in in_files(target):
        try:
            dataset = inspected(traced)
            if (dataset.source, dataset.shape) != (traced.source, traced.shape):
                raise SdsError(f"cannot replicate {dataset_text(traced)}: {SOURCE_CHANGED}")
            for key in {layout.sort_by for layout in layouts} - {b""}:
                check_sortable(dataset, key)
        except SdsError as error:
            yield Event(problem=str(error))
        else:
            dataset.decode_factor = recommendation.usage.dataset.decode_factor
            dataset.storage_factor = recommendation.usage.dataset.storage_factor
            if dataset.HasField("link"):
                dataset.link.MergeFrom(recommendation.usage.dataset.link)
            datasets.append(dataset)
    targets = list(map(target_of, datasets))
    if datasets and isinstance(target, Series):
        datasets, left_out = alike(datasets)
        yield from (Event(note=reason) for reason in left_out)
        series = series_of(datasets, new_axis=len(target.dataset.shape) > len(datasets[0].shape))
        targets = [replace(series, replaces=target.replaces if len(datasets) == len(target.steps) else ())]
        steps = series.dataset.shape[0]
        layouts = {
            layout._replace(start=(0, *layout.start[1:]), size=(steps, *layout.size[1:])): option
            for layout, option in layouts.items()
        }
    return [
        BuildTask(each, layout, stored_share=option.compression.stored_share, striping=option.striping)
        for each in targets
        for layout, option in layouts.items()
    ]


def build(parts: Parts, plan: Plan, options: JobOptions, end_turn: Callable[[], None]) -> Events:
    at_once = {event.dropped.manifest.id for event in plan.drops_at_once}
    tasks, follow_up = [], FollowUp(planned=True, unwanted=plan.drops.keys() - at_once)
    for due in plan.supplements:
        manifest = due.of.manifest
        asked = manifest.asked if due.of.pinned and manifest.id in due.replaces else None
        striping = Striping.of(manifest.striping)
        tasks.append(BuildTask(target_of(manifest.dataset), due.layout, asked, due, striping=striping))
    traced = [dataset for target, _ in plan.builds for dataset in in_files(target)]
    time.sleep(seconds_until_settled(traced))
    for dataset in [*traced, *(task.dataset for task in tasks)]:
        parts.attempted[dataset_key(dataset)] = dataset.source.SerializeToString()
    for target, recommendation in plan.builds:
        tasks += yield from _tasks(target, recommendation)
        follow_up.awaited.extend(dataset_key(target.dataset) for _ in recommendation.to_build)
        follow_up.promises.add(
            datasets=map(dataset_key, in_files(target)),
            speedups=recommendation.promised_speedups(),
            allowance=recommendation.promised_bytes(),
        )
    time.sleep(seconds_until_settled([task.dataset for task in tasks if task.dataset.mapped.sources]))
    yield from parts.organizer.build(tasks, options, follow_up, on_queued=end_turn)
