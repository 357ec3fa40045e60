import json
from contextlib import suppress

import h5py
import numpy as np
import pytest

from sds.core.home.lease import holder_of
from support.archives import write_days
from support.cluster import NAMES, HostSite, needs_cluster, running_cluster
from support.data import read_series, write_maps
from support.lease_clock import LeaseClock
from support.site import python, wait_for

pytestmark = [pytest.mark.release, needs_cluster, pytest.mark.xdist_group("cluster")]

SERIES = ["reorganize", "maps.h5", "--dataset", "data", "--order", "1,2,0"]
SLURM = 'scheduler = "slurm"\npoll_seconds = 1\n'
HELD_LAUNCHER = 'until [ -e ../../../go ]; do sleep 0.1; done; exec srun --mpi=pmi2 "$@"'
WHY_NOT = "squeue --states=all; sinfo -R; tail home/jobs/*/log home/jobs/*/roll-calls"


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


@pytest.fixture
def sites(cluster, tmp_path):
    cluster.boot()
    sites = [HostSite(cluster, name, tmp_path.name, calibrated=name == NAMES[0]) for name in NAMES]
    write_maps(sites[0].folder / "maps.h5")
    yield sites
    for site in sites:
        if site.host in cluster.hosts.values():
            site.sds("server", "stop", status=None)


def nodes_of(site, job):
    listed = site.plain(["squeue", "-h", "--states=all", "-o", "%N", "-j", job["native_id"]]).stdout
    return site.plain(["scontrol", "show", "hostnames", listed.strip()]).stdout.split()


def test_a_build_on_two_nodes_is_read_from_a_third(sites):
    alpha, _, gamma = sites
    alpha.configure(f'{SLURM}ranks_per_node = 1\n[scheduler_options]\nexclude = "gamma"')
    assert "two ranks ran through srun" in alpha.sds("doctor").stdout
    alpha.sds(*SERIES, "--ranks", "2")
    (job,) = gamma.listed("jobs")
    assert nodes_of(gamma, job) == ["alpha", "beta"] and job["messages"] > 0
    assert gamma.compare(read_series("maps.h5")).redirected == 3
    assert [usage["dataset"] for usage in alpha.listed("patterns")] == ["/data"]


def test_lps_keeps_each_variable_on_one_node(sites):
    alpha, _, gamma = sites
    alpha.configure(f'{SLURM}ranks_per_node = 2\npartitioning = "lps"')
    write_days(alpha.folder / "days", 8, names=("t", "u"))
    both = ["--dataset", "t", "--dataset", "u", "--tile", ":,2,2"]
    alpha.sds("reorganize", "days", *both, "--ranks", "4")
    (job,) = alpha.listed("jobs")
    assert len(nodes_of(alpha, job)) == 2 and job["files_opened"] == 8
    folders = [alpha.home.replicas / replica["id"] for replica in alpha.listed("replicas")]
    assert [len(list(folder.glob("tiles.*"))) for folder in folders] == [2, 2]
    code = "print([h5py.File(f'days/day_{n:03}.nc')[name][:, 3, 5] for n in range(8) for name in 'tu'])"
    assert gamma.compare(python(code)).redirected == 16


def test_a_source_changed_on_one_host_is_read_anew_on_another(sites):
    alpha, beta, gamma = sites
    alpha.sds(*SERIES)
    before = gamma.compare(read_series("maps.h5"))
    beta.plain(python("h5py.File('maps.h5', 'r+')['data'][5, 1, 2] = -7"))
    after = gamma.run(read_series("maps.h5"))
    assert before.redirected == 3 and "-7.0" in after.stdout and "-7.0" not in before.stdout
    assert after.stdout == gamma.plain(read_series("maps.h5")).stdout


def test_a_command_names_the_host_of_a_server_that_it_cannot_reach(sites):
    alpha, beta, _ = sites
    alpha.sds("server", "start")
    for command in (["status"], ["server", "start"], ["server", "stop"]):
        assert "runs on alpha; run the command there" in beta.refusal(*command)
    assert "already running" in beta.refusal("server", "run")
    assert alpha.listed("status")["running"]


def test_any_host_uses_a_server_that_listens(sites):
    alpha, beta, gamma = sites
    alpha.configure('listen = "auto"')
    alpha.sds("server", "start")
    (endpoint,) = alpha.home.run.glob("endpoint-*")
    assert endpoint.stat().st_mode & 0o077 == 0
    assert beta.listed("status")["pid"] == alpha.listed("status")["pid"]
    assert "already" in beta.sds("server", "start").stdout
    beta.sds(*SERIES)
    assert gamma.compare(read_series("maps.h5")).redirected == 3
    assert "Stopped" in gamma.sds("server", "stop").stdout
    assert not beta.listed("status")["running"] and not list(beta.home.run.glob("endpoint-*"))


