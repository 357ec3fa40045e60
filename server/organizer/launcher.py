"""What a job runs, and its processes on this host. batch.py hands it to a scheduler."""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from sds.core.errors import FAILURE_MARK, NO_MPI, SdsError
from sds.core.home import JobFolder
from sds.server.settings import Settings

SUBMIT_COMMANDS = {"slurm": "sbatch", "pbs": "qsub", "lsf": "bsub"}

_MARK = "SDS_JOB_FOLDER"  # in the environment of a job's processes
_OWN_MARK = f"SDS_JOB_SERVER={secrets.token_hex(8)}"  # and this, if this server started them


def search_path() -> str:
    """The mpich wheel puts its mpirun beside Python, and mpi4py prefers that wheel's library."""
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def rank_command(settings: Settings, ranks: int) -> list[str]:
    default = "srun" if settings.scheduler == "slurm" else "mpirun"
    return [
        *map(os.path.expanduser, shlex.split(settings.launcher or default)),
        "-n",
        str(ranks),
    ]


def placement(settings: Settings, ranks: int) -> tuple[int, int, dict[str, str]]:
    """The nodes, the ranks on each, and the remaining directives.

    PSI/J writes both counts and their product, so a directive that changed just one would contradict them.
    """
    options = dict(settings.scheduler_options)

    def take_count(name: str) -> int:
        return int(options.pop(name)) if options.get(name, "").isdecimal() else 0

    per_node = take_count("ntasks-per-node") or settings.ranks_per_node or ranks
    nodes = min(take_count("nodes"), ranks) or -(-ranks // per_node)
    return nodes, -(-ranks // nodes), options


def require_tools(settings: Settings) -> None:
    if submit := SUBMIT_COMMANDS.get(settings.scheduler):
        if shutil.which(submit) is None:
            raise SdsError(
                f"{submit} is not on the PATH; "
                f"load {settings.scheduler}'s module, or change `scheduler` in config.toml"
            )
    elif shutil.which(launcher := rank_command(settings, 1)[0], path=search_path()) is None:
        raise SdsError(NO_MPI.format(f"{launcher} is not on the PATH"))


def write_script(folder: JobFolder, settings: Settings, ranks: int) -> None:
    lines = [
        f"exec >>{folder.log.name} 2>&1 </dev/null",
        f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH" '
        f"{_MARK}={os.fsencode(folder.root).hex()} {_OWN_MARK}",
        "export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1",
        shlex.join([*rank_command(settings, ranks), sys.executable, "-P", "-m", "sds.reorganizers", "."]),
        f": >{folder.ended.name}\n",
    ]
    folder.script.write_bytes(os.fsencode("\n".join(lines)))


class LocalLaunch:
    """One attempt at a job on this host."""

    def __init__(self, settings: Settings, folder: JobFolder) -> None:
        self._settings, self._folder, self._ended = settings, folder, threading.Event()

    def submit(self, ranks: int, wall_seconds: float) -> str:
        """Returns the process id."""
        write_script(self._folder, self._settings, ranks)
        self._process = subprocess.Popen(["/bin/sh", self._folder.script.name], cwd=self._folder.root)
        threading.Thread(target=self._reap).start()
        return str(self._process.pid)

    def _reap(self) -> None:
        self._process.wait()
        self._ended.set()

    def wait(self, seconds: float) -> bool:
        """Whether it has ended."""
        return self._ended.wait(seconds)

    def kill(self, only_own: bool) -> None:
        self._process.kill()
        kill_leftovers(self._folder, only_own)


def kill_leftovers(folder: JobFolder, only_own: bool = False) -> None:
    """The job's processes on this host. `only_own` spares those that another server started."""
    mark, deadline = f"{_MARK}={os.fsencode(folder.root).hex()}\0".encode(), time.monotonic() + 5
    found = True
    while found and time.monotonic() < deadline:
        found = False
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                environment = (process / "environ").read_bytes()
                if mark in environment and (not only_own or _OWN_MARK.encode() in environment):
                    os.kill(int(process.name), signal.SIGKILL)
                    found = True


def log_of(folder: JobFolder) -> str:
    return folder.log.read_text(errors="replace")[-(1 << 20) :] if folder.log.exists() else ""


def failure(folder: JobFolder) -> tuple[SdsError, bool]:
    """Why a job left no result, and whether another try may help, as it was not the ranks that gave up."""
    lines = [line.strip() for line in log_of(folder).splitlines() if line.strip(" =")] or [
        "its ranks were killed"
    ]
    said = next((line.removeprefix(FAILURE_MARK) for line in lines if line.startswith(FAILURE_MARK)), None)
    return SdsError(f"{said or f'the MPI job failed: {lines[-1][:300]}'} (log: {folder.log})"), said is None
