"""What ranks ask of the file system that they share, as slowfs.c counts it."""

import subprocess
import time

import pytest

from support.compilers import compile_c
from support.site import python
from support.slowfs import mounted, needs_fuse

LAUNCHERS = [
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]


@pytest.fixture(scope="module")
def polling(tmp_path_factory):
    return compile_c("polling", tmp_path_factory.mktemp("polling"))


def start(site, command, rank, ranks, names=LAUNCHERS[0], **more):
    told = dict(zip(names, map(str, (rank, ranks)), strict=True))
    return subprocess.Popen(command, env=site.preloaded() | {"SDS_ROUTE": "always"} | told | more)


@pytest.mark.parametrize("names", LAUNCHERS)
def test_a_sample_of_the_ranks_is_traced_and_stands_for_all(served, maps, polling, names):
    for rank in range(47):
        assert not start(served, [polling, maps, "3", "0"], rank, 47, names, SDS_TRACED_RANKS="4").wait()
    assert len(list(served.home.spool.iterdir())) == 4 + 2
    assert served.listed("status")["redirected"] == 3 * 47
    assert [round(pattern["reads"]) for pattern in served.listed("patterns")] == [3 * 47]


def test_a_rank_that_is_not_traced_is_still_served_and_reported(served, maps, polling):
    done = served.run([polling, maps, "3", "0"], PMI_RANK="1", PMI_SIZE="100000")
    assert done.redirected == 3 and not list(served.home.spool.iterdir())


@pytest.fixture
def remote(served):
    with mounted(served.home.root, served.folder / "mount") as slow:
        time.sleep(1.1)  # so that nothing is cached
        yield slow


def asked(slow):
    counts = slow.requests()
    return counts["metadata"] + counts["opens"]


# A pause can only turn out longer, and the ranks of the large job take turns over an hour.
ASKED_AFTER_PAUSES = """
    import json, time
    def asked():
        with open("mount/.requests") as file:
            counts = json.load(file)
        return counts["metadata"] + counts["opens"]
    data = h5py.File(sys.argv[1])["data"]
    data[:, 0, 0]
    for x in 1, 2:
        time.sleep(1.1)
        before = asked()
        data[:, 0, x]
        print(asked() - before)
"""


@needs_fuse
@pytest.mark.parametrize(("ranks", "asks_again"), [(1, True), (100_000, False)])
def test_the_ranks_of_a_large_job_seldom_check_for_a_route(site, maps, ranks, asks_again):
    with mounted(site.home.root, site.folder / "mount") as slow:
        told = {"SDS_HOME": str(slow.mount), "PMI_RANK": "0", "PMI_SIZE": str(ranks)}
        printed = site.plain(python(ASKED_AFTER_PAUSES, maps), **site.preloaded() | told).stdout
    assert [int(count) > 0 for count in printed.split()] == [asks_again] * 2, printed
    assert site.listed("status")["reads"] == 3


@needs_fuse
def test_the_requests_of_a_first_redirected_read(served, maps, polling, remote):
    counts = []
    for _ in range(2):
        before = asked(remote)
        assert not start(served, [polling, maps, "1", "0"], 0, 1, SDS_HOME=str(remote.mount)).wait()
        counts.append(asked(remote) - before)
    assert served.listed("status")["redirected"] == 2
    assert max(counts) <= 14, counts


@needs_fuse
def test_ranks_that_end_while_their_trace_files_are_created_lose_no_count(served, maps, polling):
    with mounted(served.home.root, served.folder / "mount", request_microseconds=5000) as slow:
        ranks = [start(served, [polling, maps, "3", "0"], n, 4, SDS_HOME=str(slow.mount)) for n in range(4)]
        assert not any(rank.wait() for rank in ranks)
    assert [round(pattern["reads"]) for pattern in served.listed("patterns")] == [3 * 4]
    assert not list(served.home.spool.iterdir())
