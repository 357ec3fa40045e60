import errno
import shutil
import signal
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from sds.core.home.paths import JobFolder
from sds.server.daemon.lifetime import Lifetime
from sds.server.organizer.outcome import log_of
from support.site import SDS, processes_using, wait_for


def test_a_command_leaves_no_process_behind(site, maps):
    site.sds("reorganize", maps, "--dataset", "data")
    assert processes_using(site.home) == []
    assert not site.listed("status")["running"]


def test_start_and_stop(site):
    assert "Started" in site.sds("server", "start").stdout
    try:
        assert "already" in site.sds("server", "start").stdout
        assert "already running" in site.refusal("server", "run")
        assert site.listed("status")["pid"] in processes_using(site.home)
    finally:
        assert "Stopped" in site.sds("server", "stop").stdout
    wait_for(lambda: not processes_using(site.home))
    assert "No server" in site.sds("server", "stop").stdout


def test_a_foreground_server_stops_cleanly_on_sigterm(site):
    with subprocess.Popen(
        [SDS, "server", "run"], env=site.environment, stderr=subprocess.PIPE, text=True
    ) as server:
        assert "serving" in server.stderr.readline()
        server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


def test_commands_at_once_that_ask_for_one_layout_get_one_replica(site, maps):
    command = [SDS, "reorganize", maps, "--dataset", "data", "--order", "2,0,1"]
    commands = [subprocess.Popen(command, env=site.environment, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [each.wait() for each in commands] == [0, 0, 0]
    assert len(site.listed("replicas")) == 1


@pytest.mark.parametrize("made_again", [False, True])
def test_a_server_whose_home_is_deleted_exits(site, made_again):
    site.configure("evaluate_every_seconds = 0.01")
    with subprocess.Popen(
        [SDS, "server", "run"], env=site.environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert "serving" in server.stderr.readline()
            shutil.rmtree(site.home.root)
            if made_again:
                site.home.create()
            assert "was deleted" in server.communicate(timeout=60)[1]
        finally:
            server.kill()
    assert not [path for path in site.home.root.rglob("*") if path.is_file()]
    assert site.home.root.exists() == made_again


@pytest.mark.parametrize("made_again", [False, True])
def test_the_jobs_of_a_deleted_home_end_and_spare_those_of_the_next(site, maps, made_again):
    site.configure("launcher = \"sh -c 'echo started; exec sleep 100'\"")
    folder = JobFolder(site.home.jobs / "1")
    with (
        subprocess.Popen(
            ["cat"], stdin=subprocess.PIPE, env={"SDS_JOB_FOLDER": bytes(folder.root).hex()}
        ) as next_job,
        subprocess.Popen(
            [SDS, "reorganize", maps, "--dataset", "data"],
            env=site.environment,
            stderr=subprocess.PIPE,
            text=True,
        ) as command,
    ):
        wait_for(lambda: "started" in log_of(folder))
        shutil.rmtree(site.home.root)
        if made_again:
            site.home.create()
            folder.work.mkdir(parents=True)
        message = command.communicate(timeout=60)[1]
        assert command.returncode == 1 and "Traceback" not in message and "was deleted" in message
        wait_for(lambda: not processes_using(site.home))
        assert next_job.poll() is None
    assert not [path for path in site.home.root.rglob("*") if path.is_file()]
    assert folder.work.exists() == made_again


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.EACCES])
def test_a_home_that_cannot_be_reached_is_not_deleted(site, number):
    Lifetime(site.home, transient=False)
    unreachable = mock.Mock(side_effect=OSError(number, "unreachable"))
    with mock.patch.multiple(Path, stat=unreachable, rename=unreachable):
        assert not site.home.is_lost()
    assert not site.home.is_lost()
    shutil.rmtree(site.home.root)
    assert site.home.is_lost()
