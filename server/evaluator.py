"""One round of the loop: take in traces, recommend, drop, build."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.source import is_current
from sds.core.wording import dataset_text
from sds.proto.array_pb2 import Dataset
from sds.proto.service_pb2 import Event, JobOptions, OptimizeRequest, Replica, Usage
from sds.server.analyzer import Analyzer
from sds.server.catalog import dataset_key
from sds.server.jobs import Events
from sds.server.organizer import Organizer, Wish, seconds_until_settled
from sds.server.recommender import Advice, Recommender, compression_of
from sds.server.settings import Settings
from sds.server.storage import Storage
from sds.server.store import Store
from sds.server.tables import Tables, check_sortable


class Scope:
    """The files and folders that a command names. None means everything."""

    def __init__(self, paths: Sequence[bytes]) -> None:
        self._roots = [os.path.realpath(path) for path in paths]

    def __contains__(self, dataset: Dataset) -> bool:
        path = dataset.source.path
        return not self._roots or any(
            path == root or path.startswith(root.rstrip(b"/") + b"/") for root in self._roots
        )

    def require_existing(self) -> None:
        from sds.server.inspection import require_hdf5

        for root in self._roots:
            if not Path(os.fsdecode(root)).is_dir():
                require_hdf5(root)


class Evaluator:
    """Callers run one evaluation at a time."""

    def __init__(
        self, settings: Settings, storage: Storage, store: Store, analyzer: Analyzer, organizer: Organizer
    ) -> None:
        self._settings, self._storage, self._store = settings, storage, store
        self._analyzer, self._organizer = analyzer, organizer
        self._attempted: dict[
            bytes, bytes
        ] = {}  # by dataset_key: the source that an unattended build failed on

    def recommender(self) -> Recommender:
        calibration, model = self._organizer.calibration, self._organizer.model
        assert calibration is not None and model is not None
        return Recommender(
            calibration, model, self._settings, self._storage, self._storage.budget(self._store.used_bytes())
        )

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

    def _usages(self, scope: Scope, follow_changes: bool, keep: bool) -> tuple[list[Usage], set[bytes]]:
        """All usages, and the keys of those that may get a replica."""
        usages, buildable = {}, set()
        current: dict[bytes, bool] = {}
        for usage in self._analyzer.usages():
            source = usage.dataset.source.SerializeToString()
            wanted = usage.dataset in scope
            if wanted and source not in current:
                current[source] = is_current(usage.dataset.source)
            if wanted and not current[source]:
                followed = self._follow_change(usage, keep) if follow_changes else None
                usage, wanted = followed or usage, followed is not None
            key = dataset_key(usage.dataset)
            usages[key] = usage
            if wanted and (follow_changes or self._attempted.get(key) != source):
                buildable.add(key)
        regrouped = Tables().regrouped(usages.values())
        for key in regrouped.keys() - usages.keys():
            table = regrouped[key].dataset
            if table in scope and (
                follow_changes or self._attempted.get(key) != table.source.SerializeToString()
            ):
                buildable.add(key)
        return list((usages | regrouped).values()), buildable

    def explain(self, scope: Scope) -> Events:
        self._analyzer.take_in()
        usages, buildable = self._usages(scope, follow_changes=True, keep=False)
        replicas = [
            replica for replica in self._store.replicas() if is_current(replica.manifest.dataset.source)
        ]
        if not buildable and not any(replica.manifest.dataset in scope for replica in replicas):
            return
        yield from self._organizer.calibrate_if_needed()
        recommender = self.recommender()
        for advice in recommender.advise(usages, replicas, buildable):
            if advice.usage.dataset in scope:
                yield Event(assessment=recommender.assessment(advice, with_transpositions=True))

    def optimize(self, request: OptimizeRequest, unattended: bool = False) -> Events:
        """Unattended, a changed file gets no new replica until it is read again, and no build is retried."""
        scope, act = Scope(request.paths), not request.dry_run
        self._analyzer.take_in()
        replicas = {}
        for replica in self._store.replicas():
            if is_current(replica.manifest.dataset.source) and self._store.is_in_place(replica):
                replicas[replica.manifest.id] = replica
            elif replica.manifest.dataset in scope:
                if act:
                    self._store.drop(replica)
                yield Event(dropped=replica, reason="its source has changed, or its files are gone")
        if act:
            self._store.remove_orphans()
            self._store.write_routes([replica.manifest.dataset.source for replica in replicas.values()])
        usages, buildable = self._usages(scope, follow_changes=not unattended, keep=act)
        if not buildable and not replicas:
            return
        yield from self._organizer.calibrate_if_needed()
        recommender = self.recommender()
        all_advice = recommender.advise(usages, list(replicas.values()), buildable)
        needs_room = any(advice.to_build for advice in all_advice)
        superseded = []
        for advice in all_advice:
            if advice.usage.dataset in scope:
                yield Event(assessment=recommender.assessment(advice, with_transpositions=False))
            for option in advice.case.options:
                if (
                    option.replica_id is not None
                    and not option.chosen
                    and (needs_room or advice.usage.dataset in scope)
                ):
                    superseded.append(Event(dropped=replicas[option.replica_id], reason=option.reason.value))
        for event in superseded:
            if act:
                self._store.drop(event.dropped)
            yield event
        if act:
            yield from self._build([advice for advice in all_advice if advice.to_build], request.options)

    def _build(self, wanted: Sequence[Advice], options: JobOptions) -> Events:
        if not wanted:
            return
        from sds.server.inspection import inspect

        time.sleep(seconds_until_settled([advice.usage.dataset for advice in wanted]))
        wishes = []
        for advice in wanted:
            traced = advice.usage.dataset
            self._attempted[dataset_key(traced)] = traced.source.SerializeToString()
            try:
                dataset = inspect(traced.source.path, traced.name, traced.address)
                if (dataset.source, dataset.shape) != (traced.source, traced.shape):
                    raise SdsError(f"cannot replicate {dataset_text(traced)}: {SOURCE_CHANGED}")
                for key in {option.layout.sort_by for option in advice.to_build} - {b""}:
                    check_sortable(dataset, key)
            except SdsError as error:
                yield Event(problem=str(error))
                continue
            dataset.decode_factor = traced.decode_factor
            wishes += [Wish(dataset, option.layout) for option in advice.to_build]
        for event in self._organizer.build(wishes, options):
            if event.HasField("built"):
                self._attempted.pop(dataset_key(event.built.manifest.dataset), None)
            yield event
            if event.built.manifest.layout.codec:
                yield from self._learn_size(event.built)

    def _learn_size(self, replica: Replica) -> Events:
        """A compressed replica's size was a guess, so it may have broken the budget."""
        self._analyzer.note_stored_share(
            replica.manifest.dataset, compression_of(replica.manifest).stored_share
        )
        used = self._store.used_bytes()
        if used > self._storage.budget(used):
            self._store.drop(replica)
            yield Event(dropped=replica, reason="it did not shrink enough to fit in the budget")
