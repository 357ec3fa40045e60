"""Queues MPI jobs, sees each through on a thread of its own, and keeps their records."""

import logging
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod

from google.protobuf.message import DecodeError

from sds.core.errors import SdsError
from sds.core.home.paths import Home, JobFolder
from sds.models.stripes import Striping
from sds.proto.job_pb2 import JobResult, JobSpec
from sds.proto.service_pb2 import Event, Job
from sds.server.catalog import Catalog
from sds.server.daemon.logs import error_text
from sds.server.file_system import FileSystem
from sds.server.organizer import launcher
from sds.server.organizer.batch import BatchLaunch
from sds.server.organizer.outcome import await_result, failure, log_of, result_of
from sds.server.organizer.schedulers import Stage
from sds.server.settings import Settings

MAX_UNFINISHED = 50
_JOBS_KEPT = 200
_TICK_SECONDS = 0.1
_SPECIMEN_BYTES = 64 << 20  # about what calibration writes to one file
_WALL_MARGIN = 5  # over the model's estimate; it doubles with each retry

Events = Generator[Event, None, None]
ResultCollector = Callable[[JobSpec, JobFolder, JobResult], Iterable[Event]]

_log = logging.getLogger(__name__)


@dataclass
class _Unfinished:
    job: Job
    spec: JobSpec
    folder: JobFolder
    events: list[Event] = field(default_factory=list)
    followers: int = 0
    is_awaited: bool = False  # by a user, who should not wait for an idle job that gets no time
    ending: str = ""  # of the last attempt, in the scheduler's words
    cancelled: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)


def _is_too_idle(run: _Unfinished) -> bool:
    """At its pace so far, it would take longer than a new start at normal priority."""
    done = run.job.progress
    return (
        run.spec.idle and run.is_awaited and run.job.seconds * (1 - done) > done * run.spec.estimated_seconds
    )


class _LeftRunningError(Exception):
    """The server stops, and the next one will find the job again."""


