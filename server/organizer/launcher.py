"""What a job runs, and its processes on this host. batch.py hands it to a scheduler."""

import os
import re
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

from sds.core.errors import NO_MPI, SdsError
from sds.core.home.paths import JOB_LAUNCHER, JobFolder
from sds.server.organizer.outcome import NEXT_TRY, NO_LAUNCHER
from sds.server.organizer.schedulers import SCHEDULERS, Stage
from sds.server.settings import Settings

_SRUN = "srun --kill-on-bad-exit=1"
_SLURM_LAUNCHERS = (_SRUN, f"{_SRUN} --mpi=pmi2", f"{_SRUN} --mpi=pmix", "mpirun")
_ROLL_CALL_SECONDS = 90  # ranks under the wrong PMI may hang
LEAST_WALL_SECONDS = 600  # in which all of those can be tried
_OF_A_RANK = ("PMI_", "PMIX_RANK", "PMIX_NAMESPACE", "PMIX_SERVER_", "OMPI_COMM_WORLD_", "OMPI_UNIVERSE_SIZE")
# Open MPI 4 and 5 count cores and refuse more ranks, and tie each rank to a core that another job may have.
_OPEN_MPI = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
# UCX hooks `mmap` to cache what it registers with a network card. That is a third of MPI's start.
_QUICK_START = {"UCX_MEM_EVENTS": "n"}
_IDLE_PRIORITY = ["renice -n 19 -p $$ >/dev/null", "chrt --idle --pid 0 $$", "ionice --class 3 --pid $$"]
# Linux may first share the processors out among sessions. It lets a user renice ten of those a second.
_IDLE_SESSION = (
    "[ ! -e /proc/$$/autogroup ] || for try in 1 2 3 4 5 6 7 8 9 10; do "
    "{ echo 19 >/proc/$$/autogroup; } 2>/dev/null && break; sleep 0.1; done"
)
_MARK = "SDS_JOB_FOLDER"  # in the environment of a job's processes
_OWN_MARK = f"SDS_JOB_SERVER={secrets.token_hex(8)}"  # and this, if this server started them


def search_path() -> str:
    """The mpich wheel puts its mpirun beside Python, and mpi4py prefers that wheel's library."""
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def rank_command(settings: Settings, ranks: int) -> list[str]:
    return [*map(os.path.expanduser, shlex.split(settings.launcher or "mpirun")), "-n", str(ranks)]


def outside_a_rank() -> dict[str, str]:
    """The environment, which may be that of a rank of the user's own job."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_OF_A_RANK)}


def local_environment() -> dict[str, str]:
    return _OPEN_MPI | _QUICK_START | outside_a_rank() | {"PATH": search_path()}


def require_tools(settings: Settings) -> None:
    if scheduler := SCHEDULERS.get(settings.scheduler):
        if shutil.which(submit := scheduler.submit[0]) is None:
            raise SdsError(
                f"{submit} is not on the PATH; "
                f"load {settings.scheduler}'s module, or change `scheduler` in config.toml"
            )
    elif shutil.which(launcher := rank_command(settings, 1)[0], path=search_path()) is None:
        raise SdsError(NO_MPI.format(f"{launcher} is not on the PATH"))


def _launching(folder: JobFolder, settings: Settings, ranks: int, idle: bool) -> list[str]:
    python = shlex.join([sys.executable, "-P", "-m"])
    if idle:  # MPICH gives each rank a session of its own
        python = shlex.join(["/bin/sh", "-c", f'{_IDLE_SESSION}; exec "$@"', "rank"]) + f" {python}"
    if settings.scheduler != "slurm" or settings.launcher:
        return [f"{shlex.join(rank_command(settings, ranks))} {python} sds.reorganizers ."]
    # Which PMI works depends on the site's Slurm and on the MPI that the nodes load.
    return [
        f"for {JOB_LAUNCHER} in {shlex.join(_SLURM_LAUNCHERS)}; do",
        f"  timeout {_ROLL_CALL_SECONDS} ${JOB_LAUNCHER} -n {ranks} {python} sds.reorganizers.roll_call "
        f"{ranks} >>{folder.roll_calls.name} 2>&1 && break",
        f"  {JOB_LAUNCHER}=",
        "done",
        f'[ "${JOB_LAUNCHER}" ] || echo {shlex.quote(NO_LAUNCHER)}',
        f'export {JOB_LAUNCHER}="${{{JOB_LAUNCHER}:-{_SRUN}}}"',  # the ranks then say what is wrong
        f"${JOB_LAUNCHER} -n {ranks} {python} sds.reorganizers .",
    ]


def write_script(folder: JobFolder, settings: Settings, ranks: int, idle: bool = False) -> None:
    umask = re.findall(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[0]  # PBS has its own
    lines = [
        f"umask {umask}",
        f"exec >>{folder.log.name} 2>&1 </dev/null",
        f"[ ! -e {folder.result.name} ] || exit 0",  # a scheduler may run a job again
        f"[ ! -s {folder.log.name} ] || echo {shlex.quote(NEXT_TRY)}",
        f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH" '
        f"{_MARK}={os.fsencode(folder.root).hex()} {_OWN_MARK}",
        "export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1",
        *[*_IDLE_PRIORITY, _IDLE_SESSION] * idle,
        *_launching(folder, settings, ranks, idle),
        "status=$?",
        f"echo $status >{folder.ended.name}",
        "exit $status\n",
    ]
    folder.script.write_bytes(os.fsencode("\n".join(lines)))


class LocalLaunch:
    """One attempt at a job on this host."""

    ending = ""  # as in BatchLaunch

    def __init__(self, settings: Settings, folder: JobFolder, idle: bool = False) -> None:
        self._settings, self._folder, self._idle, self._ended = settings, folder, idle, threading.Event()

    def submit(self, ranks: int, wall_seconds: float) -> str:
        """Returns the process id."""
        write_script(self._folder, self._settings, ranks, self._idle)
        self._process = subprocess.Popen(
            ["/bin/sh", self._folder.script.name],
            cwd=self._folder.root,
            env=local_environment(),
            start_new_session=self._idle,
        )
        threading.Thread(target=self._reap).start()
        return str(self._process.pid)

    def _reap(self) -> None:
        self._process.wait()
        self._ended.set()

    def wait(self, seconds: float) -> Stage:
        if not self._ended.wait(seconds):
            return Stage.RUNNING
        return Stage.FAILED if self._process.returncode else Stage.OVER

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
