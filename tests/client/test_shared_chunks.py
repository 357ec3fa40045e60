"""The processes of a job decode each chunk once, and none of them can hold up or mislead the others."""

import os
import re
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from sds.core import native
from support.compilers import compile_c
from support.originals import settle
from support.site import Site, python, wait_for

MAPS, SIDE = 24, 256
HELPERS = f"""
import signal, time
expected = np.load("expected.npy", mmap_mode="r")
def check(selection, name="data"):
    with h5py.File("a.h5") as file:
        assert np.array_equal(file[name][selection], expected[selection])
def attach():
    # With one chunk of its own, the parent keeps the memory there until its last worker has come.
    check(np.s_[:7, :8], "large")
def band(number):
    return np.s_[:, number * {SIDE // 4} : (number + 1) * {SIDE // 4}]
def step_through(rows, name="data"):
    with h5py.File("a.h5") as file:
        data = file[name]
        for step in range(len(data)):
            assert np.array_equal(data[step, rows], expected[step, rows])
def start(work):
    if (process := os.fork()) == 0:
        work()
        os._exit(0)
    return process
def finish(*processes):
    assert [os.waitpid(process, 0)[1] for process in processes] == [0] * len(processes)
"""


def write_maps(folder, seed):
    values = np.random.default_rng(seed).integers(0, 1 << 16, (MAPS, SIDE, SIDE), "i4")
    np.save(folder / "expected.npy", values)
    return values


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("maps"), calibrated=False)
    values = write_maps(site.folder, 0)
    with h5py.File(site.folder / "a.h5", "w") as file:
        for name, chunks in ("data", (1, SIDE, SIDE)), ("small", (3, 20, 30)), ("large", (7, 200, SIDE)):
            file.create_dataset(name, data=values, chunks=chunks, compression="lzf", shuffle=True)
    settle()
    return site


def decoded_chunks(site, code, **environment):
    (log := site.folder / "reads.log").unlink(missing_ok=True)
    done = site.run(python(HELPERS + code), "auto", SDS_LOG=str(log), **environment)
    assert done.accelerated > 0 and done.stderr == ""
    return sum(map(int, re.findall(r"decoded_chunks=(\d+)", log.read_text())))


def segments_of(process):
    """The mode of each that it has made."""
    rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return [int(row[2], 8) for row in rows if int(row[4]) == process]


BANDS = """
attach()
finish(*[start(lambda: check(band(number))) for number in range(4)])
"""


def test_workers_decode_each_chunk_once(maps):
    assert MAPS <= decoded_chunks(maps, BANDS) - 1 <= 1.2 * MAPS
    assert decoded_chunks(maps, BANDS, SDS_SHARE="0") - 1 == 4 * MAPS


def test_workers_that_step_through_the_maps_decode_each_once(maps):
    code = "attach(); finish(*[start(lambda: step_through(band(number)[1])) for number in range(4)])"
    assert MAPS <= decoded_chunks(maps, code) - 1 <= 1.2 * MAPS


def test_a_forked_child_finds_the_chunks_of_its_parent(maps):
    assert (
        decoded_chunks(maps, "check(band(0)); finish(start(lambda: check(band(1)))); check(band(2))") == MAPS
    )


def test_a_forked_child_does_not_count_what_its_parent_has_decoded_ahead(maps):
    code = """
with h5py.File("a.h5") as file:
    small = file["small"]
    for number in range(3):
        small[band(number)]
    time.sleep(0.2)
finish(start(lambda: check(np.s_[0, :8])))
"""
    decoded_chunks(maps, code)
    lines = re.findall(r'dataset="/data".*decoded_chunks=(\d+)', (maps.folder / "reads.log").read_text())
    assert lines == ["1"]


def test_an_idle_parent_leaves_room_for_its_workers(maps):
    code = """
for number in range(3):
    check(band(number), "small")
def work():
    for turn in range(32):
        check((turn % 8, band(turn // 8)[1]))
finish(start(work), start(work))
"""
    decoded_chunks(maps, code, SDS_TILE_CACHE=str(6 << 20))
    lines = re.findall(r'dataset="/data".*decoded_chunks=(\d+)', (maps.folder / "reads.log").read_text())
    assert 8 <= sum(map(int, lines)) <= 16  # of 64 reads


