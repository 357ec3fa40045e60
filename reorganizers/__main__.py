import os
import resource
import shutil
import sys
import traceback
from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

from sds.core.errors import FAILURE_MARK, NO_MPI
from sds.core.home.paths import JOB_LAUNCHER, JobFolder
from sds.core.native import simd_target
from sds.core.planning.shapes import means_of
from sds.core.startup import defer_garbage_collection
from sds.proto.job_pb2 import JobResult, JobSpec
from sds.reorganizers.courtesy import Courtesy


def _tell_failure(reason: str, details: str = "") -> None:
    """In one write and on a line of its own, as all ranks share the log."""
    print(f"{details}\n{FAILURE_MARK}{reason}\n", end="", file=sys.stderr, flush=True)


def _give_up(reason: str, details: str = "") -> NoReturn:
    _tell_failure(reason, details)
    sys.exit(1)


try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:
    _give_up(NO_MPI.format("mpi4py cannot load its library"), str(error))

from sds.reorganizers.job import run_tasks  # noqa: E402
from sds.reorganizers.team import Team, TeamError  # noqa: E402

_MAX_THREADS = 4


def _threads() -> int:
    """The processors that this rank may run on, shared among the ranks that may run on the same."""
    place = MPI.Get_processor_name(), os.sched_getaffinity(0)
    return max(1, min(_MAX_THREADS, len(place[1]) // MPI.COMM_WORLD.allgather(place).count(place)))


def _launcher_advice() -> str:
    if JOB_LAUNCHER in os.environ:
        return "neither srun nor mpirun can start this MPI; load your site's own, or set `launcher`"
    if "SLURM_STEP_ID" in os.environ and "MPI_LOCALNRANKS" not in os.environ:
        return "srun has no PMI that this MPI speaks; remove `launcher` from config.toml, and SDS finds one"
    return "mpirun must come from the same MPI as the library that mpi4py loads"


def _empty(folder: Path, but_keep: Collection[Path] = ()) -> None:
    """A replica's folder is only emptied, because the server may have given it a striping."""
    for left in folder.iterdir():
        if left in but_keep:
            _empty(left)
        else:
            shutil.rmtree(left) if left.is_dir() else left.unlink()


def _run(folder: JobFolder, spec: JobSpec, team: Team) -> JobResult:
    library = " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split())
    result = JobResult(simd=simd_target(), mpi=library, launcher=os.environ.get(JOB_LAUNCHER, ""))
    with team.step():
        if team.rank == 0:  # the scheduler may have requeued the job
            _empty(folder.work, but_keep={folder.replica(task.id) for task in spec.tasks})
    if spec.calibrate:
        from sds.reorganizers.calibration import calibrate

        result.calibration.CopyFrom(calibrate(team, folder.work, spec.striping))
    result.errors.extend(run_tasks(team, spec, folder))
    world = team.comm
    result.peak_bytes = world.allreduce(team.peak_bytes(), MPI.MAX)
    result.chunks_read = world.allreduce(team.chunks_read)
    result.files_opened = world.allreduce(team.files_opened)
    result.messages = world.allreduce(team.messages)
    result.most_senders = world.allreduce(len(team.senders), MPI.MAX)
    return result


def main(folder: JobFolder) -> None:
    defer_garbage_collection()
    os.environ.pop("HDF5_VDS_PREFIX", None)  # each task has its own, and HDF5 keeps the first that it sees
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    spec = JobSpec.FromString(folder.spec.read_bytes())
    team = Team(
        MPI.COMM_WORLD,
        spec.memory_bytes,
        spec.memory_is_firm,
        folder.progress,
        _threads(),
        spec.storage_bytes_per_second,
        least_request_bytes=means_of(spec).least_request_bytes,
        append_only=spec.append_only,
        courtesy=Courtesy() if spec.idle else None,
    )
    if team.size != spec.ranks:
        _give_up(f"{spec.ranks} ranks were started but each sees {team.size}; {_launcher_advice()}")
    try:
        result = _run(folder, spec, team)
    except TeamError as error:  # all ranks have it
        _give_up(str(error))
    except Exception as error:  # the other ranks would wait for this one for ever
        _tell_failure(f"a rank failed with {error!r}", traceback.format_exc())
        MPI.COMM_WORLD.Abort(1)
    if team.rank == 0:
        whole = folder.result.with_suffix(".new")
        whole.write_bytes(result.SerializeToString())
        whole.replace(folder.result)


main(JobFolder(Path(sys.argv[1])))
