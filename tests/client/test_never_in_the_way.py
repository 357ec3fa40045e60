"""Promise 4: whatever the state of SDS_HOME or of the process, the program runs as it would have."""

import shutil
import subprocess

import h5py
import numpy as np
import pytest

from sds.client.running.preload import SHIM
from support.compilers import compile_c
from support.data import read_series
from support.site import python


@pytest.mark.parametrize("home", ["/proc/none", "/proc/sys", "/dev/null"])
def test_a_home_that_is_missing_or_cannot_be_written(site, maps, home):
    assert site.compare(read_series(maps), SDS_HOME=home).fallbacks == {"no_replica": 3}


def test_no_home_at_all(site, maps):
    expected = site.plain(read_series(maps))
    done = site.plain(["env", "-i", f"LD_PRELOAD={SHIM}", *read_series(maps)])
    assert (done.stdout, done.stderr) == (expected.stdout, "")


def can_mount():
    return (
        subprocess.run(
            ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/tmp"], capture_output=True
        ).returncode
        == 0
    )


@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
@pytest.mark.parametrize(
    "prepare",
    [
        "mount --bind home home && mount -o remount,ro,bind home",
        "mount -t tmpfs -o size=4k none home/spool && head -c 4096 /dev/zero >home/spool/x",
    ],
    ids=["read-only", "full"],
)
def test_replicas_are_served_from_a_home_that_is_read_only_or_full(served, maps, prepare):
    assert (
        served.compare(
            ["unshare", "-rm", "sh", "-c", f'{prepare} && exec "$@"', "sh", *read_series(maps)]
        ).redirected
        == 3
    )


def test_a_limit_on_file_size_raises_no_signal(served, maps):
    code = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (150, 150))
        print(h5py.File(sys.argv[1])["data"][:, 1, 2].sum())
    """
    assert served.compare(python(code, maps)).redirected == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_reads_of_pool_workers_are_traced_once(served, maps, method):
    (served.folder / "pool.py").write_text(f"""
import h5py, multiprocessing
data = h5py.File({str(maps)!r})["data"]
def read(x):
    return float(data[:, 1, x].sum())
if __name__ == "__main__":
    print([read(x) for x in range(5)])
    with multiprocessing.get_context({method!r}).Pool(3) as pool:  # which ends by killing the workers
        print(pool.map(read, range(12)))
    print(read(0))
""")
    assert served.compare([python("")[0], "pool.py"]).redirected == 18
    assert [pattern["reads"] for pattern in served.listed("patterns")] == [18]


def test_children_that_leave_by_exit_report_all_their_reads_and_none_of_the_parents(served, maps):
    code = """
        import subprocess
        data = h5py.File(sys.argv[1])["data"]
        def read(count):
            for i in range(count):
                data[i % 40, 1, 2]
        read(3000)
        for _ in range(2):
            if os.fork() == 0:
                read(2000)
                os._exit(0)
            os.wait()
        try:
            subprocess.run(["/nonexistent"])  # vfork, then _exit
        except OSError:
            read(1000)
    """
    assert served.compare(python(code, maps)).redirected == 8000
    assert served.listed("status")["reads"] == 8000
    assert not list(served.home.spool.iterdir())


def test_forking_and_reading_while_another_thread_is_in_mid_read(served, maps):
    command = [compile_c("forking", served.folder, flags=["-pthread", "-rdynamic"]), maps]
    done = served.run(command, status=7, timeout=60)  # the status says that the fork found it there
    assert (done.stdout, done.redirected) == (served.plain(command).stdout, 4)


def test_a_tilde_that_the_shell_left_in_the_variables(served, maps):
    variables = {"HOME": str(served.folder), "SDS_HOME": "~/home", "SDS_LOG": "~/log", "SDS_ROUTE": "always"}
    served.plain(read_series(maps), LD_PRELOAD=str(SHIM), **variables)
    assert (served.folder / "log").read_text().count("from=replica") == 3


def test_a_dropped_replica_is_let_go(served, maps):
    code = """
        import glob, shutil, time
        def held():
            links = [os.path.realpath(link) for link in glob.glob("/proc/self/fd/*")]
            return sum("/replicas/" in link for link in links)
        data = h5py.File(sys.argv[1])["data"]
        data[:, 0, 0]
        print(held() > 0)
        shutil.rmtree(*glob.glob("home/replicas/*"))
        os.unlink(*glob.glob("home/routes/*"))
        deadline = time.monotonic() + 20
        while held() and time.monotonic() < deadline:
            data[0, 0, 0], time.sleep(0.1)
        print(held())
    """
    assert served.run(python(code, maps)).stdout == "True\n0\n"


def test_a_program_that_closes_the_engines_descriptors_keeps_its_own(served, maps):
    code = """
        data = h5py.File(sys.argv[1])["data"]
        data[:, 0, 0]
        os.closerange(data.file.id.get_vfd_handle() + 1, 100)
        own = [open(sys.argv[1], "rb") for _ in range(5)]
        print(data[:, 20, 20].tolist(), [file.read(4) for file in own])
    """
    assert served.compare(python(code, maps)).redirected == 1


def test_a_program_that_has_used_up_its_descriptors(served, maps):
    code = """
        import resource
        data = h5py.File(sys.argv[1])["data"]
        data[:, 0, 0]
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        print(data[:, 59, 0].tolist())
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        print(data[:, 59, 0].tolist())
    """
    assert served.compare(python(code, maps)).report == {
        "reads": 3,
        "redirected": 2,
        "fallbacks": {"out_of_resources": 1},
    }


def test_10000_files_under_a_limit_of_256_descriptors(site):
    with h5py.File(site.folder / "0.h5", "w") as file:
        file["data"] = np.arange(6)
    for number in range(1, 10_000):
        shutil.copy(site.folder / "0.h5", site.folder / f"{number}.h5")
    site.replicate(*[(site.folder / f"{number}.h5", "data", {}) for number in range(0, 10_000, 33)])
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        total = 0
        for number in range(10_000):
            with h5py.File(f"{number}.h5") as file:
                total += file["data"][number % 6]
        print(total, len(os.listdir("/proc/self/fd")) < 12)
    """
    done = site.run(python(code))
    assert done.stdout == f"{sum(number % 6 for number in range(10_000))} True\n"
    assert done.report == {"reads": 10_000, "redirected": 304, "fallbacks": {"no_replica": 9696}}
    assert site.listed("status")["datasets"] == 10_000