def test_a_worker_keeps_as_much_as_hdf5_would(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", data=np.zeros((32, 1 << 17)), chunks=(1, 1 << 17), compression="lzf")
    np.save(site.folder / "expected.npy", [0])
    settle()
    code = """
def work():
    data = h5py.File("a.h5", rdcc_nbytes=64 << 20)["data"]
    for row in np.random.default_rng(0).integers(32, size=400):
        data[row, :8192]
finish(start(work))
"""
    assert decoded_chunks(site, code, SDS_SHARE="0") <= 2 * 32


def test_whole_chunks_are_shared_once_processes_take_the_same(maps):
    code = """
attach()
for turn in range(4):
    finish(start(lambda: check(...)))
"""
    assert decoded_chunks(maps, code) - 1 == 2 * MAPS


def test_a_changed_file_has_other_chunks(site):
    values = write_maps(site.folder, 1)
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", data=values + 1, chunks=(1, SIDE, SIDE), compression="lzf", shuffle=True)
    settle()
    code = """
with h5py.File("a.h5") as file:
    assert np.array_equal(file["data"][band(0)], expected[band(0)] + 1)
with h5py.File("a.h5", "r+") as file:
    file["data"][...] = expected
time.sleep(0.2)
finish(start(lambda: check(band(0))))
finish(start(lambda: check(band(1))))
"""
    assert decoded_chunks(site, code) == 2 * MAPS


@pytest.fixture(scope="module")
def interrupting(maps):
    return str(compile_c("interrupting", maps.folder, "none", ["-shared", "-fPIC"]))


@pytest.mark.parametrize("fate", ["killed", "stopped", "frozen"])
def test_a_process_that_never_finishes_a_chunk_holds_up_no_other(maps, interrupting, fate):
    code = f"""
attach()
def victim():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ["INTERRUPTION"] = "{int(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)}"
    if {fate == "frozen"}:
        os.environ["FREEZING"] = "1"
    check(band(0))
process = start(victim)
os.waitid(os.P_PID, process, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
if {fate == "frozen"}:
    os.kill(process, signal.SIGCONT)
finish(start(lambda: check(band(1))))
finish(start(lambda: check(band(2))))
if {fate == "stopped"}:
    os.kill(process, signal.SIGCONT)
    finish(process, start(lambda: check(band(3))))
else:
    os.kill(process, signal.SIGKILL)
"""
    assert decoded_chunks(maps, code, LD_PRELOAD=interrupting) - 1 == MAPS + (fate == "stopped")


def test_workers_that_are_stopped_and_killed_at_random_spoil_nothing(maps):
    seconds = float(os.environ.get("SDS_TEST_SECONDS", 1.5))
    code = f"""
def work(seed):
    rng = np.random.default_rng(seed)
    while True:
        first = rng.integers(0, expected.shape)
        last = rng.integers(first, expected.shape) + 1
        selection, name = tuple(map(slice, first, last)), rng.choice(["data", "small", "large"])
        axes = rng.integers(4)
        check(selection[:axes], name) if axes else step_through(selection[1], name)
rng = np.random.default_rng({os.environ.get("SDS_TEST_SEED", 0)})
workers = [start(lambda: work(seed)) for seed in range(4)]
for turn in range(int({seconds} / 0.02)):
    time.sleep(0.02)
    chosen, number = rng.integers(4), rng.choice([signal.SIGSTOP, signal.SIGKILL, *[signal.SIGCONT] * 4])
    os.kill(workers[chosen], number)
    if number == signal.SIGKILL:
        assert os.waitpid(workers[chosen], 0)[1] == signal.SIGKILL
        workers[chosen] = start(lambda: work(4 + turn))
finish(start(lambda: [check(band(0), name) for name in ("data", "small", "large")]))
for worker in workers:
    os.kill(worker, signal.SIGKILL)
    assert os.waitpid(worker, 0)[1] == signal.SIGKILL
"""
    assert decoded_chunks(maps, code, SDS_TILE_CACHE=str(5 << 20)) > MAPS


def test_the_memory_is_private_and_ends_with_a_killed_process(maps):
    command = python(HELPERS + "check(band(0)); print(flush=True); signal.pause()")
    with subprocess.Popen(command, env=maps.preloaded(), cwd=maps.folder, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        modes = segments_of(reader.pid)
        reader.kill()
    assert modes == [0o1600, 0o1600]  # for chunks and for cores, and both marked for removal
    wait_for(lambda: segments_of(reader.pid) == [])


@pytest.mark.skipif(native.useful_threads() < 2, reason="needs two cores")
def test_busy_processes_divide_the_cores(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", data=np.arange(1 << 19), chunks=(1 << 16,), compression=1)
    settle()
    code = """
        import signal, time
        import xarray as xr
        from sds.core.native import useful_threads
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        def wait_for_threads(count):
            while useful_threads() != count:
                time.sleep(0.01)
        data = xr.open_dataset("a.h5", engine="sds", cache=False)["data"]
        data.values
        assert useful_threads() == 2
        if (other := os.fork()) == 0:
            signal.alarm(60)
            while True:
                data.values
        wait_for_threads(1)
        os.kill(other, signal.SIGKILL)
        wait_for_threads(2)
    """
    site.plain(python(code), timeout=60)
