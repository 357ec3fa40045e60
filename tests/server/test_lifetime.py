import signal
import subprocess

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
