"""The ranks of a job, as a reorganizer sees them."""

import errno
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from mpi4py import MPI

from sds.core.errors import SdsError
from sds.core.native import DamagedError
from sds.core.planning.shapes import LEAST_REQUEST_BYTES, Means
from sds.reorganizers.courtesy import Courtesy

_SECONDS_BETWEEN_REPORTS = 0.2


class TeamError(Exception):
    """A step failed on some rank. Every rank raises it, with the same message."""


@dataclass
class Trouble:
    """The first problem of a rank that has to go on sending and receiving, so that no other waits in vain."""

    problem: str = ""

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except (SdsError, DamagedError, OSError, MemoryError) as error:
            self.problem = self.problem or _explain(error)


def _memory(kind: str = "VmRSS") -> int:
    """Not getrusage: its maximum survives exec, and so includes the server's size."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(kind))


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
    least_request_bytes: int = LEAST_REQUEST_BYTES
    append_only: Sequence[bytes] = ()  # folders whose files are not hashed
    courtesy: Courtesy | None = None
    files_opened: int = 0
    messages: int = 0  # that it has received
    senders: set[int] = field(default_factory=set)  # of those, by their ranks in the team
    _next_report: float = 0
    _idle_bytes: int = field(default_factory=_memory)

    @property
    def rank(self) -> int:
        return self.comm.rank

    @property
    def size(self) -> int:
        return self.comm.size

    @property
    def means(self) -> Means:
        return Means(self.size, self.memory_bytes, self.memory_is_firm, self.least_request_bytes)

    def peak_bytes(self) -> int:
        """Above the rank's idle size."""
        return _memory("VmHWM") - self._idle_bytes

    def load_library(self, module: str) -> None:
        """It is part of the idle size, however late it comes."""
        if module not in sys.modules:
            before = _memory()
            import_module(module)
            self._idle_bytes += _memory() - before

    def wait(self, requests: list[MPI.Request], longest_nap: float = 2e-4) -> None:
        """It sleeps: MPI's own waiting would spin, on a core that a thread or a slower rank may need."""
        nap = 1e-5
        while not MPI.Request.Testall(requests):
            time.sleep(nap)
            nap = min(1.2 * nap, longest_nap)

    def wait_for_all(self) -> None:
        self.wait([self.comm.Ibarrier()], longest_nap=2e-3)

    def receive(self, message: object, sender: int) -> MPI.Request:
        self.messages += 1
        self.senders.add(sender)
        return self.comm.Irecv(message, sender)

    def agree(self, problems: Sequence[str]) -> list[str]:
        """Collective. For each place, the first problem that any rank has there."""
        self.wait_for_all()
        return [next(filter(None, each), "") for each in zip(*self.comm.allgather(problems), strict=True)]

    @contextmanager
    def step(self) -> Iterator[None]:
        """Work with no collective call in it. It ends on all ranks together, and fails on all if on any."""
        with (trouble := Trouble()).noted():
            yield
        if problem := self.agree([trouble.problem])[0]:
            raise TeamError(problem)

    def report(self, done: float) -> None:
        """The first rank's progress stands for all, as the work is dealt evenly."""
        if self.courtesy:
            self.courtesy.rest_if_others_run()
        if self.rank == 0 and self.reports and time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            begin, end = self.share_of_job
            with suppress(OSError):
                self.progress_file.write_text(f"{begin + done * (end - begin):.4f}")


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "a rank ran out of memory; give a smaller --memory or fewer --ranks"
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = (
            "make room there, or move it" if full else f"check it on {os.uname().nodename}, and try again"
        )
        return f"cannot write in SDS_HOME: {error.strerror or error}; {remedy}"
    return str(error)
