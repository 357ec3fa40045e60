"""Starts a job's ranks through PSI/J, on this host or in a batch scheduler."""

import logging
import os
import secrets
import shlex
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from sds.core.errors import FAILURE_MARK, NO_MPI, SdsError
from sds.core.home import JobFolder
from sds.server.settings import Settings

if TYPE_CHECKING:
    import psij

SUBMIT_COMMANDS = {"slurm": "sbatch", "pbs": "qsub", "lsf": "bsub"}

# PSI/J's scripts do not quote all that they hold, so the folder's path reaches this in hexadecimal.
_BOOTSTRAP = "import os,sys;os.chdir(bytes.fromhex(sys.argv[1]));os.execv('/bin/sh',['sh','run'])"
_MARK = "SDS_JOB_FOLDER"  # in the environment of a job's processes
_OWN_MARK = f"SDS_JOB_SERVER={secrets.token_hex(8)}"  # and this, if this server started them

logging.getLogger("psij.executors.local").setLevel(logging.ERROR)  # it warns when imported by a thread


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


def _script(folder: JobFolder, command: list[str]) -> bytes:
    lines = [
        f"exec >>{folder.log.name} 2>&1 </dev/null",
        f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH" '
        f"{_MARK}={os.fsencode(folder.root).hex()} {_OWN_MARK}",
        "export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1",
        shlex.join([*command, sys.executable, "-P", "-m", "sds.reorganizers", "."]),
        f": >{folder.ended.name}\n",
    ]
    return os.fsencode("\n".join(lines))


def _executor(scheduler: str, settings: Settings, scripts: Path) -> "psij.JobExecutor":
    import psij  # slow to import, and most commands start no job
    from psij.executors.batch import lsf, pbs_base, slurm

    class Direct(psij.Launcher):
        """PSI/J's own launchers are scripts in its folder, which compute nodes do not see."""

        def get_launch_command(self, job: psij.Job) -> list[str]:
            assert job.spec and job.spec.executable and job.spec.arguments
            return [job.spec.executable, *job.spec.arguments]

        def is_launcher_failure(self, output: str) -> bool:
            return False

        def get_launcher_failure_message(self, output: str) -> str:
            return output

    config = psij.JobExecutorConfig(work_directory=scripts)
    if scheduler != "local":
        batch = {
            "slurm": slurm.SlurmExecutorConfig,
            "pbs": pbs_base.PBSExecutorConfig,
            "lsf": lsf.LsfExecutorConfig,
        }[scheduler]
        config = batch(
            work_directory=scripts,
            queue_polling_interval=settings.poll_seconds,
            initial_queue_polling_delay=1,
            queue_polling_error_threshold=1000,
        )
    executor = psij.JobExecutor.get_instance(scheduler, config=config)
    executor._launchers["single"] = Direct(config)  # the pinned version has no public way
    return executor


class Launch:
    """One attempt at a job, new or found again. Closing it leaves the ranks running."""

    def __init__(self, scheduler: str, settings: Settings, folder: JobFolder) -> None:
        import psij

        self._scheduler, self._settings, self._folder = scheduler, settings, folder
        self._scripts = tempfile.TemporaryDirectory(prefix="sds-", dir="/tmp", ignore_cleanup_errors=True)
        self._executor, self._job = _executor(scheduler, settings, Path(self._scripts.name)), psij.Job()
        self.close = self._scripts.cleanup

    def submit(self, ranks: int, wall_seconds: float) -> str:
        """Returns the scheduler's id."""
        import psij

        settings, folder = self._settings, self._folder
        folder.script.write_bytes(_script(folder, rank_command(settings, ranks)))
        nodes, per_node, directives = placement(settings, ranks)
        options: dict[str, object] = {
            f"{self._scheduler}.{name}": value for name, value in directives.items()
        }
        self._job.spec = psij.JobSpec(
            name="sds",
            executable=sys.executable,
            arguments=["-S", "-c", _BOOTSTRAP, os.fsencode(folder.root).hex()],
            directory=Path("/"),
            resources=psij.ResourceSpecV1(node_count=nodes, processes_per_node=per_node),
            attributes=psij.JobAttributes(
                timedelta(minutes=wall_seconds // 60 + 1),
                settings.queue,
                settings.account,
                custom_attributes=options,
            ),
        )
        try:
            self._executor.submit(self._job)
        except psij.SubmitException as error:
            raise SdsError(
                f"{self._scheduler} refused the job: {' '.join(str(error).split())}; check config.toml"
            ) from error
        return str(self._job.native_id)

    def attach(self, native_id: str) -> None:
        self._executor.attach(self._job, native_id)

    def wait(self, seconds: float) -> bool:
        """Whether it has ended.

        That says nothing of how: PSI/J calls any job that left the queue completed.
        """
        looks = 10 if self._scheduler == "local" else 1  # there, a job may be over within a second
        return any(
            self._job.wait(timedelta(seconds=seconds / looks)) is not None or self._folder.ended.exists()
            for _ in range(looks)
        )

    def kill(self, only_own: bool) -> None:
        import psij

        with suppress(psij.SubmitException):
            self._job.cancel()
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
