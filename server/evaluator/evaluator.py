"""One round of the loop: take in traces, take a snapshot, have it planned, and apply the plan."""

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import replace

from sds.core import native
from sds.core.arrays.source import is_below
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.text.wording import dataset_text, size_text
from sds.models.compression import compression_of
from sds.models.layouts import Layout
from sds.models.levels import with_reasons_to_drop
from sds.models.plan import Agenda, Plan, Snapshot, make_agenda, make_plan, superseded
from sds.models.recommender import Conditions, Recommendation
from sds.models.scope import Scope
from sds.models.supplements import as_families, supplements_due
from sds.models.targets import Series, Target, in_files, target_of
from sds.models.time_steps import alike, series_of
from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Event, JobOptions, OptimizeRequest, Replica
from sds.server.analyzer import Analyzer
from sds.server.analyzer.refusals import is_left_to_hdf5
from sds.server.catalog import dataset_key
from sds.server.evaluator.advisor import Advisor
from sds.server.evaluator.looks import Looks, inspected
from sds.server.evaluator.snapshot import take_snapshot
from sds.server.evaluator.sort_keys import check_sortable
from sds.server.file_system import FileSystem
from sds.server.organizer import BuildTask, Organizer
from sds.server.organizer.jobs import Events
from sds.server.replicas.carrier import Carrier
from sds.server.replicas.freshness import seconds_until_settled
from sds.server.replicas.replica_store import ReplicaStore
from sds.server.replicas.status import idle_notes, is_idle
from sds.server.settings import Settings


def scope_of(paths: Iterable[bytes]) -> Scope:
    return Scope(tuple(os.path.realpath(path) for path in paths))


