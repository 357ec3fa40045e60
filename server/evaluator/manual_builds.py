"""Builds the replicas that a user asks for by hand."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from math import prod

from sds.core import native
from sds.core.arrays.netcdf import variable_name
from sds.core.arrays.source import sources_of
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.remote.urls import is_url
from sds.core.text.wording import dataset_text, numbers_text, size_text
from sds.models import layouts
from sds.models.compression import Compression, default_codec, is_swollen
from sds.models.recommender import Recommender
from sds.models.stripes import Striping
from sds.models.targets import target_of
from sds.models.time_steps import MAX_STEPS, alike, in_natural_order, series_of, step_identity, wants_new_axis
from sds.proto import array_pb2
from sds.proto.array_pb2 import Dataset
from sds.proto.job_pb2 import FollowUp
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Event, JobOptions, ReorganizeRequest, Replica
from sds.server.catalog import dataset_key
from sds.server.evaluator.follow_up import drop_replaced
from sds.server.evaluator.parts import Parts
from sds.server.evaluator.snapshot import conditions_of
from sds.server.evaluator.sort_keys import check_sortable
from sds.server.evaluator.source_details import sampled
from sds.server.organizer import BuildTask
from sds.server.organizer.head_start import files_filled_by
from sds.server.organizer.jobs import Events
from sds.server.replicas.freshness import SETTLING_WAITS, seconds_until_settled
from sds.server.replicas.replica_store import CHANGED

_ENCODING_BYTES = 16 << 20  # with less for a rank, a codec that nobody asked for could fail the build

_Fetch = Callable[[Sequence[bytes]], None]


def _check(asked: array_pb2.Layout, dataset: Dataset) -> None:
    shape = dataset.shape
    about = f"{dataset_text(dataset)}, whose shape is {numbers_text(shape)}"
    if asked.order and sorted(asked.order) != list(range(len(shape))):
        example = numbers_text([*range(1, len(shape)), 0])
        raise SdsError(
            f"the order {numbers_text(asked.order)} does not fit {about}; "
            f"name each axis once, as in {example}"
        )
    if asked.tile and (len(asked.tile) != len(shape) or 0 in asked.tile):
        raise SdsError(
            f"the tile {numbers_text(asked.tile)} does not fit {about}; "
            "give one positive length for each axis"
        )
    if prod(map(min, asked.tile, shape)) * dataset.element_bytes > native.MAX_TILE_BYTES:
        raise SdsError(
            f"the tile {numbers_text(asked.tile)} is too large for {about}; "
            f"the limit is {size_text(native.MAX_TILE_BYTES)}"
        )
    if asked.tile_order not in array_pb2.TileOrder.values():
        raise SdsError("the tile order is unknown; use row-major or hilbert")
    if asked.codec not in array_pb2.Codec.values():
        raise SdsError("the codec is unknown; use none, auto, speed or ratio")
    if asked.split_fields and not dataset.members:
        raise SdsError(
            f"{dataset_text(dataset)} has no compound type, so it has no fields to split; "
            "leave out --split-fields"
        )
    if asked.sort_by:
        check_sortable(dataset, asked.sort_by)


@dataclass
class _Plan:
    tasks: list[BuildTask] = field(default_factory=list)
    found: list[Replica] = field(default_factory=list)
    stale: list[Event] = field(default_factory=list)
    damaged: list[Event] = field(default_factory=list)  # their sound tiles serve until they are replaced


class ManualBuilds:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._store, self._organizer = parts, parts.store, parts.organizer

    def _with_codec(
        self, request: ReorganizeRequest, whole: Dataset, step: Dataset
    ) -> tuple[array_pb2.Layout, float]:
        """What is asked for, and the share of the plain bytes that it will store."""
        asked, calibration = deepcopy(request.layout), self._organizer.calibration
        may_choose = request.choose_codec and not 0 < request.options.memory_bytes < _ENCODING_BYTES
        if not is_swollen(whole) or not (may_choose or asked.codec) or calibration is None:
            return asked, 1
        samples = sampled(step, calibration.bytes_per_second).samples
        asked.codec = asked.codec or default_codec(whole, samples)
        return asked, samples.get(asked.codec, Compression()).stored_share

    def _layout(self, asked: array_pb2.Layout, dataset: Dataset) -> layouts.Layout:
        usage = self._parts.analyzer.usage_of(dataset)
        layout = layouts.completed(asked, dataset)
        if asked.tile or asked.sort_by or not usage or all(pattern.key_shares for pattern in usage.patterns):
            return layout
        recommender = Recommender(conditions_of(self._parts, [dataset.source.path]))
        return recommender.best_whole(dataset, usage, layout._replace(order=tuple(asked.order)))

    def _striping(self, layout: layouts.Layout, dataset: Dataset) -> Striping | None:
        if not self._parts.file_system.osts or not (usage := self._parts.analyzer.usage_of(dataset)):
            return None
        recommender = Recommender(conditions_of(self._parts, [dataset.source.path]))
        return recommender.best_striping(dataset, usage, layout)

    def _merging(self, datasets: list[Dataset], request: ReorganizeRequest, plan: _Plan) -> Events:
        """Steps that a replica in such a layout holds already are not built again."""
        asked = request.layout
        datasets, left_out = alike(in_natural_order(datasets))
        yield from (Event(note=reason) for reason in left_out)
        rank = len(asked.order or asked.tile)
        one_length = len({dataset.shape[0] for dataset in datasets}) == 1
        new_axis = one_length and rank > len(datasets[0].shape) if rank else wants_new_axis(datasets)
        _check(asked, whole := series_of(datasets, new_axis).dataset)
        asked, share = self._with_codec(request, whole, datasets[len(datasets) // 2])
        missing = {step_identity(dataset): dataset for dataset in datasets}
        for replica in self._store.replicas():
            held = {step_identity(step.dataset) for step in replica.manifest.steps} & missing.keys()
            if not held or not _satisfies(replica.manifest, asked):
                continue
            # Another of its steps may keep it withdrawn.
            served = any(not each.withdrawn for each in self._store.review([replica]))
            if served and not self._store.damage(replica):
                missing = {key: dataset for key, dataset in missing.items() if key not in held}
                plan.found.append(replica)
        for first in range(0, len(missing), MAX_STEPS):
            series = series_of(list(missing.values())[first : first + MAX_STEPS], new_axis)
            filled = deepcopy(asked)
            if not asked.tile:
                filled.tile[:] = layouts.star_tile(
                    series.dataset, self._organizer.memory_bytes(request.options)
                )
            layout = layouts.completed(filled, series.dataset)
            plan.tasks.append(BuildTask(series, layout, asked, stored_share=share))

    def _copying(self, dataset: Dataset, request: ReorganizeRequest, plan: _Plan) -> None:
        asked, share = self._with_codec(request, dataset, dataset)
        layout = self._layout(asked, dataset)
        stored = layout.held(dataset)
        for replica in self._store.replicas_of(dataset):
            # Traces may have changed the defaults since the same request was last made.
            repeated = replica.manifest.HasField("asked") and replica.manifest.asked == asked
            twin = repeated or layouts.Layout.of(replica.manifest.layout) == stored
            held = replica.manifest.dataset
            if (held.source, held.mapped.digest) != (dataset.source, dataset.mapped.digest):
                plan.stale.append(Event(dropped=replica, reason=CHANGED))
            elif twin and _is_incomplete(replica.manifest, stored):
                plan.damaged.append(Event(dropped=replica, reason="it was built again as a whole"))
            elif twin and (damage := self._store.damage(replica)):
                plan.damaged.append(Event(dropped=replica, reason=f"it was damaged ({damage})"))
            elif twin:
                plan.found.append(replica)
                return
        striping = self._striping(layout, dataset)
        plan.tasks.append(BuildTask(target_of(dataset), layout, asked, stored_share=share, striping=striping))

    def _carry_out(self, plan: _Plan, options: JobOptions, end_turn: Callable[[], None]) -> Events:
        for replica in plan.found:
            self._store.pin(replica)
        found = self._store.serve(plan.found)
        replaced = {dataset_key(replica.manifest.dataset) for replica in found}
        damaged = [event for event in plan.damaged if dataset_key(event.dropped.manifest.dataset) in replaced]
        self._store.drop(plan.stale + damaged)
        drop_replaced(self._parts)
        yield from (Event(built=replica, existed=True) for replica in found)
        follow_up = FollowUp(remade={event.dropped.manifest.id: event.reason for event in plan.damaged})
        with closing(self._organizer.build(plan.tasks, options, follow_up, on_queued=end_turn)) as events:
            yield from (event for event in events if not event.HasField("dropped"))

    def _once_settled(
        self, request: ReorganizeRequest, runs: list[list[Dataset]]
    ) -> tuple[list[list[Dataset]], list[str]]:
        """Inspects the files again, and leaves out those that go on changing."""
        for _ in range(SETTLING_WAITS):
            seen = [dataset for run in runs for dataset in run]
            time.sleep(seconds_until_settled(seen))
            runs, problems = _inspect_all(request, self._organizer.give_head_start)
            settled = set(map(step_identity, seen))
            changed = [dataset for run in runs for dataset in run if step_identity(dataset) not in settled]
            if not changed:
                break
        problems += [f"cannot replicate {dataset_text(dataset)}: {SOURCE_CHANGED}" for dataset in changed]
        return [[dataset for dataset in run if step_identity(dataset) in settled] for run in runs], problems

    def reorganize(self, request: ReorganizeRequest, end_turn: Callable[[], None]) -> Events:
        """A dataset that cannot be replicated is reported, and does not hold up the others."""
        request.layout.sort_by = variable_name(request.layout.sort_by)
        if request.choose_codec and (codec := self._parts.settings.chosen_codec) is not None:
            request.layout.codec, request.choose_codec = codec, False
        runs, problems = _inspect_all(request, self._organizer.give_head_start)
        if runs:
            unsettled = seconds_until_settled([dataset for run in runs for dataset in run])
            yield from self._organizer.calibrate_if_needed()
        if runs and unsettled:
            runs, problems = self._once_settled(request, runs)
        yield from (Event(problem=problem) for problem in dict.fromkeys(problems))
        self._parts.analyzer.take_in()
        paths = {dataset.source.path for run in runs for dataset in run}
        related = [
            each for each in self._store.replicas() if any(s.path in paths for s in sources_of(each.manifest))
        ]
        yield from self._parts.carrier.carry(self._store.review(related))
        plan = _Plan()
        for run in filter(None, runs):
            try:
                if len(run) > 1:
                    yield from self._merging(run, request, plan)
                else:
                    self._copying(run[0], request, plan)
            except SdsError as error:
                yield Event(problem=str(error))
        yield from self._carry_out(plan, request.options, end_turn)


def _is_incomplete(manifest: Manifest, wanted: layouts.Layout) -> bool:
    held = manifest.layout
    return manifest.HasField("covered_region") and (
        bool(held.outdated) or held.region != wanted.message().region
    )


def _satisfies(manifest: Manifest, asked: array_pb2.Layout) -> bool:
    held, shape = manifest.layout, manifest.dataset.shape
    return (
        held.region.size == shape
        and (not asked.order or asked.order == held.order)
        and (not asked.tile or list(map(min, asked.tile, shape)) == held.tile)
        and (asked.tile_order, asked.codec, asked.split_fields)
        == (held.tile_order, held.codec, held.split_fields)
    )


def _find_all(request: ReorganizeRequest, problems: list[str], fetch: _Fetch) -> list[dict[bytes, Dataset]]:
    """For each name that was asked for, its datasets in all the files."""
    from sds.server.inspection import inspector

    found: list[dict[bytes, Dataset]] = [{} for _ in request.datasets]
    if urls := list(filter(is_url, request.files)):
        from sds.server.remote_sources import open_afresh

        _kept_open = open_afresh(urls)
    for number, file in enumerate(request.files):
        if number == 1 and files_filled_by(each for datasets in found for each in datasets.values()):
            fetch(request.files[1:])  # they are likely to be like the first
        with _noting(problems), inspector(file) as find:
            for pattern, datasets in zip(request.datasets, found, strict=True):
                with _noting(problems):
                    datasets |= {dataset_key(each): each for each in find(pattern)}
    return found


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except SdsError as error:
        problems.append(str(error))


def _inspect_all(request: ReorganizeRequest, fetch: _Fetch) -> tuple[list[list[Dataset]], list[str]]:
    """The datasets of each replica to be built, which are several if they are steps, and the problems."""
    from sds.server.inspection import inspect

    asked = request.layout
    problems: list[str] = []
    runs: dict[frozenset[bytes], list[Dataset]] = {}  # two links may name one dataset
    for found in _find_all(request, problems, fetch):
        if (
            len(found) > 1
            and not asked.sort_by
            and not any(each.group or each.mapped.folders for each in found.values())
        ):
            runs[frozenset(found)] = list(found.values())
            continue
        for dataset in found.values():
            with _noting(problems):
                apart = dataset.group and not asked.sort_by  # its columns are apart as they are
                names = [dataset.name + b"/" + member.name for member in dataset.members if member.bytes]
                fitting = array_pb2.Layout(order=asked.order, tile=asked.tile, codec=asked.codec)
                for each in [inspect(dataset.source.path, name) for name in names] if apart else [dataset]:
                    _check(fitting if apart else asked, each)
                    runs[frozenset([dataset_key(each)])] = [each]
    return list(runs.values()), problems
