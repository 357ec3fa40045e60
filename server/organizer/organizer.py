"""Turns the replicas to be built, and the need for a cost model, into MPI jobs."""

import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module

from sds.core.arrays.source import sources_of
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.home.paths import Home, JobFolder
from sds.core.planning.shapes import Means, means_of
from sds.core.planning.space import peak_bytes
from sds.core.text.wording import dataset_text, size_text
from sds.models.downloads import download_notes
from sds.models.layouts import Layout
from sds.models.read_costs import build_seconds
from sds.models.stripes import Striping
from sds.models.supplements import Supplement
from sds.models.targets import Series, Target, in_files
from sds.proto import array_pb2
from sds.proto.array_pb2 import Dataset
from sds.proto.job_pb2 import FollowUp, JobResult, JobSpec
from sds.proto.model_pb2 import Calibration, Model
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Event, Folder, JobOptions, Replica
from sds.server.catalog import ONLY, Catalog
from sds.server.file_system import FileSystem
from sds.server.organizer.head_start import files_filled_by, start_fetching
from sds.server.organizer.jobs import Events, Jobs
from sds.server.replicas.freshness import State, state_of
from sds.server.replicas.replica_store import ReplicaStore
from sds.server.replicas.status import idle_notes
from sds.server.settings import DEFAULT_MEMORY, MAX_RANKS, Settings

_BYTES_PER_RANK = 16 << 20  # less work does not repay starting another rank
_CALIBRATION_BYTES = 256 << 20
_CALIBRATION_RANKS_IF_STRIPED = 8  # they mostly wait, so they need no core each

AfterBuild = Callable[[JobSpec, Sequence[Replica]], Iterable[Event]]


@dataclass
class BuildTask:
    target: Target  # as inspected
    layout: Layout
    asked: array_pb2.Layout | None = None  # by hand
    supplement: Supplement | None = None
    stored_share: float = 1
    striping: Striping | None = None  # if traced reads have decided it

    @property
    def dataset(self) -> Dataset:
        return self.target.dataset

    @property
    def held(self) -> Layout:
        return self.layout.held(self.dataset)

    @property
    def read_whole(self) -> list[Dataset]:
        return in_files(self.target) if tuple(self.held.size) == tuple(self.dataset.shape) else []

    @property
    def size(self) -> int:
        """With no codec."""
        return self.held.stored_bytes(self.dataset.element_bytes)

    @property
    def stored_bytes(self) -> int:
        return self.held.stored_bytes(self.dataset.element_bytes, self.stored_share)


