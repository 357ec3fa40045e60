import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.data import read_series
from support.site import SDS, Site, wait_for
from support.slurm import cluster

pytestmark = pytest.mark.xdist_group("slurm")
DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture(scope="module")
def slurm():
    with cluster() as environment:
        yield environment


@pytest.fixture
def site(tmp_path, slurm):
    folder = tmp_path / """it's "odd" $(touch ran) `touch ran`\n#SBATCH x"""
    folder.mkdir()
    site = Site(folder)
    site.environment |= slurm | {"PATH": f"{SDS.parent}:{os.environ['PATH']}"}
    site.configure('scheduler = "slurm"\npoll_seconds = 1\nqueue = "main"')
    yield site
    site.sds("server", "stop")


def test_a_slurm_job_builds_a_replica_that_a_later_job_reads(site, maps):
    assert "two ranks ran through srun --kill-on-bad-exit=1 --mpi=pmi2" in site.sds("doctor").stdout
    site.sds("reorganize", maps, "--dataset", "data", "--order", "1,2,0", "--ranks", "2")
    (job,) = site.listed("jobs")
    shown = site.plain(["scontrol", "show", "job", job["native_id"]]).stdout
    assert "NumTasks=2" in shown and "Partition=main" in shown and "TimeLimit=00:11:00" in shown
    assert site.run(["srun", "-n", "2", *read_series(maps)]).redirected == 6
    site.plain(
        ["sbatch", "--wait", "--output=out", DEPLOY / "analysis.sbatch", *read_series(maps)], SDS_LOG="log"
    )
    assert (site.folder / "log").read_text().count("from=replica") == 6
    assert not list(site.folder.parent.rglob("ran"))


def queued(site, maps, *options):
    """Returns the command that waits for the job, and the job."""
    known = len(site.listed("jobs"))
    command = subprocess.Popen(
        [SDS, "reorganize", maps, "--dataset", "data", *options],
        env=site.environment,
        stderr=subprocess.PIPE,
        text=True,
    )
    return command, wait_for(lambda: site.listed("jobs")[known:])[0]["id"]


def native_id(site, number):
    return wait_for(lambda: site.listed("jobs")[number - 1]["native_id"])


def test_jobs_outlive_the_server_wait_their_turn_and_can_be_cancelled(site, maps):
    site.configure('scheduler = "slurm"\npoll_seconds = 1\nqueue = "held"\nmax_jobs = 2')
    site.sds("server", "start")
    commands, numbers = zip(
        *(queued(site, maps, "--tile", f"40,{side},{side}") for side in (2, 3, 4)), strict=True
    )
    first, second = native_id(site, 1), native_id(site, 2)
    assert (numbers, site.listed("jobs")[2]["native_id"]) == ((1, 2, 3), "")
    site.sds("jobs", "--cancel", "3")
    assert "cancelled" in commands[2].communicate()[1]

    os.kill(site.listed("status")["pid"], signal.SIGKILL)
    assert all("server stopped" in command.communicate()[1] for command in commands[:2])
    site.plain(["scontrol", "update", f"job={first}", "partition=main"])
    wait_for((site.home.jobs / "1" / "ended").exists)
    assert [job["state"] for job in site.listed("jobs")] == ["done", "queued", "cancelled"]
    assert site.run(read_series(maps)).redirected == 3

    site.plain(["scontrol", "update", f"job={second}", "partition=main"])
    assert "done" in site.sds("jobs", "--follow", "2").stdout
    assert len(site.listed("replicas")) == 2


def test_a_job_that_the_scheduler_ends_is_tried_once_more(site, maps):
    site.configure('scheduler = "slurm"\npoll_seconds = 1\nqueue = "held"')
    command, number = queued(site, maps)
    first = native_id(site, number)
    site.plain(["scancel", first])
    second = wait_for(lambda: (found := native_id(site, number)) != first and found)
    assert "TimeLimit=00:21:00" in site.plain(["scontrol", "show", "job", second]).stdout
    site.plain(["scancel", second])
    assert "the MPI job failed (slurm says CANCELLED) before it began" in command.communicate()[1]
    assert [(job["state"], job["attempts"]) for job in site.listed("jobs")] == [("failed", 2)]


def test_a_wrong_queue_and_a_wrong_launcher_are_named(site, maps):
    site.configure('scheduler = "slurm"\nqueue = "nowhere"')
    assert "partition" in site.refusal("reorganize", maps, "--dataset", "data")
    assert "no queue nowhere" in site.sds("doctor", status=1).stdout
    site.configure('scheduler = "slurm"\nlauncher = "srun --mpi=none"')
    refusal = site.refusal("reorganize", maps, "--dataset", "data", "--ranks", "2")
    assert "each sees 1" in refusal and "remove `launcher`" in refusal
    assert "each sees 1" in site.sds("doctor", status=1).stdout
    assert "each sees 1" in site.sds("jobs", "--log", "2").stdout


