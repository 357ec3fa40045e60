"""The ranks of a job, as a reorganizer sees them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mpi4py import MPI

from sds.core.errors import SdsError
from sds.core.native import DamagedError


class TeamError(Exception):
    """A step failed on some rank. Every rank raises it, with the same message."""


@dataclass
class Team:
    comm: MPI.Comm
    memory_bytes: int  # per rank
    memory_is_firm: bool
    progress_file: Path
    threads: int  # that each rank may keep busy
    storage_bytes_per_second: float
    share_of_job: tuple[float, float] = (0.0, 1.0)  # where the current task begins and ends
    chunks_read: int = 0
    reports: bool = True  # only one of the teams that work at the same time does

    @property
    def rank(self) -> int:
        return self.comm.rank

    @property
    def size(self) -> int:
        return self.comm.size

    def wait_for_all(self) -> None:
        """A barrier that sleeps: MPI's own would spin, on a core that a slower rank may need."""
        request, nap = self.comm.Ibarrier(), 2e-5
        while not request.Test():
            time.sleep(nap)
            nap = min(2 * nap, 2e-3)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Work with no collective call in it. It ends on all ranks together, and fails on all if on any."""
        problem = ""
        try:
            yield
        except (SdsError, DamagedError, OSError, MemoryError) as error:
            problem = _explain(error)
        self.wait_for_all()
        if problem := next(filter(None, self.comm.allgather(problem)), ""):
            raise TeamError(problem)

    def report(self, done: float) -> None:
        """The first rank's progress stands for all, as the work is dealt evenly."""
        if self.rank == 0 and self.reports:
            begin, end = self.share_of_job
            descriptor = os.open(self.progress_file, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.write(descriptor, b"%.4f" % (begin + done * (end - begin)))
            finally:
                os.close(descriptor)


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "a rank ran out of memory; give a smaller --memory or fewer --ranks"
    if isinstance(error, OSError):
        return f"cannot write in SDS_HOME: {error.strerror or error}; make room there, or move it"
    return str(error)
