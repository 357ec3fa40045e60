"""Debian's Open MPI, and stand-ins for PBS and LSF that behave as their manuals say."""

import os
from pathlib import Path

import pytest

from sds.server.organizer.schedulers import SCHEDULERS, Stage
from support.data import read_series

AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture
def open_mpi(site):
    (library,) = Path("/usr/lib").glob("*/libmpi.so.40")
    site.environment |= AS_ROOT | {"MPI4PY_LIBMPI": str(library), "MPI4PY_MPIABI": "openmpi"}
    site.configure('launcher = "mpirun.openmpi --mca btl self,vader --mca oob_tcp_if_include lo"')
    return site


def test_open_mpi_runs_more_ranks_than_it_counts_cores(open_mpi, maps):
    assert "Open MPI" in open_mpi.sds("doctor").stdout
    ranks = str(min(os.cpu_count() + 1, 8))
    open_mpi.sds("reorganize", maps, "--dataset", "data", "--order", "1,2,0", "--ranks", ranks)
    assert open_mpi.compare(read_series(maps)).redirected == 3


def test_open_mpis_own_words_are_shown(open_mpi, maps):
    open_mpi.configure(
        'launcher = "mpirun.openmpi --mca oob_tcp_if_include lo --host localhost:1"\nretries = 0'
    )
    open_mpi.environment["OMPI_MCA_rmaps_base_oversubscribe"] = "0"
    refusal = open_mpi.refusal("reorganize", maps, "--dataset", "data", "--ranks", "2")
    for message in (refusal, open_mpi.sds("doctor", status=1).stdout):
        assert "There are not enough slots" in message and "---" not in message


def test_the_cause_is_neither_a_warning_nor_that_of_an_earlier_try(site, maps):
    dashes, launcher = "-" * 70, site.folder / "launcher"
    launcher.write_text(
        f"#!/bin/sh\nprintf '%s\\n' {dashes} 'WARNING: no device' {dashes} {dashes}\n"
        f"[ -e tried ] && echo 'rank 1 exited on signal 9' || echo 'a node is lost'\n"
        f"echo {dashes}; touch tried; exit 1\n"
    )
    launcher.chmod(0o755)
    site.configure(f'launcher = "{launcher}"')
    assert "failed: rank 1 exited on signal 9" in site.refusal("reorganize", maps, "--dataset", "data")


STAND_INS = {
    "lsf": ("bsub", "Job <7> is submitted to queue <short>.", "bjobs", "RUN"),
    "pbs": ("qsub", "7.head", "qstat", "    job_state = R"),
}


@pytest.mark.parametrize(
    ("scheduler", "directives"),
    [
        ("lsf", ['#BSUB -n "2"', '#BSUB -R "span[ptile=1]"', '#BSUB -q "short"', '#BSUB -W "11"']),
        ("pbs", ["#PBS -l select=2:ncpus=1:mpiprocs=1", "#PBS -q short", "#PBS -l walltime=0:11:00"]),
    ],
)
def test_the_script_goes_to_the_scheduler_itself_and_keeps_its_umask(site, maps, scheduler, directives):
    submit, answer, status, running = STAND_INS[scheduler]
    spooled = site.folder / "spooled"
    run = f"(umask 0; cd /; sh {spooled}) >/dev/null 2>&1 &"
    for name, text in (
        (submit, f"[ $# = 0 ] && cat >{spooled}; {run} echo '{answer}'"),
        (status, f"echo '{running}'"),
    ):
        (site.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (site.folder / name).chmod(0o755)
    site.environment["PATH"] += f":{site.folder}"
    site.configure(f'scheduler = "{scheduler}"\nqueue = "short"\nranks_per_node = 1')
    site.sds("reorganize", maps, "--dataset", "data", "--ranks", "2")
    assert set(directives) <= set(spooled.read_text().splitlines())
    assert [job["native_id"][0] for job in site.listed("jobs")] == ["7"]
    assert {path.stat().st_mode & 0o077 for path in site.home.replicas.glob("*/*")} == {0}


@pytest.mark.parametrize(
    ("scheduler", "output", "stage"),
    [
        ("slurm", "OUT_OF_MEMORY\n", Stage.FAILED),
        ("slurm", "REQUEUE_HOLD\n", Stage.WAITING),
        ("slurm", "slurm_load_jobs error: Invalid job id specified\n", Stage.OVER),
        ("slurm", "slurm_load_jobs error: Unable to contact slurm controller (connect failure)\n", None),
        (
            "pbs",
            "qstat: 7.head Job has finished, use -x or -H to obtain historical job information\n",
            Stage.OVER,
        ),
        ("pbs", "Job Id: 7.head\n    job_state = H\n", Stage.WAITING),
        ("pbs", "Connection refused\n", None),
        ("lsf", "EXIT\n", Stage.FAILED),
        ("lsf", "Job <7> is not found\n", Stage.OVER),
        ("lsf", "LSF is down. Please wait ...\n", None),
    ],
)
def test_what_a_scheduler_says_of_a_job(scheduler, output, stage):
    assert SCHEDULERS[scheduler].stage_in(output) is stage
