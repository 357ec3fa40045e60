"""The tile cache grows only while it is being hit, and keeps to a share of every memory limit."""

import os
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.originals import settle
from support.site import Site, python

MIB = 1 << 20
WORKERS = """
    import resource
    def resident():
        pages, of_files = map(int, open("/proc/self/statm").read().split()[1:3])
        return (pages - of_files) * resource.getpagesize()
    data = h5py.File("a.h5")["data"]
    data[0, 0]
    ready, go = os.pipe()
    for worker in range(4):
        if os.fork() == 0:
            os.close(go), os.read(ready, 1)
            before, rng = resident(), np.random.default_rng(worker)
            READS
            os.write(1, b"%d\\n" % (resident() - before))
            os.kill(os.getpid(), 19)  # it stays in the job until all are done
            os._exit(0)
    os.close(go)
    for worker in [os.waitpid(-1, os.WUNTRACED)[0] for _ in range(4)]:
        os.kill(worker, 18), os.waitpid(worker, 0)
"""
AT_RANDOM = WORKERS.replace("READS", "for row in rng.integers(1024, size=4000): data[row]")
IN_A_LOOP = WORKERS.replace("READS", "for column in range(5): data[:512, column]")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """128 MiB, in one tile for each row."""
    site = Site(tmp_path_factory.mktemp("rows"))
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = np.zeros((1024, 16384))
    site.replicate((site.folder / "a.h5", "data", {"tile": (1, 16384)}))
    return site


def growths(done):
    assert done.fallbacks == {}
    return sorted(map(int, done.stdout.split()))


def test_workers_that_read_at_random_stay_small(rows):
    assert growths(rows.run(python(AT_RANDOM)))[-1] < 20 * MIB


def test_workers_that_decode_the_original_at_random_stay_small(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", data=np.zeros((1024, 16384)), chunks=(1, 16384), compression=1)
    settle()
    done = site.run(python(AT_RANDOM), "original")
    assert done.accelerated > 4 * 4000
    assert max(map(int, done.stdout.split())) < 20 * MIB


def test_workers_that_come_back_to_their_tiles_keep_them(rows):
    assert growths(rows.run(python(IN_A_LOOP)))[0] > 48 * MIB


@pytest.fixture
def limited():
    """A command prefix that runs a program in a control group of 512 MiB, below that of the tests."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        group = Path(f"/sys/fs/cgroup/{controllers}{own}/sds-test-{os.getpid()}")
        limit = group / ("memory.limit_in_bytes" if controllers else "memory.max")
        with suppress(OSError):
            if controllers in ("memory", "") and (group.parent / limit.name).exists():
                group.mkdir()
                if limit.exists():
                    break
                group.rmdir()
    else:
        pytest.skip("needs the right to make a memory control group")
    limit.write_text(str(512 * MIB))
    yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    group.rmdir()


def test_workers_share_a_sixteenth_of_the_memory_limit(rows, limited):
    assert 16 * MIB < sum(growths(rows.run([*limited, *python(IN_A_LOOP)]))) < (32 + 4) * MIB


def test_a_limit_that_only_the_scheduler_watches(rows):
    assert sum(growths(rows.run(python(IN_A_LOOP), SLURM_MEM_PER_NODE="512"))) < (32 + 4) * MIB


@pytest.fixture(scope="module")
def chunks(tmp_path_factory):
    """128 MiB, in one gzipped chunk for each row."""
    site = Site(tmp_path_factory.mktemp("chunks"))
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", data=np.zeros((512, 32768)), chunks=(1, 32768), compression=1)
    settle()
    return site


@pytest.mark.parametrize("first_read", ["data[0, 0]", "pass"], ids=["before the fork", "after it"])
def test_forked_workers_keep_few_chunks(chunks, first_read):
    done = chunks.run(python(IN_A_LOOP.replace("data[0, 0]", first_read)), "auto")
    assert done.accelerated == 4 * 5
    assert max(map(int, done.stdout.split())) < 16 * MIB


def test_shared_chunks_keep_to_a_sixteenth_of_the_memory_limit(chunks, limited):
    code = IN_A_LOOP.replace("resident() - before", "shared_bytes()").replace(
        "    import resource\n",
        """    import resource
    def shared_bytes():
        counts = dict(map(str.split, open(sys.argv[1])))
        return int(counts["shmem"])
""",
    )
    done = chunks.run([*limited, *python(code, limited[-1].with_name("memory.stat"))], "auto")
    assert done.accelerated == 4 * 5
    assert 16 * MIB < max(map(int, done.stdout.split())) <= (32 + 2) * MIB


@pytest.mark.parametrize(("option", "field"), [("-v", "VmSize"), ("-d", "VmData")])
def test_a_program_that_fits_under_ulimit_still_does(chunks, option, field):
    code = f"""
        data = h5py.File("a.h5")["data"]
        for column in range(3):
            data[:, column]
        for row in range(20):
            data[row]
        large = np.empty(300 << 20, "u1")
        print(open("/proc/self/status").read().split("{field}:")[1].split()[0])
    """
    limit = int(int(chunks.plain(python(code)).stdout) * 1.08)
    done = chunks.run(["sh", "-c", f'ulimit {option} {limit}; exec "$@"', "-", *python(code)], "auto")
    assert done.accelerated >= 3