@pytest.mark.parametrize("retries", [0, 1])
def test_a_roll_call_that_fails_for_a_while_costs_one_attempt(site, maps, retries):
    """As when a node cannot be reached while the first job tries its launchers."""
    (tools := site.folder.parent / "tools").mkdir()
    (tools / "timeout").write_text(
        "#!/bin/sh\n[ -e first ] || echo $SLURM_JOB_ID >first\n"
        f'[ $(cat first) != $SLURM_JOB_ID ] && exec {shutil.which("timeout")} "$@"\n'
    )
    (tools / "timeout").chmod(0o755)
    site.environment["PATH"] = f"{tools}:{site.environment['PATH']}"
    site.configure(f'scheduler = "slurm"\npoll_seconds = 1\nretries = {retries}')
    said = site.sds("reorganize", maps, "--dataset", "data", "--ranks", "2", status=None).stderr
    (job,) = site.listed("jobs")
    assert (job["state"], job["attempts"]) == (("done", 2) if retries else ("failed", 1))
    assert retries or "neither srun nor mpirun" in said


def test_two_doctors_do_not_disturb_each_other(site):
    with ThreadPoolExecutor() as threads:
        for done in threads.map(site.sds, ["doctor"] * 2):
            assert "two ranks ran through" in done.stdout


def test_a_job_is_placed_as_asked_and_cancelled_with_its_home(site, maps):
    site.configure('scheduler = "slurm"\n[scheduler_options]\nnodes = 2\ntime = 30\nqueue = "held"')
    command, number = queued(site, maps, "--ranks", "1")
    show = ["scontrol", "show", "job", native_id(site, number)]
    shown = site.plain(show).stdout
    assert "NumNodes=1" in shown and "TimeLimit=00:30:00" in shown and "JobState=PENDING" in shown
    shutil.rmtree(site.home.root)
    assert "was deleted" in command.communicate(timeout=60)[1]
    assert "JobState=CANCELLED" in site.plain(show).stdout


def test_a_job_is_submitted_from_within_an_allocation(site, maps):
    site.configure('scheduler = "slurm"\npoll_seconds = 1\n[scheduler_options]\nmem-per-cpu = "512M"')
    build = [SDS, "reorganize", maps, "--dataset", "data", "--order", "1,2,0", "--ranks", "2"]
    site.plain(["srun", "--mpi=pmi2", "--mem=500M", "--ntasks=1", *build])
    assert site.run(read_series(maps)).redirected == 3


def test_the_users_other_jobs_do_not_hide_the_end_of_ours(site, maps):
    site.configure('scheduler = "slurm"\npoll_seconds = 1\nqueue = "held"\nretries = 0')
    site.plain(
        ["scontrol", "create", "reservation=all", "nodes=ALL", "users=nobody", "start=now", "duration=9"]
    )
    try:
        other = site.plain(["sbatch", "--parsable", "--output=/dev/null", "--wrap=true"]).stdout.strip()
        wait_for(lambda: "ReqNodeNotAvail" in site.plain(["squeue", "-j", other]).stdout)
        site.environment["SQUEUE_PARTITION"] = "main"
        command, number = queued(site, maps)
        site.plain(["scancel", native_id(site, number)])
        assert "the MPI job failed" in command.communicate(timeout=60)[1]
    finally:
        site.plain(["scontrol", "delete", "reservation=all"])


def test_a_requeued_job_starts_afresh(site, maps):
    (site.folder.parent / "once").write_text(
        '#!/bin/sh\nmpirun "$@"\n[ -e requeued ] && exit\nrm result; : >requeued\n'
        "scontrol requeue $SLURM_JOB_ID; sleep 60\n"
    )
    site.configure(f'scheduler = "slurm"\npoll_seconds = 1\nlauncher = "sh {site.folder.parent}/once"')
    command, number = queued(site, maps, "--order", "1,2,0", "--ranks", "2")
    job = native_id(site, number)
    wait_for((site.home.jobs / "1" / "requeued").exists)
    wait_for(lambda: "PENDING" in site.plain(["squeue", "-o%T", "-j", job]).stdout)
    assert list(site.home.jobs.glob("1/work/*/tiles.0"))
    time.sleep(1.1)  # slurmd refuses a credential from the second in which it revoked the job's last
    site.plain(["scontrol", "update", f"job={job}", "starttime=now"])
    assert command.wait(timeout=120) == 0
    assert [(job["state"], job["attempts"]) for job in site.listed("jobs")] == [("done", 1)]
    assert site.run(read_series(maps)).redirected == 3
