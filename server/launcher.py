"""Starts a job's ranks through PSI/J."""

import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Generator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from sds.core.errors import FAILURE_MARK, NO_MPI, SdsError
from sds.core.home import JobFolder

if TYPE_CHECKING:
    import psij

_POLL = timedelta(milliseconds=100)

logging.getLogger("psij.executors.local").setLevel(logging.ERROR)  # it warns when imported by a thread


def _search_path() -> str:
    """The mpich wheel puts its mpirun beside Python, and mpi4py prefers that wheel's library."""
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def require_mpi() -> None:
    if shutil.which("mpirun", path=_search_path()) is None:
        raise SdsError(NO_MPI.format("mpirun is not on the PATH"))


def run_ranks(folder: JobFolder, ranks: int) -> Generator[None, None, None]:
    """Yields about ten times a second until the ranks have ended. Closing it kills them."""
    import psij  # slow to import, and most commands start no job

    # PSI/J's scripts do not quote their own path or the log's, so neither may be one that a user chose.
    with tempfile.TemporaryDirectory(prefix="sds-", dir="/tmp") as scripts:
        executor = psij.JobExecutor.get_instance(
            "local", config=psij.JobExecutorConfig(work_directory=Path(scripts))
        )
        spec = psij.JobSpec(
            executable=sys.executable,
            arguments=["-P", "-m", "sds.reorganizers", "."],
            directory=folder.root,
            environment={"PATH": _search_path(), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stderr_path=Path(folder.log.name),
            resources=psij.ResourceSpecV1(process_count=ranks),
            launcher="mpirun",
        )
        job = psij.Job(spec)
        executor.submit(job)
        try:
            while job.wait(_POLL) is None:
                yield
        finally:
            if not job.status.final:
                _kill(job)


def _kill(job: "psij.Job") -> None:
    """Cancelling only asks PSI/J's thread to do it, and the server may be about to exit."""
    job.cancel()
    launcher = Path(f"/proc/{job.native_id}")
    deadline = time.monotonic() + 5
    while launcher.exists() and time.monotonic() < deadline:
        time.sleep(0.02)


def failure(folder: JobFolder) -> SdsError:
    """Why a job left no result."""
    log = folder.log.read_text(errors="replace") if folder.log.exists() else ""
    lines = [line.strip() for line in log.splitlines() if line.strip()] or ["its ranks were killed"]
    said = next((line.split(FAILURE_MARK)[1] for line in lines if line.startswith(FAILURE_MARK)), None)
    return SdsError(f"{said or f'the MPI job failed: {lines[-1][:300]}'} (log: {folder.log})")
