"""Turns wishes for replicas, and the need for a cost model, into MPI jobs."""

import os
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.home import JobFolder
from sds.core.source import is_current, sources_of
from sds.core.wording import dataset_text, size_text
from sds.models.layouts import Layout
from sds.proto.array_pb2 import Dataset
from sds.proto.job_pb2 import JobResult, JobSpec, Task
from sds.proto.model_pb2 import Calibration, Model
from sds.proto.replica_pb2 import Manifest, Step
from sds.proto.service_pb2 import Event, JobOptions
from sds.server.catalog import ONLY, Catalog
from sds.server.jobs import Events, Jobs
from sds.server.settings import MAX_RANKS, Settings
from sds.server.storage import Storage
from sds.server.store import Store

SETTLE_SECONDS = 2  # timestamps tick coarsely, so a later write to a younger file might not change them
_DEFAULT_RANKS = 8
_BYTES_PER_RANK = 16 << 20  # less work does not repay starting another rank
_CALIBRATION_BYTES = 256 << 20


@dataclass
class Wish:
    dataset: Dataset  # as inspected
    layout: Layout
    pinned: bool = False
    steps: Sequence[Step] = ()

    @property
    def size(self) -> int:
        return self.layout.stored_bytes(self.dataset.element_bytes)


def seconds_until_settled(datasets: Sequence[Dataset]) -> float:
    """What was learnt of a source before it settled has to be looked up again."""
    newest = max(dataset.source.ctime_ns for dataset in datasets) / 1e9
    return min(max(0, newest + SETTLE_SECONDS - time.time()), SETTLE_SECONDS)  # its clock may be ahead


class Organizer:
    def __init__(
        self, catalog: Catalog, settings: Settings, storage: Storage, store: Store, jobs: Jobs
    ) -> None:
        self._catalog, self._settings, self._storage = catalog, settings, storage
        self._store, self._jobs = store, jobs
        self.calibration = catalog.calibration.get(ONLY)
        store.use_model(self.model)

    @property
    def model(self) -> Model | None:
        models = self.calibration.models if self.calibration else []
        return next((model for model in models if self._settings.model in ("best", model.name)), None)

    def _spec(self, options: JobOptions, useful_ranks: int) -> JobSpec:
        if options.ranks > MAX_RANKS:
            raise SdsError(f"{options.ranks} ranks are too many; the limit is {MAX_RANKS}")
        default = min(len(os.sched_getaffinity(0)), _DEFAULT_RANKS, useful_ranks)
        return JobSpec(
            ranks=options.ranks or self._settings.ranks or default,
            memory_bytes=self.memory_bytes(options),
            memory_is_firm=bool(options.memory_bytes) or "memory" in self._settings.model_fields_set,
            striping=self._storage.replica_striping,
            partitioning=self._settings.partitioning,
            storage_bytes_per_second=self.calibration.bytes_per_second if self.calibration else 0,
        )

    def memory_bytes(self, options: JobOptions) -> int:
        return options.memory_bytes or self._settings.memory

    def _no_room(self, what: str, needed: int, room: int) -> str:
        return (
            f"{what} needs {size_text(needed)} in SDS_HOME, which can spare {size_text(room)}; "
            "make room there, or move it"
        )

    def calibrate(self, options: JobOptions) -> Events:
        if (room := self._storage.room()) < _CALIBRATION_BYTES:
            raise SdsError(self._no_room("calibration", _CALIBRATION_BYTES, room))

        def harvest(_folder: JobFolder, result: JobResult) -> Iterator[Event]:
            from sds.models.regression import fit_all  # most commands need no NumPy

            calibration = Calibration(created=time.time(), models=fit_all(result.calibration.measurements))
            calibration.MergeFrom(result.calibration)
            del calibration.measurements[:]
            self._catalog.calibration.put(ONLY, calibration)
            self.calibration = calibration
            self._store.use_model(self.model)
            yield Event(calibration=calibration)

        spec = self._spec(options, useful_ranks=4)
        spec.calibrate = True
        yield from self._jobs.run("Measuring this storage", spec, harvest)

    def calibrate_if_needed(self) -> Events:
        if self.model is None:
            yield from self.calibrate(JobOptions())

    def build(self, wishes: Sequence[Wish], options: JobOptions) -> Events:
        """One job builds them all. Their sources must have settled."""
        room, affordable = self._storage.room(), []
        for wish in wishes:
            if 2 * wish.size > room:  # with its scratch files
                yield Event(
                    problem=self._no_room(f"building {dataset_text(wish.dataset)}", 2 * wish.size, room)
                )
            else:
                affordable.append(wish)
                room -= wish.size
        if not affordable:
            return
        spec = self._spec(options, useful_ranks=1 + sum(wish.size for wish in affordable) // _BYTES_PER_RANK)
        for wish in affordable:
            manifest = Manifest(
                id=secrets.randbits(64),
                dataset=wish.dataset,
                layout=wish.layout.message(),
                striping=spec.striping,
                steps=wish.steps,
            )
            spec.tasks.append(
                Task(
                    reorganizer="merger" if wish.steps else "sorter" if wish.layout.sort_by else "transposer",
                    manifest=manifest,
                )
            )

        def harvest(folder: JobFolder, result: JobResult) -> Iterator[Event]:
            events = []
            for wish, task, error in zip(affordable, spec.tasks, result.errors, strict=True):
                try:
                    if error or not all(map(is_current, sources_of(task.manifest))):
                        raise SdsError(error or SOURCE_CHANGED)
                    events.append(
                        Event(built=self._store.publish(folder.replica(task.manifest.id), wish.pinned))
                    )
                except SdsError as problem:
                    events.append(Event(problem=f"cannot replicate {dataset_text(wish.dataset)}: {problem}"))
            self._store.write_routes([task.manifest for task in spec.tasks])
            return iter(events)

        what = dataset_text(affordable[0].dataset) if len(affordable) == 1 else f"{len(affordable)} datasets"
        yield from self._jobs.run(f"Reorganizing {what}", spec, harvest)
