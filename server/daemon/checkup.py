"""The server's part of `sds doctor`."""

import re
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from sds.core.errors import SdsError
from sds.core.home.paths import Home, JobFolder
from sds.core.text.wording import size_text
from sds.proto.job_pb2 import JobSpec
from sds.proto.service_pb2 import Finding
from sds.server.file_system import FileSystem
from sds.server.organizer import launcher
from sds.server.organizer.batch import BatchLaunch, ask
from sds.server.organizer.outcome import await_result, failure, launcher_error
from sds.server.organizer.schedulers import SCHEDULERS, Stage
from sds.server.settings import DEFAULT_MEMORY, Settings

# One write for each rank: the pieces of an unbuffered print would mix with the other rank's.
_ASK_MPI = (
    "import os; from mpi4py import MPI; "
    "os.write(1, f'ranks={MPI.COMM_WORLD.size} {MPI.Get_library_version().splitlines()[0]}\\n'.encode())"
)
_TRIAL_SECONDS = 120
_TRIAL_KEPT_SECONDS = 3600


def _local_mpi(settings: Settings) -> str:
    command = [*launcher.rank_command(settings, 2), sys.executable, "-c", _ASK_MPI]
    try:
        done = subprocess.run(
            command,
            env=launcher.local_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SdsError(f"{command[0]} does not run: {error}") from error
    if done.returncode:
        raise SdsError(f"{command[0]} failed: {launcher_error(done.stderr)}")
    answer = re.search(r"ranks=(\d+) (.*)", done.stdout)  # a launcher may print too
    if not answer or answer[1] != "2":
        raise SdsError(
            "two ranks do not see each other; the launcher must come from the MPI that mpi4py loads"
        )
    return " ".join(answer[2].strip("\0").split())


def _scheduled_mpi(settings: Settings, home: Home, is_wanted: Callable[[], bool]) -> str:
    """Runs a job with nothing to build. It takes no slot, and its folder stays for a while, with the log."""
    for earlier in home.jobs.glob("trial-*"):
        with suppress(OSError):
            if time.time() - earlier.stat().st_mtime > _TRIAL_KEPT_SECONDS:
                shutil.rmtree(earlier)
    folder = JobFolder(home.jobs / f"trial-{secrets.token_hex(4)}")
    deadline = time.monotonic() + _TRIAL_SECONDS
    folder.work.mkdir(parents=True)
    folder.spec.write_bytes(
        JobSpec(ranks=2, memory_bytes=DEFAULT_MEMORY, partitioning="serial").SerializeToString()
    )
    launch = BatchLaunch(settings.scheduler, settings, folder)
    number = launch.submit(2, launcher.LEAST_WALL_SECONDS)
    while (stage := launch.wait(0.1)).is_pending:
        if not is_wanted() or (stage is Stage.WAITING and time.monotonic() > deadline):
            launch.kill(only_own=False)
            raise SdsError(
                f"not tried, as job {number} of two ranks did not start in {_TRIAL_SECONDS} s; "
                "try again when the queue is shorter"
            )
    if (result := await_result(folder, stage, is_wanted)) is None:
        raise failure(folder, settings.scheduler, launch.ending)[0]
    return f"{result.mpi}; two ranks ran through {result.launcher or settings.launcher or 'mpirun'}"


def _scheduler(settings: Settings) -> str:
    if settings.scheduler == "local":
        return "local"
    launcher.require_tools(settings)
    scheduler = SCHEDULERS[settings.scheduler]
    answered, output = ask(scheduler.queues)
    if not answered:
        raise SdsError(f"{settings.scheduler} does not answer: {launcher_error(output)}")
    queues = {line.split()[0] for line in output.splitlines() if line.strip()}
    if settings.queue and not set(settings.queue.split(",")) <= queues:
        raise SdsError(f"{settings.scheduler} has no queue {settings.queue}; change `queue` in config.toml")
    return f"{settings.scheduler}, with {shutil.which(scheduler.submit[0])}"


def findings(
    settings: Settings, home: Home, file_system: FileSystem, is_wanted: Callable[[], bool]
) -> Iterator[Finding]:
    def mpi() -> str:
        launcher.require_tools(settings)
        if settings.scheduler == "local":
            return _local_mpi(settings)
        return _scheduled_mpi(settings, home, is_wanted)

    checks: dict[str, Callable[[], str]] = {"MPI": mpi, "Scheduler": lambda: _scheduler(settings)}
    for subject, check in checks.items():
        try:
            yield Finding(subject=subject, good=True, text=check())
        except SdsError as error:
            yield Finding(subject=subject, text=str(error))
    room = file_system.room()
    yield Finding(subject="Space", good=room > 0, text=f"{size_text(room)} can be spared in SDS_HOME")