class Jobs:
    """`collect_results` takes what it wants from a job's work folder before that is removed.

    It may be called twice.
    """

    def __init__(
        self,
        home: Home,
        catalog: Catalog,
        settings: Settings,
        file_system: FileSystem,
        collect_results: ResultCollector,
    ) -> None:
        self._home, self._catalog, self._settings = home, catalog, settings
        self._file_system, self._collect_results = file_system, collect_results
        self._unfinished: dict[int, _Unfinished] = {}
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(settings.max_jobs)
        self._closing = threading.Event()

    def resume(self) -> None:
        """Takes up what the last server left. What has a result is published before this returns."""
        jobs = [job for job in self._catalog.jobs.rows() if job.state in (Job.QUEUED, Job.RUNNING)]
        for folder in {work.parent for work in self._home.jobs.glob("*/work")} - {
            self._folder(job).root for job in jobs
        }:
            launcher.kill_leftovers(JobFolder(folder))
            shutil.rmtree(JobFolder(folder).work, ignore_errors=True)
        for job in jobs:
            run = _Unfinished(job, JobSpec(), self._folder(job))
            with suppress(OSError, DecodeError):
                run.spec.ParseFromString(run.folder.spec.read_bytes())
            if result_of(run.folder) is not None:
                self._see_through(run)
            elif job.scheduler != "local" and run.spec.ranks:
                self._start(run)
            else:
                launcher.kill_leftovers(run.folder)
                job.state, job.error = Job.FAILED, "the server stopped while it ran"
                self._finish(run)

    def close(self) -> None:
        """Cancels local jobs, and leaves the scheduler's to the next server."""
        self._closing.set()
        for run in list(self._unfinished.values()):
            run.over.wait()

    def all(self) -> list[Job]:
        live = {number: run.job for number, run in list(self._unfinished.items())}
        return [live.get(job.id, job) for job in self._catalog.jobs.rows()]

    def pending(self) -> dict[int, JobSpec]:
        return {number: run.spec for number, run in list(self._unfinished.items())}

    def find(self, number: int) -> Job:
        if not (found := [job for job in self.all() if job.id == number]):
            raise SdsError(f"there is no job {number}; `sds jobs` lists them")
        return found[0]

    def log(self, number: int) -> str:
        return log_of(self._folder(self.find(number)))

    def cancel(self, number: int) -> Job:
        if (run := self._unfinished.get(self.find(number).id)) is None:
            raise SdsError(f"job {number} has ended already")
        run.cancelled.set()
        run.over.wait()
        return run.job

    def hurry(self) -> None:
        """A user waits for all that are pending."""
        for run in list(self._unfinished.values()):
            run.is_awaited = True

    def run(self, title: str, spec: JobSpec, on_queued: Callable[[], None] = lambda: None) -> Events:
        """Closing it cancels the job, unless someone else waits for it too."""
        launcher.require_tools(self._settings)
        if not spec.idle:
            self.hurry()
        with self._lock:
            if len(self._unfinished) >= MAX_UNFINISHED:
                raise SdsError(f"{MAX_UNFINISHED} jobs are waiting, which is the limit; try again later")
            run = self._begin(title, spec)
            self._start(run)
        on_queued()
        yield from self._follow(run, needs_it=True)

    def follow(self, number: int, needs_it: bool = False) -> Events:
        run = self._unfinished.get(number)
        yield from self._follow(run, needs_it) if run else [Event(job=self.find(number))]

    def _follow(self, run: _Unfinished, needs_it: bool) -> Events:
        run.followers += needs_it
        try:
            yield Event(job=run.job)
            while not run.over.wait(_TICK_SECONDS):
                yield Event(job=run.job)
        finally:
            run.followers -= needs_it
            if needs_it and not run.followers and not self._closing.is_set():
                run.cancelled.set()
        if run.job.state in (Job.QUEUED, Job.RUNNING):
            raise SdsError(
                f"the server stopped, and job {run.job.id} goes on; "
                f"`sds jobs --follow {run.job.id}` waits for it"
            )
        yield from run.events
        if run.job.state != Job.DONE and not run.events:
            raise SdsError(run.job.error or f"job {run.job.id} was cancelled")
        yield Event(job=run.job)

    def _require_home(self) -> None:
        """Once it is lost, a job's folder may be that of another server's job."""
        if self._home.is_lost():
            raise self._home.lost_error()

    def _folder(self, job: Job) -> JobFolder:
        return JobFolder(self._home.jobs / str(job.id))

    def _save(self, job: Job) -> None:
        self._catalog.jobs.put(job.id.to_bytes(8, "big"), job)

    def _begin(self, title: str, spec: JobSpec) -> _Unfinished:
        self._require_home()
        earlier = self._catalog.jobs.items()
        for key, old in earlier[: max(0, len(earlier) + 1 - _JOBS_KEPT)]:
            if old.id not in self._unfinished:
                shutil.rmtree(self._folder(old).root, ignore_errors=True)
                self._catalog.jobs.delete(key)
        job = Job(
            id=earlier[-1][1].id + 1 if earlier else 1,
            state=Job.QUEUED,
            title=title,
            ranks=spec.ranks,
            started=time.time(),
        )
        job.scheduler, job.calibrates = self._settings.scheduler, spec.calibrate
        folder = self._folder(job)
        shutil.rmtree(folder.root, ignore_errors=True)
        folder.root.mkdir()
        self._make_work_folder(folder, spec)
        folder.spec.write_bytes(spec.SerializeToString())
        self._save(job)
        return _Unfinished(job, spec, folder)

    def _make_work_folder(self, folder: JobFolder, spec: JobSpec) -> None:
        """Replaces the stripings that the tasks ask for by those that their files will get."""
        folder.work.mkdir()
        at_once = 1 if spec.partitioning == "serial" else len(spec.tasks)  # which share the ranks
        self._file_system.spread(folder.work, max(1, spec.ranks // at_once) if spec.tasks else 1)
        sizes = [prod(task.layout.region.size) * task.dataset.element_bytes for task in spec.tasks]
        subfile_bytes = max(sizes, default=_SPECIMEN_BYTES) // spec.ranks
        striping = self._file_system.striping_of_new_files(folder.work, subfile_bytes)
        spec.striping.CopyFrom(striping)
        chosen = defaultdict(list)
        for task in spec.tasks:
            if task.striping.count and self._file_system.osts:
                chosen[Striping.of(task.striping)].append(task)
            else:
                task.striping.CopyFrom(striping)
        for wanted, tasks in chosen.items():
            folders = [folder.replica(task.id) for task in tasks]
            self._file_system.make_striped(folders, wanted)
            got = self._file_system.striping_of_new_files(folders[0], subfile_bytes)
            for task in tasks:
                task.striping.CopyFrom(got)

    def _start(self, run: _Unfinished) -> None:
        self._unfinished[run.job.id] = run
        threading.Thread(target=self._see_through, args=[run]).start()

    def _is_wanted(self, run: _Unfinished) -> bool:
        self._require_home()
        run.job.seconds = time.time() - run.job.started
        if self._closing.is_set() and run.job.scheduler != "local" and not run.cancelled.is_set():
            raise _LeftRunningError
        return not run.cancelled.is_set() and not self._closing.is_set()

    def _submit(self, run: _Unfinished, launch: launcher.LocalLaunch | BatchLaunch) -> None:
        job, folder = run.job, run.folder
        folder.work.mkdir(exist_ok=True)  # the ranks empty it
        for stale in (folder.ended, folder.progress):
            stale.unlink(missing_ok=True)
        wall_seconds = (
            max(launcher.LEAST_WALL_SECONDS, _WALL_MARGIN * run.spec.estimated_seconds) * 2**job.attempts
        )
        job.native_id, job.attempts = launch.submit(job.ranks, wall_seconds), job.attempts + 1

    def _attempt(self, run: _Unfinished) -> JobResult | None:
        self._require_home()
        job, folder = run.job, run.folder
        launch = (
            launcher.LocalLaunch(self._settings, folder, run.spec.idle)
            if job.scheduler == "local"
            else BatchLaunch(job.scheduler, self._settings, folder, job.native_id)
        )
        if not job.native_id:
            self._submit(run, launch)
        try:
            self._save(job)
            while (stage := launch.wait(_TICK_SECONDS)).is_pending and self._is_wanted(run):
                job.state = Job.RUNNING if stage is Stage.RUNNING else Job.QUEUED
                with suppress(OSError, ValueError):  # no progress yet
                    job.progress = float(folder.progress.read_text())
                if _is_too_idle(run):  # only root could raise its priority
                    launch.kill(only_own=False)
                    run.spec.idle, job.progress, job.attempts = False, 0, job.attempts - 1
                    folder.spec.write_bytes(run.spec.SerializeToString())
                    self._submit(run, launch := launcher.LocalLaunch(self._settings, folder))
            result, run.ending = await_result(folder, stage, lambda: self._is_wanted(run)), launch.ending
        except _LeftRunningError:
            raise
        except Exception:
            if job.scheduler == "local" or not self._has_successor(run):
                launch.kill(only_own=self._home.is_lost())
            raise
        if result is None or stage.is_pending:
            launch.kill(only_own=self._home.is_lost())
        return result

    def _has_successor(self, run: _Unfinished) -> bool:
        """Whether another server has taken the home over, and this job with it."""
        with suppress(OSError):
            return self._home.is_lost() and run.folder.spec.read_bytes() == run.spec.SerializeToString()
        return False

    def _obtain_result(self, run: _Unfinished) -> JobResult | None:
        """None if the job was cancelled."""
        if (result := result_of(run.folder)) is not None:
            return result
        while not (has_slot := self._slots.acquire(timeout=_TICK_SECONDS)) and not run.job.native_id:
            if not self._is_wanted(run):
                return None
        try:
            while True:
                if (result := self._attempt(run)) is not None or not self._is_wanted(run):
                    return result
                error, may_retry = failure(run.folder, run.job.scheduler, run.ending)
                if not may_retry or run.job.attempts > self._settings.retries:
                    raise error
                _log.warning("trying again after: %s", error, extra={"job": run.job.id})
                run.job.ClearField("native_id")
        finally:
            if has_slot:
                self._slots.release()

    def _collect_while_at_home(self, run: _Unfinished, result: JobResult) -> Events:
        self._require_home()
        for event in self._collect_results(run.spec, run.folder, result):
            self._require_home()  # publishing a replica may take long
            yield event

    def _see_through(self, run: _Unfinished) -> None:
        job = run.job
        try:
            if (result := self._obtain_result(run)) is not None:
                job.peak_bytes, job.chunks_read, job.simd = result.peak_bytes, result.chunks_read, result.simd
                job.files_opened, job.messages = result.files_opened, result.messages
                job.most_senders = result.most_senders
                run.events = list(self._collect_while_at_home(run, result))
                job.error = next((event.problem for event in run.events if event.problem), "")
                job.progress = 1
            job.state = Job.CANCELLED if result is None else Job.FAILED if job.error else Job.DONE
        except _LeftRunningError:
            run.over.set()
            return
        except Exception as error:
            job.state, job.error = Job.FAILED, error_text(self._home, error, job=job.id)
        self._finish(run)

    def _finish(self, run: _Unfinished) -> None:
        job = run.job
        job.seconds = time.time() - job.started
        _log.info("job %s", Job.State.Name(job.state).lower(), extra={"job": job.id, "error": job.error})
        with suppress(SdsError):  # if the disk is full, the next start finds the job
            self._require_home()
            shutil.rmtree(run.folder.work, ignore_errors=True)
            self._save(job)
        self._unfinished.pop(job.id, None)
        run.over.set()
