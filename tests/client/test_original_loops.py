"""What reading the original keeps, reads ahead and leaves alone, counted in bytes and threads."""

import os
import shutil
import textwrap

import h5py
import numpy as np
import pytest

from support.originals import settle
from support.site import python
from support.slowfs import mounted, needs_fuse

STEPS = 50
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="nothing is read ahead on one")
COUNTERS = """
import shutil, time
def bytes_read(by="self"):
    return int(open(f"/proc/{by}/io").read().split()[1])
def by_other_threads():
    return bytes_read() - bytes_read("thread-self")
def held():
    links = [os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd")]
    return len(os.listdir("/proc/self/task")), sum(link.endswith(".h5") for link in links)
def step_through(data, steps, pause=0):
    for step in steps:
        print(step, data[step].sum(dtype="i8"), flush=True)
        time.sleep(pause)
"""


def counting(code, *arguments):
    return python(COUNTERS + textwrap.dedent(code), *arguments)


def write_steps(path, steps_in_chunk=1, seed=0):
    """Returns the stored bytes. The file's size and addresses do not depend on the seed."""
    values = np.random.default_rng(seed).integers(0, 1 << 30, (STEPS, 256, 256), "i4")
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=values, chunks=(steps_in_chunk, 256, 256), compression=0)
    settle()
    return path.stat().st_size


@pytest.fixture
def stored(site):
    return write_steps(site.folder / "a.h5")


def last_number(done):
    return int(done.stdout.split()[-1])


@pytest.mark.parametrize("data", ["kept", "h5py.File('a.h5')['data']"], ids=["one open", "reopened"])
def test_a_chunk_too_large_for_hdf5s_cache_is_loaded_once(site, data):
    stored = write_steps(site.folder / "a.h5", STEPS)
    code = f"""
        kept = h5py.File("a.h5")["data"] if {data == "kept"} else None
        before = bytes_read()
        for step in range({STEPS}):
            step_through({data}, [step])
        print(bytes_read() - before)
    """
    done = site.run(counting(code), "auto")
    assert done.accelerated == STEPS
    assert stored * 0.99 < last_number(done) < stored * 1.2


def test_a_loop_over_more_than_fits_keeps_a_part(site, stored):
    site.configure('tile_cache = "8MiB"')
    code = """
        data = h5py.File("a.h5")["data"]
        for row in range(10):
            before = bytes_read()
            data[:, row]
        print(bytes_read() - before)
    """
    done = site.run(counting(code), "auto")
    assert done.accelerated == 10
    assert stored - (8 << 20) < last_number(done) < stored * 0.6


STEPPING = f"""
    before, threads = held(), 0
    with h5py.File("a.h5") as file:
        data = file["data"]
        for step in range({STEPS // 2}):
            step_through(data, [step], 0.01)
            threads = max(threads, held()[0] - before[0])
    deadline = time.monotonic() + 20
    while held() != before:
        assert time.monotonic() < deadline, (held(), before)
        time.sleep(0.01)
    print(threads)
"""


@needs_two_cores
def test_a_stepping_loop_is_decoded_ahead_by_threads_that_leave(site, stored):
    done = site.run(counting(STEPPING), "auto")
    assert done.accelerated == STEPS // 2
    assert last_number(done) > 0


@pytest.mark.parametrize(
    "variable", ["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"]
)
def test_ranks_that_fill_the_node_start_no_thread(site, stored, variable):
    code = "    h5py.File('a.h5')['data'][30:]; assert by_other_threads() < 1 << 17" + STEPPING
    done = site.run(counting(code), "auto", **{variable: str(os.cpu_count())})
    assert done.accelerated == 1 + STEPS // 2
    assert last_number(done) == 0


def test_a_fork_in_the_middle_of_a_loop(site, stored):
    code = f"""
        data = h5py.File("a.h5")["data"]
        for step in range(0, 40, 5):
            step_through(data, range(step, step + 5))
            if os.fork() == 0:
                step_through(data, range(step + 5, {STEPS}))
                os._exit(0)
            assert os.wait()[1] == 0
    """
    assert site.compare(counting(code), "original", timeout=60).accelerated == 40 + sum(range(10, 50, 5))


def test_the_file_can_be_opened_for_writing_right_after_a_loop(site, stored):
    code = """
        for _ in range(3):
            time.sleep(0.15)
            with h5py.File("a.h5") as file:
                step_through(file["data"], range(6))
            with h5py.File("a.h5", "r+") as file:
                file.attrs["seen"] = 1
    """
    assert site.compare(counting(code), "original").accelerated == 18


@pytest.mark.parametrize("pause", [0, 0.15])
@pytest.mark.parametrize("reopen", [True, False])
def test_a_source_that_changes_while_it_is_cached_and_read_ahead(site, stored, pause, reopen):
    """Only the time of the inode's last change tells the versions apart."""
    assert write_steps(site.folder / "b.h5", seed=1) == stored
    code = f"""
        def open_data():
            return h5py.File("c.h5", rdcc_nbytes=0)["data"]
        data = None
        for version in "abab":
            with open("c.h5", "r+b" if data else "wb") as file:
                file.write(open(version + ".h5", "rb").read())
            os.utime("c.h5", (1e9, 1e9))
            time.sleep({pause})
            if data and {reopen}:
                data.file.close()
            data = data or open_data()
            step_through(data, [*range(8), 0, 1])
    """
    done = site.compare(counting(code), "original")
    assert done.accelerated == (40 if reopen else 10)
    assert len(set(done.stdout.splitlines())) == 16


@needs_fuse
def test_a_line_through_contiguous_data_fetches_little(site):
    (site.folder / "backing").mkdir()
    for name in "plain.h5", "direct.h5":  # each is cold once
        with h5py.File(site.folder / "backing" / name, "w") as file:
            file["data"] = np.arange(200 << 15, dtype="f4").reshape(200, -1)
    code = "print(h5py.File(sys.argv[1])['data'][:, 77].tolist())"
    with mounted(site.folder / "backing", site.folder / "slow") as slow:
        expected = site.plain(python(code, "slow/plain.h5"))
        by_hdf5 = slow.requests()["bytes_read"]
        done = site.run(python(code, "slow/direct.h5"), "auto")
        assert slow.requests()["bytes_read"] - by_hdf5 < by_hdf5 / 5
    assert (done.stdout, done.accelerated) == (expected.stdout, 1)


def test_what_hdf5_reads_as_fast_is_left_to_it(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["contiguous"] = values = np.arange(1e6).reshape(1000, 1000)
        file.create_dataset("chunked", data=values, chunks=(50, 50))
    code = """
        file = h5py.File("a.h5")
        print(file["contiguous"][...].sum(), [data[n, :9].sum() for data in file.values() for n in range(20)])
    """
    done = site.compare(python(code), "auto")
    assert (done.report["reads"], done.accelerated) == (41, 0)


WHOLE = python("print(h5py.File('a.h5')['data'][...].sum())")


def test_it_is_counted_and_can_be_turned_off(site, stored):
    assert site.compare(WHOLE, "auto").accelerated == 1
    assert site.compare(WHOLE, "never").accelerated == 0
    site.configure("accelerate = false")
    assert site.compare(WHOLE, "auto").accelerated == 0
    assert site.listed("status")["accelerated"] == 1
    assert "0 redirected, 1 accelerated" in site.sds("status").stdout


def test_it_needs_no_home(site, stored):
    shutil.rmtree(site.home.root)
    site.home.root.touch()  # so that none can be made
    code = counting("h5py.File('a.h5')['data'][...]")
    done = site.run(code, "auto")
    assert done.accelerated == 1
