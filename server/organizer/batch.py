"""Submits a job to a batch scheduler, and follows it there."""

import logging
import os
import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from sds.core.errors import SdsError
from sds.core.home.paths import JobFolder
from sds.server.organizer.launcher import kill_leftovers, outside_a_rank, write_script
from sds.server.organizer.schedulers import SCHEDULERS, Request, Stage
from sds.server.settings import Settings

_COMMAND_SECONDS = 120
_SILENT_SECONDS = 6 * 3600  # a scheduler that gives no answer for so long has lost the job
_NEEDED_BY_SLURM_COMMANDS = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"}

_log = logging.getLogger(__name__)


def _environment() -> dict[str, str]:
    """An allocation's variables would describe the new job too, and the user's filters would hide it."""
    dropped = ("SQUEUE_", "SCANCEL_", "SINFO_", *(("SLURM_", "SRUN_") * ("SLURM_JOB_ID" in os.environ)))
    return {
        name: value
        for name, value in outside_a_rank().items()
        if name in _NEEDED_BY_SLURM_COMMANDS or not name.startswith(dropped)
    }


def ask(command: Sequence[str], script: str = "") -> tuple[bool, str]:
    """Whether a scheduler's command succeeded, and all that it printed."""
    try:
        done = subprocess.run(
            command,
            input=script,
            env=_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, f"{command[0]} does not run: {error}"
    return done.returncode == 0, done.stdout or f"{command[0]} failed" * bool(done.returncode)


def request_for(settings: Settings, ranks: int, wall_seconds: float) -> Request:
    """Both counts are written with their product, which a directive that changed one would contradict."""
    options = dict(settings.scheduler_options)

    def take_count(name: str) -> int:
        return int(options.pop(name)) if options.get(name, "").isdecimal() else 0

    per_node = take_count("ntasks-per-node") or settings.ranks_per_node or ranks
    nodes, minutes = min(take_count("nodes"), ranks) or -(-ranks // per_node), int(wall_seconds // 60 + 1)
    return Request(nodes, -(-ranks // nodes), minutes, settings.queue, settings.account, options)


class BatchLaunch:
    """One attempt at a job: a new one, or the one with this id."""

    def __init__(self, scheduler: str, settings: Settings, folder: JobFolder, native_id: str = "") -> None:
        self._name, self._scheduler = scheduler, SCHEDULERS[scheduler]
        self._settings, self._folder, self._id = settings, folder, native_id
        self._stage, self._has_failed = Stage.WAITING, False
        self._answered = self._asked = time.monotonic()
        self._pause = 1.0
        self.ending = ""  # the scheduler's own word for a failure

    def submit(self, ranks: int, wall_seconds: float) -> str:
        """Returns the scheduler's id."""
        write_script(self._folder, self._settings, ranks)
        path = "".join(f"\\{byte:03o}" for byte in bytes(self._folder.root))  # so none reads as a directive
        lines = [
            "#!/bin/sh",
            *self._scheduler.directives(request_for(self._settings, ranks, wall_seconds)),
            f"""cd "$(printf '{path}')" && exec /bin/sh {self._folder.script.name}\n""",
        ]
        accepted, output = ask(self._scheduler.submit, "\n".join(lines))
        if not accepted or not (found := re.findall(self._scheduler.id_pattern, output, re.M)):
            raise SdsError(f"{self._name} refused the job: {' '.join(output.split())}; check config.toml")
        self._id = str(found[-1])
        return self._id

    def _ask_about_job(self, command: Sequence[str]) -> str:
        number, _, cluster = self._id.partition(";")  # as sbatch gives it where there are several
        return ask([*command, number, *[f"--clusters={cluster}"] * bool(cluster)])[1]

    def _poll(self) -> None:
        output = self._ask_about_job(self._scheduler.status)
        self._asked, self._pause = time.monotonic(), min(2 * self._pause, self._settings.poll_seconds)
        if stage := self._scheduler.stage_in(output):
            self._stage, self._answered = stage, self._asked
            self._has_failed &= stage is not Stage.WAITING
            self.ending = output.split()[-1] if stage is Stage.FAILED else ""
            return
        _log.warning("%s does not tell of job %s", self._name, self._id, extra={"error": output.strip()})
        if self._asked - self._answered > _SILENT_SECONDS:
            self._stage = Stage.OVER

    def wait(self, seconds: float) -> Stage:
        time.sleep(seconds)
        with suppress(OSError, ValueError):
            if not int(self._folder.ended.read_text()):
                return Stage.OVER
            self._folder.ended.unlink()  # only the scheduler knows whether it will run the job again
            self._has_failed, self._pause = True, 0.5
        if time.monotonic() >= self._asked + self._pause:
            self._poll()
        return Stage.FAILED if self._has_failed and self._stage is Stage.OVER else self._stage

    def kill(self, only_own: bool) -> None:
        self._ask_about_job(self._scheduler.cancel)
        kill_leftovers(self._folder, only_own)
