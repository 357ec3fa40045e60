"""Whatever fails or is killed, no half-built replica is served and the next command works.

CI takes a sample. SDS_THOROUGH=1 fails every write, sync and rename in turn, and kills 100 times.
"""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support.compilers import compile_c
from support.data import read_series, write_maps
from support.originals import settle
from support.site import SDS, Site, processes_using, wait_for

THOROUGH = bool(os.environ.get("SDS_THOROUGH"))
PARTS = 16 if THOROUGH else 1  # which `pytest -n auto` can run side by side


def build(path):
    return ["reorganize", path, "--dataset", "data", "--order", "1,2,0", "--ranks", "2"]


def assert_recovers(site, path, expected):
    assert site.plain(read_series(path), **site.preloaded(), SDS_ROUTE="always").stdout == expected
    site.sds(*build(path))
    done = site.run(read_series(path))
    assert (done.stdout, done.redirected) == (expected, 3)
    assert len(list(site.home.replicas.iterdir())) == len(list(site.home.routes.iterdir())) == 1
    assert not list(site.home.jobs.glob("*/work"))
    wait_for(lambda: not processes_using(site.home), 10)


@pytest.mark.parametrize("part", range(PARTS))
def test_a_write_sync_or_rename_that_fails(tmp_path, maps, part):
    library = compile_c("failing", tmp_path, "none", ["-shared", "-fPIC"])

    def attempt(number):
        site = Site(tmp_path / str(number))
        faults = {
            "FAIL_BELOW": str(site.home.root),
            "FAIL_AT": str(number),
            "FAIL_COUNTER": str(site.folder / "count"),
        }
        done = site.sds(*build(maps), status=None, LD_PRELOAD=str(library), **faults)
        assert "Traceback" not in done.stderr and "failed with" not in done.stderr, number
        assert THOROUGH or (site.folder / "count").stat().st_size >= number, "nothing failed"
        return site, done.returncode

    site, status = attempt(0)
    calls, expected = (site.folder / "count").stat().st_size, site.plain(read_series(maps)).stdout
    assert status == 0 and calls > 20
    failures = 0
    for number in range(1 + part, calls + 1, PARTS) if THOROUGH else range(calls // 8, calls, calls // 4):
        site, status = attempt(number)
        failures += status != 0
        assert_recovers(site, maps, expected)
    assert failures


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    path = write_maps(tmp_path_factory.mktemp("larger") / "maps.h5", shape=(150, 200, 200))
    settle()
    return path


def role_of(process):
    with suppress(OSError), open(f"/proc/{process}/cmdline", "rb") as file:  # noqa: PTH123
        words = file.read().split(b"\0")
        return (
            "rank"
            if words[3:4] == [b"sds.reorganizers"]
            else "server"
            if b"sds.server" in words
            else "command"
            if b"reorganize" in words
            else None
        )


def state_of(process):
    """Z once it has ended, and T while it is stopped."""
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


def kill_in_mid_build(site, path, role, delay):
    """False if that came too late. The victim is stopped first, which proves that it still ran."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([SDS, *build(path)], env=site.environment, **quiet) as command:

        def victims():
            return [each for each in processes_using(site.home) if role_of(each) == role]

        wait_for(lambda: victims() or command.poll() is not None)
        time.sleep(delay)
        for victim in victims()[-1:]:
            with suppress(ProcessLookupError):
                os.kill(victim, signal.SIGSTOP)
                wait_for(lambda victim=victim: state_of(victim) in "TZ")
                was_building = state_of(victim) == "T" and not list(site.home.routes.iterdir())
                os.kill(victim, signal.SIGKILL)
                return was_building
    return False


@pytest.mark.parametrize("seed", range(100 if THOROUGH else 3))
def test_sigkill(tmp_path, larger, seed):
    role = ["rank", "server", "command"][seed % 3]
    delay = random.Random(seed).uniform(0, 0.6 if role == "rank" else 2)
    for attempt in range(8):
        if kill_in_mid_build(site := Site(tmp_path / str(attempt)), larger, role, delay / 2**attempt):
            break
    else:
        pytest.fail(f"no {role} was killed")
    assert_recovers(site, larger, site.plain(read_series(larger)).stdout)


@pytest.mark.parametrize(
    "loss",
    [shutil.rmtree, lambda folder: [file.write_bytes(b"garbage" * 999) for file in folder.iterdir()]],
    ids=["deleted", "garbage"],
)
def test_a_lost_catalog_is_made_again_from_the_manifests(served, maps, loss):
    (before,) = served.listed("replicas")
    loss(served.home.catalog)
    assert served.listed("replicas") == [before | {"created": pytest.approx(time.time(), abs=60)}]
    assert served.compare(read_series(maps), route="auto").redirected == 3
