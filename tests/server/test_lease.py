"""Two mounts of slowfs.c are two hosts whose locks are local, as flock is on GPFS."""

import errno
import fcntl
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from sds.client.control.connection import stop_server
from sds.core.errors import SdsError
from sds.core.home.lease import (
    GONE,
    LAPSE_SECONDS,
    SERVING,
    TRUSTED_SECONDS,
    WATCHED_SECONDS,
    Holder,
    Standing,
    Watch,
    holder_of,
)
from sds.core.home.lease_clock import time_of_day_ns
from sds.server.daemon.lease import AlreadyServedError, Lease
from support.data import read_series
from support.lease_clock import LeaseClock
from support.site import SDS, Site, processes_using, python, wait_for
from support.slowfs import mounted, needs_fuse


@pytest.fixture
def clock(tmp_path, monkeypatch):
    clock = LeaseClock(tmp_path)
    monkeypatch.setenv(*next(iter(clock.variables.items())))
    return clock


@pytest.fixture
def hosts(tmp_path, clock):
    Site(tmp_path / "shared")
    with ExitStack() as stack:
        mounts = [stack.enter_context(mounted(tmp_path / "shared", tmp_path / name)).mount for name in "ab"]
        sites = [Site(mount, calibrated=False) for mount in mounts]
        for site in sites:
            site.environment |= clock.variables
        yield sites
        for process in (each for site in sites for each in processes_using(site.home)):
            os.kill(process, signal.SIGKILL)


@needs_fuse
def test_a_second_host_starts_no_second_server(hosts):
    first, second = hosts
    first.sds("server", "start")
    pid = first.listed("status")["pid"]
    assert f"runs on {os.uname().nodename}; run the command there" in second.refusal("status")
    assert "already running" in second.refusal("server", "run")
    assert first.listed("status")["pid"] == pid and not processes_using(second.home)
    os.kill(pid, signal.SIGKILL)
    assert not second.listed("status")["running"]


@needs_fuse
def test_commands_on_two_hosts_take_turns_at_one_catalog(hosts, maps):
    def hint_all(site, lengths):
        for length in lengths:
            site.sds("hint", maps, "--dataset", "data", "--shape", f"{length},1,1")

    with ThreadPoolExecutor() as threads:
        list(threads.map(hint_all, hosts, [(1, 4, 16), (2, 8, 32)]))
    for site in hosts:
        assert len(site.listed("patterns")) == 6


@needs_fuse
def test_a_server_that_stalls_loses_the_home_and_then_touches_nothing(hosts, maps, clock):
    first, second = hosts
    with subprocess.Popen([SDS, "server", "run"], env=first.environment, stderr=subprocess.PIPE) as server:
        assert b"serving" in server.stderr.readline()
        server.send_signal(signal.SIGSTOP)
        os.waitpid(server.pid, os.WUNTRACED)
        clock.advance(LAPSE_SECONDS)
        with subprocess.Popen([SDS, "status"], env=second.environment, stdout=subprocess.DEVNULL) as taker:
            clock.run_until(lambda: taker.poll() is not None)
        assert taker.returncode == 0
        second.sds("reorganize", maps, "--dataset", "data", "--order", "1,2,0")
        stored = {path: path.read_bytes() for path in second.home.catalog.iterdir()}
        server.send_signal(signal.SIGCONT)
        assert b"taken over" in server.communicate(timeout=60)[1]
    time.sleep(1.1)  # for the mounts' caches
    assert stored == {path: path.read_bytes() for path in second.home.catalog.iterdir()}
    assert len(first.listed("replicas")) == 1 and first.compare(read_series(maps)).redirected == 3


def held_elsewhere(home, age_seconds, state=SERVING):
    renewed_ns = time_of_day_ns() - age_seconds * 10**9
    holder = replace(Holder.this_process(home, False), state=state, kernel="other", renewed_ns=renewed_ns)
    home.lease.mkdir(exist_ok=True)
    before = holder_of(home)
    (home.lease / before.name).rename(home.lease / holder.name) if before else (
        home.lease / holder.name
    ).touch()


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_holder_with_a_wrong_clock_keeps_its_lease_while_it_renews_it(site, clock, skew):
    held_elsewhere(site.home, skew)
    watch = Watch(site.home)
    assert watch.poll() is Standing.OVERDUE
    for _ in range(4):
        held_elsewhere(site.home, skew)
        assert watch.poll() is Standing.HELD
        clock.advance(WATCHED_SECONDS)
    clock.advance(LAPSE_SECONDS)
    assert watch.poll() is Standing.LAPSED