GROWTH = """
    import resource
    def resident():
        return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
    data, rng = h5py.File(sys.argv[1])["data"], np.random.default_rng(0)
    sizes = rng.integers(1, 9, (int(sys.argv[2]), data.ndim))
    data[(0,) * data.ndim]
    before = resident()
    for row in sizes:
        data[READ]
    print(resident() - before)
"""


def test_traces_of_ever_new_shapes_stay_within_8_mib(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", (8,) * 6, "u1")
    done = site.run(python(GROWTH.replace("READ", "tuple(map(slice, row.tolist()))"), "a.h5", "40000"))
    assert int(done.stdout) < 8 << 20
    assert site.listed("status")["reads"] == 40_001


def test_the_tile_cache_keeps_to_its_setting(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = np.zeros((8, 8, 8, 16384))
    site.configure('tile_cache = "8M"')
    site.sds("reorganize", "a.h5", "--dataset", "data", "--tile", "1,1,1,16384")
    done = site.run(python(GROWTH.replace("READ", "tuple((row - 1).tolist())"), "a.h5", "5000"))
    assert 6 << 20 < int(done.stdout) < 9 << 20
    assert done.redirected == 5001


def test_a_long_streak_of_small_reads_is_counted_in_full_and_does_not_hide_a_slow_one(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = np.zeros((300, 20_000), "u1")
    site.replicate((site.folder / "a.h5", "data", {"tile": (300, 1)}))
    code = """
        data = h5py.File("a.h5")["data"]
        for x in range(0, 20_000, 4):
            data[0, x : x + 4]
        data[:, 7]
    """
    done = site.run(python(code), route="auto")
    column, small = sorted(site.listed("patterns"), key=lambda pattern: pattern["reads"])
    assert (done.report["reads"], small["reads"], column["redirected"]) == (5001, 5000, 1)
    assert "calls: line along axis 1" in small["pattern"]


def test_a_streak_with_no_replica_is_counted_once_across_forks_and_a_slow_read_in_it_is_traced(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = np.zeros((20_000, 5000), "u1")
    code = """
        data = h5py.File("a.h5")["data"]
        for turn in range(1, 3001):
            data[0, turn : turn + 4]
            if turn % 700 == 0 and os.fork() == 0:
                [data[0, x : x + 4] for x in range(50)]
                os._exit(0)
        data[:, ::2]
        [os.wait() for _ in range(4)]
    """
    done = site.run(python(code), route="auto")
    slow, small = sorted(site.listed("patterns"), key=lambda pattern: pattern["reads"])
    assert (done.report["reads"], small["reads"], slow["reads"]) == (3201, 3200, 1)


@pytest.mark.parametrize("slow", ["data", "file['data']"])
def test_the_reads_of_a_streak_are_not_counted_as_the_slow_read_that_ends_it(site, slow):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = np.zeros((20_000, 5000), "u1")
    code = f"""
        data = (file := h5py.File("a.h5"))["data"]
        for _ in range(4):
            for turn in range(20_000):
                data[0, turn % 4000 : turn % 4000 + 4]
            {slow}[:, ::2]
    """
    site.run(python(code), route="never")
    assert sorted(pattern["reads"] for pattern in site.listed("patterns")) == [4, 80_000]