def test_a_command_waits_for_a_live_server_that_it_cannot_reach_just_now(cluster, sites):
    alpha, _, gamma = sites
    alpha.configure('listen = "auto"')
    gamma.sds("server", "start")
    pid = gamma.listed("status")["pid"]
    with cluster.misaddressed("alpha", "gamma"):
        command = alpha.start("status", "--json")
        assert command.stderr.readline() == "Waiting for gamma, whose server does not answer\n"
    assert json.loads(command.communicate(timeout=60)[0])["pid"] == pid
    assert holder_of(alpha.home).host == "gamma"


def test_commands_on_three_hosts_take_turns(sites):
    commands = [site.start(*SERIES, "--tile", f"40,{side},{side}") for side, site in enumerate(sites, 2)]
    said = [each.communicate(timeout=120) for each in commands]
    assert [each.returncode for each in commands] == [0, 0, 0], said
    assert [job["state"] for job in sites[0].listed("jobs")] == ["done"] * 3
    assert len(sites[1].listed("replicas")) == 3 and not list(sites[2].home.catalog.glob("damaged-*"))


def slow_build(cluster, site, on):
    """Returns its command once the rank on that host has begun to write."""
    with h5py.File(site.folder / "maps.h5", "w") as file:
        file["data"] = np.random.default_rng(0).random((400, 60, 90))
    cluster.throttle(on)
    command = site.start(*SERIES, "--ranks", "2", "--codec", "none")
    job = site.home.jobs / "1"
    with suppress(AssertionError):  # a launcher that hangs is given up after 90 s
        wait_for(lambda: command.poll() is not None or len(list(job.glob("work/*/tiles*"))) == 2, 150)
    assert command.poll() is None, command.communicate()
    assert len(list(job.glob("work/*/tiles*"))) == 2, site.plain(["sh", "-c", WHY_NOT], status=None).stdout
    return command


def test_a_node_that_dies_in_mid_build_costs_one_attempt(cluster, sites):
    alpha, _, gamma = sites
    alpha.configure(f"{SLURM}ranks_per_node = 1")
    cluster.head.shell("scontrol update node=gamma state=drain reason=test")
    command = slow_build(cluster, alpha, on="beta")
    cluster.crash("beta")
    cluster.head.shell("scontrol update node=gamma state=resume")
    assert command.communicate(timeout=200) and command.returncode == 0
    (job,) = alpha.listed("jobs")
    assert (job["attempts"], nodes_of(alpha, job)) == (2, ["alpha", "gamma"])
    assert gamma.compare(read_series("maps.h5")).redirected == 3


@pytest.mark.parametrize("job_ends", ["before", "after"])
def test_another_host_takes_over_from_a_server_whose_host_has_died(cluster, sites, tmp_path, job_ends):
    alpha, beta, gamma = sites
    clock = LeaseClock(tmp_path)
    for site in sites:
        site.environment |= clock.variables
    (alpha.folder / "held").write_text(HELD_LAUNCHER)
    alpha.configure(
        f'{SLURM}ranks_per_node = 1\nlisten = "auto"\nlauncher = "sh {alpha.inside}/held"\n'
        '[scheduler_options]\nexclude = "gamma"'
    )
    gamma.sds("server", "start")
    command = alpha.start(*SERIES, "--ranks", "2")
    wait_for(lambda: command.poll() is not None or "running" in [job["state"] for job in beta.listed("jobs")])
    assert command.poll() is None, command.communicate()
    cluster.crash("gamma")
    if job_ends == "before":
        (alpha.folder / "go").touch()
        wait_for((alpha.home.jobs / "1" / "ended").exists)

    taker = alpha.start("jobs", "--follow", "1")
    clock.run_until(lambda: taker.poll() is not None or getattr(holder_of(alpha.home), "host", "") == "alpha")
    if job_ends == "after":
        assert [job["state"] for job in alpha.listed("jobs")] in (["queued"], ["running"])
        (alpha.folder / "go").touch()
    said = taker.communicate(timeout=120)
    assert taker.returncode == 0, said
    assert [(job["state"], job["attempts"]) for job in beta.listed("jobs")] == [("done", 1)]
    assert beta.compare(read_series("maps.h5")).redirected == 3
    assert "runs on gamma and does not answer" in command.communicate(timeout=120)[1]