@pytest.mark.parametrize("before", [None, GONE, SERVING])
def test_of_many_who_try_at_once_one_gets_the_lease(site, monkeypatch, clock, before):
    if before:
        held_elsewhere(site.home, 3600, before)
    stale = holder_of(site.home)

    def take():
        with suppress(AlreadyServedError):
            return Lease(site.home, False, 0)

    own = Holder.this_process
    monkeypatch.setattr(Holder, "this_process", lambda *given: replace(own(*given), host=os.urandom(4).hex()))
    with ThreadPoolExecutor(8) as threads:
        tries = [threads.submit(take) for _ in range(8)]
        while before == SERVING and (holder_of(site.home) or stale) == stale:
            clock.advance(WATCHED_SECONDS)
            wait(tries, timeout=1)
    (winner,) = filter(None, (each.result() for each in tries))
    assert holder_of(site.home).host == winner.holder.host
    winner.close()


def test_a_taker_that_stalls_leaves_the_catalog_of_the_next_alone(site, monkeypatch, clock):
    def stall(_):
        clock.advance(TRUSTED_SECONDS)
        held_elsewhere(site.home, 0)

    monkeypatch.setattr("sds.server.daemon.lease._forget_cached", stall)
    held_elsewhere(site.home, 3600)
    inodes = {path: path.stat().st_ino for path in site.home.catalog.iterdir()}
    with ThreadPoolExecutor() as threads:
        clock.run_until((taking := threads.submit(Lease, site.home, False, 0)).done)
    with pytest.raises(SdsError, match="taken over"):
        taking.result()
    assert inodes == {path: path.stat().st_ino for path in site.home.catalog.iterdir()}


def test_a_holder_has_not_ended_while_one_of_its_threads_may_still_write(site):
    code = """
        import ctypes, threading
        from sds.core.home.paths import Home
        from sds.core.home.lease import Holder
        print(Holder.this_process(Home.from_environment(), False).name, flush=True)
        threading.Thread(target=lambda: os._exit(len(sys.stdin.read()))).start()
        ctypes.CDLL(None).pthread_exit(None)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python(code), env=site.environment, **pipes) as process:
        holder = Holder.named(process.stdout.readline().strip())
        wait_for(lambda: ") Z " in Path(f"/proc/{process.pid}/stat").read_text())
        assert not holder.has_ended()
        process.stdin.close()
        wait_for(holder.has_ended)


def test_a_rename_that_nfs_has_repeated_still_counts(site, monkeypatch):
    held, rename = Lease(site.home, False, 0), Path.rename
    monkeypatch.setattr(Path, "rename", lambda old, new: [rename(old, new), rename(old, new)])
    held.renew(SERVING)
    assert not held.is_lost() and holder_of(site.home).state == SERVING
    held_elsewhere(monkeypatch.undo() or site.home, 0)
    assert held.is_lost()
    with pytest.raises(SdsError, match="taken over"):
        held.require()


def test_stopping_needs_no_lock_that_nfs_refuses(site, monkeypatch):
    def flock_of_nfs(file, how, flock=fcntl.flock):
        if how & fcntl.LOCK_EX and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, how)

    site.sds("server", "start")
    monkeypatch.setattr(fcntl, "flock", flock_of_nfs)
    assert stop_server(site.home) and holder_of(site.home).state == GONE


@needs_fuse
def test_a_result_is_awaited_while_this_host_remembers_that_there_was_none(tmp_path, maps):
    shared = Site(tmp_path / "shared")
    node = tmp_path / "node"
    node.write_text(f'#!/bin/sh\ncd {shared.home.jobs}/1 && exec mpirun "$@"\n')
    node.chmod(0o755)
    shared.configure(f'launcher = "{node}"')
    with mounted(shared.folder, tmp_path / "host", negative_seconds=6) as slow:
        site = Site(slow.mount, calibrated=False)
        site.sds("reorganize", maps, "--dataset", "data")
        assert [(job["state"], job["attempts"]) for job in site.listed("jobs")] == [("done", 1)]
