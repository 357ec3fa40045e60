"""The server's part of `sds doctor`."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator

from sds.core.errors import SdsError
from sds.core.wording import size_text
from sds.proto.service_pb2 import Finding
from sds.server.file_system import FileSystem
from sds.server.organizer import launcher
from sds.server.settings import Settings

# One write for each rank: the pieces of an unbuffered print would mix with the other rank's.
_ASK_MPI = (
    "import os; from mpi4py import MPI; "
    "os.write(1, f'ranks={MPI.COMM_WORLD.size} {MPI.Get_library_version().splitlines()[0]}\\n'.encode())"
)
_ASK_SCHEDULER = {"slurm": ["sinfo", "--noheader", "--format=%R"], "pbs": ["qstat", "-Q"], "lsf": ["bqueues"]}


def _output(command: list[str]) -> list[str]:
    try:
        done = subprocess.run(
            command,
            env=os.environ | {"PATH": launcher.search_path()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SdsError(f"{command[0]} does not run: {error}") from error
    if done.returncode:
        raise SdsError(f"{command[0]} failed: {(done.stderr.strip().splitlines() or ['no message'])[-1]}")
    return done.stdout.splitlines()


def _mpi(settings: Settings) -> str:
    """A scheduler's launcher works only inside a job, and each job checks it."""
    local = settings.scheduler == "local"
    if local:
        launcher.require_tools(settings)
    lines = _output([*(launcher.rank_command(settings, 2) if local else []), sys.executable, "-c", _ASK_MPI])
    answer = re.search(r"ranks=(\d+) (.*)", "\n".join(lines))  # a launcher may print too
    if not answer or answer[1] != ("2" if local else "1"):
        raise SdsError(
            "two ranks do not see each other; the launcher must come from the MPI that mpi4py loads"
        )
    return " ".join(answer[2].split())


def _scheduler(settings: Settings) -> str:
    if settings.scheduler == "local":
        return "local"
    launcher.require_tools(settings)
    queues = {line.split()[0] for line in _output(_ASK_SCHEDULER[settings.scheduler]) if line.strip()}
    if settings.queue and not set(settings.queue.split(",")) <= queues:
        raise SdsError(f"{settings.scheduler} has no queue {settings.queue}; change `queue` in config.toml")
    return f"{settings.scheduler}, with {shutil.which(launcher.SUBMIT_COMMANDS[settings.scheduler])}"


def findings(settings: Settings, file_system: FileSystem) -> Iterator[Finding]:
    for subject, check in (("MPI", _mpi), ("Scheduler", _scheduler)):
        try:
            yield Finding(subject=subject, good=True, text=check(settings))
        except SdsError as error:
            yield Finding(subject=subject, text=str(error))
    yield Finding(
        subject="Space",
        good=file_system.room() > 0,
        text=f"{size_text(file_system.room())} can be spared in SDS_HOME",
    )
