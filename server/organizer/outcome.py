"""What a job that has ended left behind: its result, or the reason for having none."""

import re
import time
from collections.abc import Callable
from contextlib import suppress

from google.protobuf.message import DecodeError

from sds.core.errors import FAILURE_MARK, SdsError
from sds.core.home.paths import JobFolder
from sds.proto.job_pb2 import JobResult
from sds.server.organizer.schedulers import SLURM_CANCELLED, Stage

_GRACE_SECONDS = 70  # NFS remembers for up to a minute that a name was not found
NEXT_TRY = "The job starts again."  # in its log, like the next
NO_LAUNCHER = "No launcher passed the roll call."


def result_of(folder: JobFolder) -> JobResult | None:
    with suppress(OSError, DecodeError):
        return JobResult.FromString(folder.result.read_bytes())
    return None


def _is_listed(folder: JobFolder) -> bool:
    """Opening the folder makes NFS check what it remembers of it."""
    with suppress(OSError):
        return folder.result in folder.root.iterdir()
    return False


def await_result(folder: JobFolder, ending: Stage, is_wanted: Callable[[], bool]) -> JobResult | None:
    deadline = time.monotonic() + _GRACE_SECONDS
    while (result := result_of(folder)) is None and time.monotonic() < deadline and is_wanted():
        if not _is_listed(folder) and (ending is Stage.FAILED or _reason_of_ranks(log_of(folder))):
            break
        time.sleep(0.25)
    return result


def log_of(folder: JobFolder) -> str:
    return folder.log.read_text(errors="replace")[-(1 << 20) :] if folder.log.exists() else ""


def _reason_of_ranks(log: str) -> str:
    lines = (line.strip() for line in log.splitlines())
    return next((line.removeprefix(FAILURE_MARK) for line in lines if line.startswith(FAILURE_MARK)), "")


def launcher_error(log: str) -> str:
    """Open MPI frames each message in rows of dashes, and says the cause in its first paragraph."""
    for message in re.findall(r"^-{20,}\n(.+?)\n-{20,}$", log, re.M | re.S):
        if not message.startswith(("WARNING", "Primary job")):  # which says only that the others ended too
            return " ".join(message.strip().split("\n\n")[0].split())[:300].rstrip(".:")
    lines = [line.strip() for line in log.splitlines() if line.strip(" =-")]
    return lines[-1][:300] if lines else "its ranks were killed"


def failure(folder: JobFolder, scheduler: str, ending: str) -> tuple[SdsError, bool]:
    """Why a job left no result, and whether another try may help.

    None does if the ranks gave up, unless the roll call had failed: a node may have been cut off just then.
    """
    failed = f"the MPI job failed ({scheduler} says {ending})" if ending else "the MPI job failed"
    if not folder.log.exists():
        is_cancelled = ending == SLURM_CANCELLED
        remedy = "run the command again" if is_cancelled else f"check that the nodes see {folder.root}"
        return SdsError(f"{failed} before it began; {remedy}"), True
    said = _reason_of_ranks(log := log_of(folder).rpartition(NEXT_TRY)[2])
    error = SdsError(f"{said or f'{failed}: {launcher_error(log)}'} (log: {folder.log})")
    return error, not said or NO_LAUNCHER in log
