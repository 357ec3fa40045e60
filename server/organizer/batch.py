"""Submits a job to a batch scheduler through PSI/J, which is slow to import."""

import logging
import os
import sys
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from sds.core.errors import SdsError
from sds.core.home import JobFolder
from sds.server.organizer.launcher import kill_leftovers, placement, write_script
from sds.server.settings import Settings

logging.getLogger("psij.executors.local").setLevel(logging.ERROR)  # it warns when imported by a thread

import psij  # noqa: E402
from psij.executors.batch import lsf, pbs_base, slurm  # noqa: E402

# PSI/J's scripts do not quote all that they hold, so the folder's path reaches this in hexadecimal.
_BOOTSTRAP = "import os,sys;os.chdir(bytes.fromhex(sys.argv[1]));os.execv('/bin/sh',['sh','run'])"
_CONFIGS = {
    "slurm": slurm.SlurmExecutorConfig,
    "pbs": pbs_base.PBSExecutorConfig,
    "lsf": lsf.LsfExecutorConfig,
}


class _Direct(psij.Launcher):
    """PSI/J's own launchers are scripts in its folder, which compute nodes do not see."""

    def get_launch_command(self, job: psij.Job) -> list[str]:
        assert job.spec and job.spec.executable and job.spec.arguments
        return [job.spec.executable, *job.spec.arguments]

    def is_launcher_failure(self, output: str) -> bool:
        return False

    def get_launcher_failure_message(self, output: str) -> str:
        return output


def _executor(scheduler: str, settings: Settings, scripts: Path) -> psij.JobExecutor:
    config = _CONFIGS[scheduler](
        work_directory=scripts,
        queue_polling_interval=settings.poll_seconds,
        initial_queue_polling_delay=1,
        queue_polling_error_threshold=1000,
    )
    executor = psij.JobExecutor.get_instance(scheduler, config=config)
    executor._launchers["single"] = _Direct(config)  # the pinned version has no public way
    return executor


class BatchLaunch:
    """One attempt at a job, new or found again. Closing it leaves the ranks running."""

    def __init__(self, scheduler: str, settings: Settings, folder: JobFolder) -> None:
        self._scheduler, self._settings, self._folder = scheduler, settings, folder
        self._scripts = tempfile.TemporaryDirectory(prefix="sds-", dir="/tmp", ignore_cleanup_errors=True)
        self._executor, self._job = _executor(scheduler, settings, Path(self._scripts.name)), psij.Job()
        self.close = self._scripts.cleanup

    def submit(self, ranks: int, wall_seconds: float) -> str:
        """Returns the scheduler's id."""
        settings, folder = self._settings, self._folder
        write_script(folder, settings, ranks)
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
        return self._job.wait(timedelta(seconds=seconds)) is not None or self._folder.ended.exists()

    def kill(self, only_own: bool) -> None:
        with suppress(psij.SubmitException):
            self._job.cancel()
        kill_leftovers(self._folder, only_own)
