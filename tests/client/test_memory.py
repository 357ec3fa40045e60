"""The tile cache grows only while it is being hit, and keeps to a share of the job's memory limit."""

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


def test_workers_share_an_eighth_of_the_memory_limit(rows, limited):
    assert 32 * MIB < sum(growths(rows.run([*limited, *python(IN_A_LOOP)]))) < (64 + 4) * MIB