class Organizer:
    def __init__(
        self, catalog: Catalog, settings: Settings, file_system: FileSystem, store: ReplicaStore, home: Home
    ) -> None:
        self._catalog, self._settings, self._file_system = catalog, settings, file_system
        self._store, self.jobs = store, Jobs(home, catalog, settings, file_system, self._collect_results)
        self.calibration = catalog.calibration.get(ONLY)
        self._folders: dict[bytes, Folder] = {}  # in which the jobs' sources were seen, by path
        self._after_build: AfterBuild = lambda spec, built: ()
        store.routes.use_model(self.model)
        store.recover()

    def start(self, after_build: AfterBuild) -> None:
        """Takes up the last server's jobs. `after_build` is part of each job's end, whoever waits for it."""
        self._after_build = after_build
        self.jobs.resume()

    @property
    def model(self) -> Model | None:
        models = self.calibration.models if self.calibration else []
        return next((model for model in models if self._settings.model in ("best", model.name)), None)

    def _spec(self, options: JobOptions, useful_ranks: int) -> JobSpec:
        if options.ranks > MAX_RANKS:
            raise SdsError(f"{options.ranks} ranks are too many; the limit is {MAX_RANKS}")
        return JobSpec(
            ranks=options.ranks or self._settings.ranks or min(self._settings.usual_ranks, useful_ranks),
            memory_bytes=self.memory_bytes(options),
            memory_is_firm=bool(options.memory_bytes or self._settings.memory),
            idle=options.idle and self._settings.scheduler == "local",
            append_only=self._settings.append_only_folders,
            partitioning=self._settings.partitioning,
            storage_bytes_per_second=self.calibration.bytes_per_second if self.calibration else 0,
            least_request_bytes=_least_request_bytes(self.calibration) if self.calibration else 0,
        )

    def usual_means(self) -> Means:
        """Of a large job."""
        return means_of(self._spec(JobOptions(), self._settings.usual_ranks))

    def memory_bytes(self, options: JobOptions) -> int:
        return options.memory_bytes or self._settings.memory or DEFAULT_MEMORY

    def _no_room(self, what: str, needed: int, room: int) -> str:
        return (
            f"{what} needs {size_text(needed)} in SDS_HOME, which can spare {size_text(room)}; "
            "make room there, or move it"
        )

    def calibrate(self, options: JobOptions) -> Events:
        if (room := self._file_system.room()) < _CALIBRATION_BYTES:
            raise SdsError(self._no_room("calibration", _CALIBRATION_BYTES, room))

        spec = self._spec(options, useful_ranks=4)
        if self._file_system.osts and not (options.ranks or self._settings.ranks):
            spec.ranks = _CALIBRATION_RANKS_IF_STRIPED
        spec.calibrate = True
        # The import takes a second, for which the job is only starting.
        yield from self.jobs.run("Measuring this storage", spec, _import_fitting)

    def calibrate_if_needed(self) -> Events:
        for number, spec in self.jobs.pending().items():
            if spec.calibrate and self.model is None:
                yield from self.jobs.follow(number, needs_it=True)
        if self.model is None:
            yield from self.calibrate(JobOptions())

    def pending(self) -> list[Manifest]:
        """Of the replicas that are being built."""
        return [task for spec in self.jobs.pending().values() for task in spec.tasks]

    def _calibrated(self, measured: Calibration) -> Event:
        from sds.models.regression import fit_all, prior_of

        calibration = Calibration(
            created=time.time(), models=fit_all(measured.measurements, prior_of(measured))
        )
        calibration.MergeFrom(measured)
        del calibration.measurements[:]
        self._catalog.calibration.put(ONLY, calibration)
        self.calibration = calibration
        self._store.routes.use_model(self.model)
        return Event(calibration=calibration)

    def _collect_results(self, spec: JobSpec, folder: JobFolder, result: JobResult) -> Iterator[Event]:
        if spec.calibrate:
            yield self._calibrated(result.calibration)
        published = []
        try:
            for task, error in zip(spec.tasks, result.errors, strict=True):
                try:
                    # An unreachable one is no obstacle: a replica serves only the version that it names.
                    sources = sources_of(task)
                    if error or any(state_of(source, self._folders) is State.CHANGED for source in sources):
                        raise SdsError(error or SOURCE_CHANGED)
                    parents = {os.path.split(source.path)[0] for source in sources}
                    seen_in = [self._folders[parent] for parent in parents if parent in self._folders]
                    built = folder.replica(task.id)
                    published.append(self._store.publish(built, seen_in, self._settings.verify_builds))
                except SdsError as problem:
                    yield Event(problem=f"cannot replicate {dataset_text(task.dataset)}: {problem}")
        finally:
            published = self._store.serve(published)
        yield from (Event(built=replica) for replica in published)
        yield from idle_notes(published)
        try:
            yield from self._after_build(spec, published) if published else ()
        except SdsError as problem:
            yield Event(problem=str(problem))

    def _estimate(self, task: BuildTask) -> float:
        """Seconds on one rank."""
        assert self.calibration is not None and self.model is not None
        return build_seconds(
            task.dataset, task.layout, self.model.coefficients, self.calibration.build_bytes_per_second
        )

    def give_head_start(self, paths: Sequence[bytes]) -> None:
        if paths and self._settings.scheduler == "local" and not self.jobs.pending():
            start_fetching(paths)

    def build(
        self,
        tasks: Sequence[BuildTask],
        options: JobOptions,
        follow_up: FollowUp | None = None,
        on_queued: Callable[[], None] = lambda: None,
    ) -> Events:
        """One job builds them all, but for those that another is building already.

        Their sources must have settled. `on_queued` is called before each wait for a job.
        """
        building = {
            _identity(task.dataset, Layout.of(task.layout)): number
            for number, spec in self.jobs.pending().items()
            for task in spec.tasks
        }
        others = {building[key] for task in tasks if (key := _identity(task.dataset, task.held)) in building}
        room, affordable = self._file_system.room(), []
        means = means_of(self._spec(options, _useful_ranks(tasks)))
        for task in (task for task in tasks if _identity(task.dataset, task.held) not in building):
            if (needed := peak_bytes(task.dataset, task.held.message(), task.stored_bytes, means)) > room:
                yield Event(problem=self._no_room(f"building {dataset_text(task.dataset)}", needed, room))
            else:
                affordable.append(task)
                room -= task.stored_bytes
        downloads = download_notes(((task.dataset, task.layout) for task in affordable), "Downloading")
        yield from (Event(note=note) for note in downloads)
        if affordable:
            if not options.idle:
                self.give_head_start(files_filled_by(each for task in affordable for each in task.read_whole))
            spec, count = self._building_spec(affordable, options), len(affordable)
            spec.follow_up.CopyFrom(follow_up or FollowUp())
            what = dataset_text(affordable[0].dataset) if count == 1 else f"{count} datasets"
            yield from self.jobs.run(f"Reorganizing {what}", spec, on_queued)
        for number in others:
            if not options.idle:
                self.jobs.hurry()
            on_queued()
            yield from self.jobs.follow(number, needs_it=True)

    def _building_spec(self, tasks: Sequence[BuildTask], options: JobOptions) -> JobSpec:
        spec = self._spec(options, _useful_ranks(tasks))
        spec.estimated_seconds = sum(map(self._estimate, tasks)) / spec.ranks**0.5  # ranks share the storage
        for task in tasks:
            spec.tasks.add(
                id=secrets.randbits(64),
                dataset=task.dataset,
                layout=task.held.message(),
                steps=task.target.steps if isinstance(task.target, Series) else (),
                replaces=task.target.replaces if isinstance(task.target, Series) else (),
                asked=task.asked,
                striping=task.striping.message() if task.striping else None,
            )
            if task.held != task.layout:
                spec.tasks[-1].covered_region.CopyFrom(task.layout.message().region)
            if supplement := task.supplement:
                added, number = spec.tasks[-1], supplement.of.manifest.id
                added.replaces.extend(supplement.replaces)
                if number not in supplement.replaces:
                    added.supplements, added.generation = number, supplement.generation
                    added.ClearField("covered_region")
            for source in sources_of(spec.tasks[-1]):
                state_of(source, self._folders)  # so that a deletion under the job can be told
        return spec


def _useful_ranks(tasks: Sequence[BuildTask]) -> int:
    return 1 + sum(task.size for task in tasks) // _BYTES_PER_RANK


def _least_request_bytes(calibration: Calibration) -> int:
    """Many requests wait at once, so it is a fraction of what storage moves while one does."""
    moved = calibration.seek_seconds * calibration.bytes_per_second
    return int(min(max(moved / 16, 16 << 10), 128 << 10))


def _import_fitting() -> None:
    import_module("sds.models.regression")


def _identity(dataset: Dataset, layout: Layout) -> tuple[bytes, int, Layout]:
    return dataset.source.SerializeToString(), dataset.address, layout