class Evaluator:
    """Callers run one evaluation at a time."""

    def __init__(
        self,
        settings: Settings,
        file_system: FileSystem,
        store: ReplicaStore,
        analyzer: Analyzer,
        organizer: Organizer,
        advisor: Advisor,
    ) -> None:
        self._advisor = advisor
        self._settings, self._file_system, self._store = settings, file_system, store
        self._analyzer, self._organizer = analyzer, organizer
        self.carrier = Carrier(store, analyzer, settings.append_only_folders)
        # By dataset_key: the source that an unattended build failed on.
        self._attempted: dict[bytes, bytes] = {}
        self._looks = Looks()

    def conditions(self, source_paths: Iterable[bytes], set_aside: int = 0) -> Conditions:
        """`set_aside` bytes of the budget are not the plan's to give."""
        calibration, model = self._organizer.calibration, self._organizer.model
        assert calibration is not None and model is not None
        return Conditions(
            calibration=calibration,
            model=model,
            replica_striping=self._file_system.replica_striping,
            source_stripings=self._file_system.stripings(source_paths),
            budget=max(0, self._file_system.budget(self._store.used_bytes()) - set_aside),
            tile_cache_bytes=self._settings.tile_cache,
            direct_threads=native.useful_threads() if self._settings.accelerate else 0,
            payback_runs=self._settings.payback_runs,
            codec=self._settings.chosen_codec,
            scratch_bytes=self._file_system.room(),
        )

    def _promised_bytes(self) -> int:
        return sum(
            Layout.of(m.layout).stored_bytes(m.dataset.element_bytes) for m in self._organizer.pending()
        )

    def _building(self) -> frozenset[bytes]:
        return frozenset(
            dataset_key(d)
            for m in self._organizer.pending()
            for d in [m.dataset, *(step.dataset for step in m.steps)]
        )

    def _sorted_out(self, reviewed: Sequence[Replica]) -> tuple[list[Replica], list[Replica], list[Event]]:
        """Those that serve, those that are kept for when they can again, and the drops of the others."""
        serving: list[Replica] = []
        idle: list[Replica] = []
        drops = []
        for replica, reason in with_reasons_to_drop(reviewed, self._store.reason_to_drop):
            if reason:
                drops.append(Event(dropped=replica, reason=reason))
            else:
                (idle if is_idle(replica) else serving).append(replica)
        return serving, idle, drops

    def _carried(
        self, scope: Scope, act: bool, unattended: bool = False
    ) -> Generator[Event, None, list[Replica]]:
        """All replicas. One out of reach may be of a file that has moved into the scope."""
        reviewed = self._store.review(self._store.replicas())
        due = [
            each
            for each in reviewed
            if scope.has(each.manifest) or not any(map(os.path.lexists, each.changed_paths))
        ]
        carried = {each.manifest.id: each for each in (yield from self.carrier.carry(due, act, unattended))}
        return [carried.get(each.manifest.id, each) for each in reviewed]

    def _snapshot(self, scope: Scope, replicas: Sequence[Replica], unattended: bool = False) -> Snapshot:
        building, failed_builds = self._building(), self._attempted if unattended else {}
        refusals = self._analyzer.refusals()
        usages = [each for each in self._analyzer.usages() if not is_left_to_hdf5(each, refusals)]
        snapshot = take_snapshot(
            scope, usages, replicas, building, failed_builds, follow_changes=not unattended
        )
        used = self._store.used_bytes()
        spare = self._file_system.budget(used) - used - self._promised_bytes()
        return replace(snapshot, spare_bytes=spare, ignored=self._advisor.ignored.paths())

    def _conditions_for(self, agenda: Agenda, set_aside: int) -> Conditions:
        paths = agenda.source_paths()
        devices = self._file_system.other_devices([*paths, *(u.dataset.source.path for u in agenda.usages)])
        return replace(self.conditions(paths, set_aside), other_devices=devices)

    def _plan(self, agenda: Agenda, idle: Iterable[Replica], with_transpositions: bool = False) -> Plan:
        conditions = self._conditions_for(agenda, self._promised_bytes() + _bytes_of(idle))
        plan = make_plan(agenda, conditions, with_transpositions)
        looks = self._looks.take(plan.doubtful, conditions.calibration.bytes_per_second)
        if not looks:
            return plan
        return make_plan(
            agenda, replace(conditions, looks=looks, searched=plan.searched), with_transpositions
        )

    def explain(self, scope: Scope) -> Events:
        self._analyzer.take_in()
        replicas, idle, _ = self._sorted_out((yield from self._carried(scope, act=False)))
        agenda = make_agenda(snapshot := self._snapshot(scope, replicas))
        yield from self._advisor.notes(snapshot)
        if not agenda.buildable and not any(each.manifest.dataset in agenda.scope for each in replicas):
            return
        yield from self._organizer.calibrate_if_needed()
        plan = self._plan(agenda, idle, with_transpositions=True)
        yield from (Event(assessment=assessment) for assessment in plan.assessments)

    def optimize(
        self, request: OptimizeRequest, unattended: bool = False, end_turn: Callable[[], None] = lambda: None
    ) -> Events:
        """Unattended, a changed file gets no new replica until it is read again, and no build is retried.

        `end_turn` is called once the builds are queued, before any wait for them.
        """
        scope, act = scope_of(request.paths), not request.dry_run
        self._analyzer.take_in()
        if act:
            self._store.tidy()
        replicas, idle, drops = self._sorted_out((yield from self._carried(scope, act, unattended)))
        drops = [event for event in drops if scope.has(event.dropped.manifest)]
        if act:
            self._store.drop(drops)
            self._store.routes.write([replica.manifest for replica in replicas + idle])
        yield from drops
        yield from idle_notes(replica for replica in idle if scope.has(replica.manifest))
        snapshot = self._snapshot(scope, replicas, unattended)
        yield from [] if unattended else self._advisor.notes(snapshot)
        if act:
            self._record_changes(snapshot)
        agenda = make_agenda(snapshot)
        if not agenda.buildable and not replicas and not self._organizer.pending():
            if act:
                self._advisor.note_seen_patterns(snapshot)
            return
        yield from self._organizer.calibrate_if_needed()
        plan = self._plan(agenda, idle)
        yield from (Event(assessment=assessment) for assessment in plan.assessments)
        supplements = self._supplements(snapshot, plan)
        if not act:
            yield from plan.drops.values()
            for task in supplements:
                yield Event(
                    note=f"Would add what is new in {dataset_text(task.dataset)}: {size_text(task.size)}."
                )
            return
        self._advisor.note_seen_patterns(snapshot)
        earlier = list(self._organizer.jobs.pending())
        yield from self._apply(plan, supplements, agenda, request.options, end_turn)
        end_turn()
        for number in [] if unattended else earlier:
            yield from self._organizer.jobs.follow(number)

    def _record_changes(self, snapshot: Snapshot) -> None:
        for usage in snapshot.usages:
            if successor := snapshot.successors.get(dataset_key(usage.dataset)):
                self._analyzer.carry_over(usage, successor)

    def _supplements(self, snapshot: Snapshot, plan: Plan) -> list[BuildTask]:
        tasks, room = [], snapshot.spare_bytes
        for due in supplements_due(snapshot.replicas):
            manifest, key = due.of.manifest, dataset_key(due.of.manifest.dataset)
            asked = manifest.asked if due.of.pinned and manifest.id in due.replaces else None
            task = BuildTask(target_of(manifest.dataset), due.layout, asked, due)
            tried = snapshot.failed_builds.get(key) == manifest.dataset.source.SerializeToString()
            wanted = manifest.dataset in snapshot.scope and manifest.id not in plan.drops
            wanted &= not is_below(manifest.dataset.source.path, snapshot.ignored)
            if wanted and not tried and key not in snapshot.building and (due.of.pinned or task.size <= room):
                tasks.append(task)
                room -= task.size
        return tasks

    def _apply(
        self,
        plan: Plan,
        supplements: Sequence[BuildTask],
        agenda: Agenda,
        options: JobOptions,
        end_turn: Callable[[], None],
    ) -> Events:
        awaited = Counter(dataset_key(target.dataset) for target, each in plan.builds for _ in each.to_build)
        dropped = self._retire(plan.drops, agenda, awaited)
        yield from dropped.values()
        unwanted = {number: event for number, event in plan.drops.items() if number not in dropped}
        leaving = _bytes_of(event.dropped for event in unwanted.values())
        if built := (yield from self._build(plan.builds, supplements, options, leaving, end_turn)):
            awaited -= Counter(dataset_key(replica.manifest.dataset) for replica in built)
            yield from self.drop_replaced()
            dropped |= (retired := self._retire(unwanted, agenda, awaited))
            yield from retired.values()
        if any(event.dropped.manifest.HasField("covered_region") for event in dropped.values()):
            yield from self.drop_replaced()

    def drop_replaced(self) -> Sequence[Event]:
        found = with_reasons_to_drop(self._store.replicas(), lambda _: "")
        return self._store.drop(
            [Event(dropped=replica, reason=reason) for replica, reason in found if reason]
        )

    def _retire(
        self, unwanted: Collection[int], agenda: Agenda, awaited: Iterable[bytes]
    ) -> dict[int, Event]:
        """Drops those of `unwanted` that lose to replicas which exist, not to planned ones.

        A dataset keeps all that it has while a replica of it is awaited or being built.
        """
        if not unwanted:
            return {}
        spared = self._building().union(awaited)
        replicas, idle, _ = self._sorted_out(self._store.review(self._store.replicas()))
        now = replace(agenda, replicas=as_families(replicas), buildable=frozenset())
        losers = superseded(now, self._conditions_for(now, _bytes_of(idle)), spared)
        drops = {number: event for number, event in losers.items() if number in unwanted}
        self._store.drop(list(drops.values()))
        return drops

    def _tasks(
        self, target: Target, recommendation: Recommendation
    ) -> Generator[Event, None, list[BuildTask]]:
        """Opens the sources, which tell more than their traces did."""
        layouts = {option.layout: option.compression.stored_share for option in recommendation.to_build}
        datasets = []
        for traced in in_files(target):
            self._attempted[dataset_key(traced)] = traced.source.SerializeToString()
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
                datasets.append(dataset)
        if not datasets or not isinstance(target, Series):
            return [
                BuildTask(target_of(dataset), layout, stored_share=share)
                for dataset in datasets
                for layout, share in layouts.items()
            ]
        datasets, left_out = alike(datasets)
        yield from (Event(note=reason) for reason in left_out)
        series = series_of(datasets, new_axis=len(target.dataset.shape) > len(datasets[0].shape))
        if len(datasets) == len(target.steps):
            series = replace(series, replaces=target.replaces)
        steps = series.dataset.shape[0]
        return [
            BuildTask(
                series,
                layout._replace(start=(0, *layout.start[1:]), size=(steps, *layout.size[1:])),
                stored_share=share,
            )
            for layout, share in layouts.items()
        ]

    def _build(
        self,
        builds: Sequence[tuple[Target, Recommendation]],
        supplements: Sequence[BuildTask],
        options: JobOptions,
        leaving_bytes: int,
        end_turn: Callable[[], None],
    ) -> Generator[Event, None, list[Replica]]:
        """Returns the new replicas that stay. `leaving_bytes` are of those that they are to replace."""
        if not builds and not supplements:
            return []
        time.sleep(seconds_until_settled([dataset for target, _ in builds for dataset in in_files(target)]))
        tasks = list(supplements)
        self._attempted |= {
            dataset_key(task.dataset): task.dataset.source.SerializeToString() for task in tasks
        }
        for target, recommendation in builds:
            tasks += yield from self._tasks(target, recommendation)
        time.sleep(seconds_until_settled([task.dataset for task in tasks if task.dataset.mapped.sources]))
        built = []
        for event in self._organizer.build(tasks, options, on_queued=end_turn):
            if event.HasField("built"):
                built.append(event.built)
                for dataset in [
                    event.built.manifest.dataset,
                    *(step.dataset for step in event.built.manifest.steps),
                ]:
                    self._attempted.pop(dataset_key(dataset), None)
            yield event
        served = {dataset_key(each) for replica in built for each in _in_files(replica.manifest)}
        for target, recommendation in builds:
            datasets = [each for each in in_files(target) if dataset_key(each) in served]
            self._analyzer.begin_trials(datasets, recommendation.promised_speedups())
        too_large = self._learn_sizes([each for each in built if each.manifest.layout.codec], leaving_bytes)
        yield from self._store.drop(too_large)
        dropped = {event.dropped.manifest.id for event in too_large}
        return [replica for replica in built if replica.manifest.id not in dropped]

    def _learn_sizes(self, compressed: Sequence[Replica], leaving_bytes: int) -> list[Event]:
        """A compressed replica's size was a guess. Returns the drops of those that break the budget."""
        used = self._store.used_bytes()
        excess, drops = used - leaving_bytes - self._file_system.budget(used), []
        for replica in compressed:
            manifest = replica.manifest
            dataset = _in_files(manifest)[0]
            self._analyzer.note_stored_share(dataset, compression_of(manifest).stored_share)
            if excess > 0:
                excess -= replica.bytes
                drops.append(Event(dropped=replica, reason="it did not shrink enough to fit in the budget"))
        return drops


def _in_files(manifest: Manifest) -> list[Dataset]:
    return in_files(target_of(manifest.dataset, manifest.steps))


def _bytes_of(replicas: Iterable[Replica]) -> int:
    return sum(replica.bytes for replica in replicas)
