"""One round of the loop: take in traces, recommend, drop, build."""

import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence

from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.source import is_current
from sds.core.wording import dataset_text
from sds.models.layouts import Layout
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Event, JobOptions, OptimizeRequest, Replica, Usage
from sds.server.access import ACCESS
from sds.server.analyzer import Analyzer
from sds.server.catalog import dataset_key
from sds.server.jobs import Events
from sds.server.organizer import Organizer, Wish, seconds_until_settled
from sds.server.recommender import Advice, Recommender, compression_of
from sds.server.scope import Scope
from sds.server.series import find_series
from sds.server.settings import Settings
from sds.server.steps import Series, alike, series_of, step_identity
from sds.server.storage import Storage
from sds.server.store import Store, idle_notes, is_idle
from sds.server.tables import Tables, check_sortable


class Evaluator:
    """Callers run one evaluation at a time."""

    def __init__(
        self, settings: Settings, storage: Storage, store: Store, analyzer: Analyzer, organizer: Organizer
    ) -> None:
        self._settings, self._storage, self._store = settings, storage, store
        self._analyzer, self._organizer = analyzer, organizer
        # By dataset_key: the source that an unattended build failed on.
        self._attempted: dict[bytes, bytes] = {}
        self._series: dict[bytes, Series] = {}  # those that this evaluation has found, by dataset_key

    def recommender(self, set_aside: int = 0) -> Recommender:
        """`set_aside` bytes of the budget are not its to give."""
        calibration, model = self._organizer.calibration, self._organizer.model
        assert calibration is not None and model is not None
        budget = max(0, self._storage.budget(self._store.used_bytes()) - set_aside)
        return Recommender(calibration, model, self._settings, self._storage, budget)

    def _promised_bytes(self) -> int:
        return sum(
            Layout.of(m.layout).stored_bytes(m.dataset.element_bytes) for m in self._organizer.pending()
        )

    def _building(self) -> set[bytes]:
        return {
            dataset_key(d)
            for m in self._organizer.pending()
            for d in [m.dataset, *(step.dataset for step in m.steps)]
        }

    def _sorted_out(self, reviewed: Iterable[Replica]) -> tuple[list[Replica], list[Replica], list[Event]]:
        """Those that serve, those that are kept for when they can again, and the drops of the others."""
        serving: list[Replica] = []
        idle: list[Replica] = []
        drops = []
        for replica in reviewed:
            if reason := self._store.reason_to_drop(replica):
                drops.append(Event(dropped=replica, reason=reason))
            else:
                (idle if is_idle(replica) else serving).append(replica)
        return serving, idle, drops

    def _follow_change(self, usage: Usage, keep: bool) -> Usage | None:
        """Carries patterns over to what the file now has under the same name, if that has the same shape."""
        from sds.server.inspection import inspect

        try:
            dataset = inspect(usage.dataset.source.path, usage.dataset.name)
        except SdsError:
            return None  # the file may come back, and otherwise its patterns fade
        if dataset.shape != usage.dataset.shape:
            return None
        if not keep:
            return Usage(dataset=dataset, patterns=usage.patterns)
        self._analyzer.forget(usage)
        return self._analyzer.add(dataset, usage.patterns)

    def _usages(
        self, scope: Scope, replicas: Iterable[Replica], follow_changes: bool, keep: bool
    ) -> tuple[list[Usage], set[bytes]]:
        """All usages, and the keys of those that may get a replica."""
        usages, buildable = {}, set()
        current: dict[bytes, bool] = {}
        building = self._building()
        for usage in self._analyzer.usages():
            source = usage.dataset.source.SerializeToString()
            if ACCESS.refusal(usage.dataset.source.path):
                continue
            wanted = usage.dataset in scope and dataset_key(usage.dataset) not in building
            if wanted and source not in current:
                current[source] = is_current(usage.dataset.source)
            if wanted and not current[source]:
                followed = self._follow_change(usage, keep) if follow_changes else None
                usage, wanted = followed or usage, followed is not None
            key = dataset_key(usage.dataset)
            usages[key] = usage
            if wanted and (follow_changes or self._attempted.get(key) != source):
                buildable.add(key)
        manifests = [replica.manifest for replica in replicas]
        regrouped = Tables(manifest.dataset for manifest in manifests).regrouped(usages.values())
        for key in regrouped.keys() - usages.keys():
            table = regrouped[key].dataset
            if (
                table in scope
                and key not in building
                and (follow_changes or self._attempted.get(key) != table.source.SerializeToString())
            ):
                buildable.add(key)
        merged = [manifest for manifest in manifests if manifest.steps]
        own = {step_identity(manifest.dataset) for manifest in manifests}
        held, new = find_series(
            list(regrouped.values()), merged, own, lambda usage: dataset_key(usage.dataset) in buildable
        )
        self._series = {dataset_key(usage.dataset): series for usage, series in new}
        scope.series |= {series.dataset.source.path for _, series in new} | {
            m.dataset.source.path for m in merged if scope.has(m)
        }
        return [
            *(usage for usage in regrouped.values() if usage.patterns),
            *held,
            *(usage for usage, _ in new),
        ], buildable | self._series.keys()

    def explain(self, scope: Scope) -> Events:
        self._analyzer.take_in()
        replicas, idle, _ = self._sorted_out(self._store.review(self._store.replicas()))
        usages, buildable = self._usages(scope, replicas, follow_changes=True, keep=False)
        if not buildable and not any(replica.manifest.dataset in scope for replica in replicas):
            return
        yield from self._organizer.calibrate_if_needed()
        recommender = self.recommender(self._promised_bytes() + _bytes_of(idle))
        for advice in recommender.advise(usages, replicas, buildable):
            if advice.usage.dataset in scope:
                yield Event(assessment=recommender.assessment(advice, with_transpositions=True))

    def optimize(self, request: OptimizeRequest, unattended: bool = False) -> Events:
        """Unattended, a changed file gets no new replica until it is read again, and no build is retried."""
        scope, act = Scope(request.paths), not request.dry_run
        self._analyzer.take_in()
        if act:
            self._store.tidy()
        replicas, idle, drops = self._sorted_out(self._store.review(self._store.replicas()))
        drops = [event for event in drops if scope.has(event.dropped.manifest)]
        if act:
            self._store.drop(drops)
            self._store.write_routes([replica.manifest for replica in replicas + idle])
        yield from drops
        yield from idle_notes(replica for replica in idle if scope.has(replica.manifest))
        usages, buildable = self._usages(scope, replicas, follow_changes=not unattended, keep=act)
        if not buildable and not replicas and not self._organizer.pending():
            return
        yield from self._organizer.calibrate_if_needed()
        recommender = self.recommender(self._promised_bytes() + _bytes_of(idle))
        all_advice = recommender.advise(usages, replicas, buildable)
        wanted = [advice for advice in all_advice if advice.to_build]
        for advice in all_advice:
            if advice.usage.dataset in scope:
                yield Event(assessment=recommender.assessment(advice, with_transpositions=False))
        unwanted = _unchosen([each for each in all_advice if wanted or each.usage.dataset in scope], replicas)
        if not act:
            yield from unwanted.values()
            return
        earlier = list(self._organizer.jobs.pending())
        awaited = Counter(dataset_key(each.usage.dataset) for each in wanted for _ in each.to_build)
        yield from self._retire(unwanted, usages, awaited)
        leaving = _bytes_of(event.dropped for event in unwanted.values())
        if built := (yield from self._build(wanted, request.options, leaving)):
            awaited -= Counter(dataset_key(replica.manifest.dataset) for replica in built)
            yield from self._retire(unwanted, usages, awaited)
        for number in [] if unattended else earlier:
            yield from self._organizer.jobs.follow(number)

    def _retire(
        self, unwanted: dict[int, Event], usages: Sequence[Usage], awaited: Iterable[bytes]
    ) -> Events:
        """Drops, and takes out of `unwanted`, those that lose to replicas which exist, not to planned ones.

        A dataset keeps all that it has while a replica of it is awaited or being built.
        """
        if not unwanted:
            return
        spared = self._building().union(awaited)
        replicas, idle, _ = self._sorted_out(self._store.review(self._store.replicas()))
        advice = self.recommender(_bytes_of(idle)).advise(usages, replicas, buildable=set())
        losers = _unchosen(
            [each for each in advice if dataset_key(each.usage.dataset) not in spared], replicas
        )
        yield from self._store.drop([event for number, event in losers.items() if unwanted.pop(number, None)])

    def _traced(self, advice: Advice) -> list[Dataset]:
        series = self._series.get(dataset_key(advice.usage.dataset))
        return [step.dataset for step in series.steps] if series else [advice.usage.dataset]

    def _wishes(self, advice: Advice, wishes: list[Wish]) -> Iterator[Event]:
        """Adds to `wishes`, now that the sources are opened."""
        from sds.server.inspection import inspect

        datasets = []
        for traced in self._traced(advice):
            self._attempted[dataset_key(traced)] = traced.source.SerializeToString()
            try:
                dataset = inspect(traced.source.path, traced.name, traced.address)
                if (dataset.source, dataset.shape) != (traced.source, traced.shape):
                    raise SdsError(f"cannot replicate {dataset_text(traced)}: {SOURCE_CHANGED}")
                for key in {option.layout.sort_by for option in advice.to_build} - {b""}:
                    check_sortable(dataset, key)
            except SdsError as error:
                yield Event(problem=str(error))
            else:
                dataset.decode_factor = advice.usage.dataset.decode_factor
                datasets.append(dataset)
        if datasets and dataset_key(advice.usage.dataset) in self._series:
            datasets, left_out = alike(datasets)
            yield from (Event(note=reason) for reason in left_out)
            series = series_of(datasets, new_axis=len(advice.usage.dataset.shape) > len(datasets[0].shape))
            for layout in (option.layout for option in advice.to_build):
                all_steps = layout._replace(
                    start=(0, *layout.start[1:]), size=(series.dataset.shape[0], *layout.size[1:])
                )
                wishes.append(Wish(series.dataset, all_steps, steps=series.steps))
        else:
            wishes += [Wish(dataset, option.layout) for dataset in datasets for option in advice.to_build]

    def _build(
        self, wanted: Sequence[Advice], options: JobOptions, leaving_bytes: int
    ) -> Generator[Event, None, list[Replica]]:
        """Returns the new replicas that stay. `leaving_bytes` are of those that they are to replace."""
        if not wanted:
            return []
        time.sleep(seconds_until_settled([dataset for advice in wanted for dataset in self._traced(advice)]))
        wishes: list[Wish] = []
        for advice in wanted:
            yield from self._wishes(advice, wishes)
        built = []
        for event in self._organizer.build(wishes, options):
            if event.HasField("built"):
                built.append(event.built)
                for dataset in [
                    event.built.manifest.dataset,
                    *(step.dataset for step in event.built.manifest.steps),
                ]:
                    self._attempted.pop(dataset_key(dataset), None)
            yield event
        too_large = self._learn_sizes([each for each in built if each.manifest.layout.codec], leaving_bytes)
        yield from self._store.drop(too_large)
        dropped = {event.dropped.manifest.id for event in too_large}
        return [replica for replica in built if replica.manifest.id not in dropped]

    def _learn_sizes(self, compressed: Sequence[Replica], leaving_bytes: int) -> list[Event]:
        """A compressed replica's size was a guess. Returns the drops of those that break the budget."""
        used = self._store.used_bytes()
        excess, drops = used - leaving_bytes - self._storage.budget(used), []
        for replica in compressed:
            manifest = replica.manifest
            dataset = manifest.steps[0].dataset if manifest.steps else manifest.dataset
            self._analyzer.note_stored_share(dataset, compression_of(manifest).stored_share)
            if excess > 0:
                excess -= replica.bytes
                drops.append(Event(dropped=replica, reason="it did not shrink enough to fit in the budget"))
        return drops


def _bytes_of(replicas: Iterable[Replica]) -> int:
    return sum(replica.bytes for replica in replicas)


def _unchosen(all_advice: Iterable[Advice], replicas: Iterable[Replica]) -> dict[int, Event]:
    """Their drops, by their ids."""
    by_id = {replica.manifest.id: replica for replica in replicas}
    return {
        option.replica_id: Event(dropped=by_id[option.replica_id], reason=option.reason.value)
        for advice in all_advice
        for option in advice.case.options
        if option.replica_id is not None and not option.chosen
    }
