"""Runs one MPI job from its folder, and keeps its record."""

import shutil
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress

from sds.core.errors import SdsError
from sds.core.home import Home, JobFolder
from sds.proto.job_pb2 import JobResult, JobSpec
from sds.proto.service_pb2 import Event, Job
from sds.server import launcher
from sds.server.catalog import Catalog

_JOBS_KEPT = 200

Events = Generator[Event, None, None]
Harvest = Callable[[JobFolder, JobResult], Iterator[Event]]


class Jobs:
    """Callers run one job at a time."""

    def __init__(self, home: Home, catalog: Catalog) -> None:
        self._home, self._catalog = home, catalog
        self._running: Job | None = None
        for job in catalog.jobs.rows():
            if job.state == Job.RUNNING:
                job.state, job.error = Job.FAILED, "the server stopped while it ran"
                self._finish(job)

    def all(self) -> list[Job]:
        running = self._running
        return [running if running and running.id == job.id else job for job in self._catalog.jobs.rows()]

    def _folder(self, job: Job) -> JobFolder:
        return JobFolder(self._home.jobs / str(job.id))

    def _begin(self, title: str, spec: JobSpec) -> Job:
        earlier = self._catalog.jobs.items()
        job = Job(
            id=earlier[-1][1].id + 1 if earlier else 1, title=title, ranks=spec.ranks, started=time.time()
        )
        for key, old in earlier[: max(0, len(earlier) + 1 - _JOBS_KEPT)]:
            shutil.rmtree(self._folder(old).root, ignore_errors=True)
            self._catalog.jobs.delete(key)
        self._catalog.jobs.put(job.id.to_bytes(8, "big"), job)
        self._running = job
        return job

    def _finish(self, job: Job) -> None:
        shutil.rmtree(self._folder(job).work, ignore_errors=True)
        self._running = None
        self._catalog.jobs.put(job.id.to_bytes(8, "big"), job)

    def run(self, title: str, spec: JobSpec, harvest: Harvest) -> Events:
        """`harvest` takes what it wants from the job's work folder before that is removed."""
        launcher.require_mpi()
        job = self._begin(title, spec)
        folder = self._folder(job)
        try:
            shutil.rmtree(folder.root, ignore_errors=True)
            folder.work.mkdir(parents=True)
            folder.spec.write_bytes(spec.SerializeToString())
            with closing(launcher.run_ranks(folder, spec.ranks)) as ticks:
                for _ in ticks:
                    with suppress(OSError, ValueError):  # no progress yet
                        job.progress = float(folder.progress.read_text())
                    job.seconds = time.time() - job.started
                    yield Event(job=job)
            if not folder.result.exists():
                raise launcher.failure(folder)
            result = JobResult.FromString(folder.result.read_bytes())
            job.peak_bytes, job.chunks_read, job.simd = result.peak_bytes, result.chunks_read, result.simd
            for event in harvest(folder, result):
                job.error = job.error or event.problem
                yield event
            job.state, job.progress = Job.FAILED if job.error else Job.DONE, 1
        except Exception as error:
            job.state, job.error = Job.FAILED, str(error) if isinstance(error, SdsError) else repr(error)
            raise
        finally:
            job.state = job.state or Job.CANCELLED
            job.seconds = time.time() - job.started
            self._finish(job)
        yield Event(job=job)
