"""From traced reads to replicas, with no hints unless a test is about those."""

import os
import re

import h5py
import numpy as np
import pytest

from sds.core import native
from sds.proto.model_pb2 import REPLICA_BYTES
from sds.proto.replica_pb2 import Route
from support.data import read_series, write_maps
from support.site import python, wait_for
from support.slowfs import mounted, needs_fuse


def test_the_whole_loop_with_a_real_calibration(uncalibrated):
    site = uncalibrated
    maps = write_maps(site.folder / "maps.h5", (100, 300, 400))  # so large that a busy disk hides no gain
    assert site.run(read_series(maps), route="auto").fallbacks == {"no_replica": 3}
    assert "Would build" in site.sds("optimize", "--dry-run").stdout
    assert site.listed("replicas") == []
    site.sds("optimize")
    assert site.compare(read_series(maps), route="auto").redirected == 3
    assert [job["state"] for job in site.listed("jobs")] == ["done", "done"]
    assert "keep what there is" in site.sds("optimize").stdout
    site.configure('model = "basic"')
    assert site.listed("status")["model"]["name"] == "basic"


def test_nothing_is_built_where_the_original_is_good(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = np.zeros((20, 300, 300))
    site.run(python("data = h5py.File('a.h5')['data']; [data[t] for t in (3, 9, 1)]"))
    assert "the original is good" in site.sds("optimize").stdout
    assert site.listed("replicas") == []


def test_a_hot_region_gets_a_partial_replica(site, maps):
    code = """
        data, rng = h5py.File(sys.argv[1])["data"], np.random.default_rng(int(sys.argv[2]))
        print([data[:, rng.integers(10, 20), rng.integers(30, 40)].sum() for _ in range(100)])
    """
    site.run(python(code, maps, "1"))
    site.sds("optimize")
    (replica,) = site.listed("replicas")
    assert replica["bytes"] < 40 * 60 * 90 * 4 / 10
    assert site.compare(python(code, maps, "2"), route="auto").redirected == 100


def test_the_budget_goes_to_the_dataset_that_gains_most(site):
    for name, reads in [("a.h5", "100"), ("b.h5", "10000")]:
        site.sds(
            "hint", write_maps(site.folder / name), "--dataset", "data", "--shape", ":,1,1", "--reads", reads
        )
    site.configure('budget = "1M"\ncodec = "none"')
    assert "does not fit in the budget" in site.sds("optimize").stdout
    assert [replica["sources"] for replica in site.listed("replicas")] == [[str(site.folder / "b.h5")]]
    site.sds("hint", "b.h5", "--dataset", "data", "--shape", ":,1,1", "--reads", "0")
    assert "Dropped" in site.sds("optimize").stdout
    assert site.compare(read_series(site.folder / "a.h5"), route="auto").redirected == 3


@pytest.fixture
def running(site):
    site.configure("evaluate_every_seconds = 0.2")
    site.sds("server", "start")
    yield site
    site.sds("server", "stop")


def test_a_running_server_builds_and_drops_unattended(running):
    path = write_maps(running.folder / "a.h5")
    running.run(read_series(path))
    wait_for(lambda: list(running.home.routes.glob("?" * 16)))
    assert running.compare(read_series(path), route="auto").redirected == 3
    path.unlink()
    wait_for(lambda: not list(running.home.replicas.iterdir()))


def test_an_unattended_build_is_idle_until_a_user_waits_for_it(site, maps):
    (script := site.folder / "launcher").write_text(
        f"""policy=$(cut -d' ' -f41 /proc/$$/stat); echo $policy >>{site.folder}/policies
        [ $policy = {os.SCHED_IDLE} ] && exec sleep 100 || exec mpirun "$@" """
    )
    site.configure(f'evaluate_every_seconds = 0.2\nidle_builds = true\nlauncher = "sh {script}"')
    site.run(read_series(maps))
    site.sds("server", "start")
    try:
        wait_for(lambda: (site.folder / "policies").exists() and (site.folder / "policies").read_text(), 200)
        assert "Built" in site.sds("optimize").stdout
    finally:
        site.sds("server", "stop")
    assert (site.folder / "policies").read_text().split() == [str(os.SCHED_IDLE), str(os.SCHED_OTHER)]


def test_a_replica_says_what_it_has_saved(served, maps):
    served.run(read_series(maps))
    (replica,) = served.listed("replicas")
    assert (replica["served_reads"], replica["saved_seconds"]) == (3, None)
    served.run(read_series(maps), route="never")
    served.sds("status")
    with served.catalog() as catalog:  # so that the difference outweighs any load
        ((key, usage),) = catalog.usages.items()
        usage.patterns[0].seconds += 3 * 100
        catalog.usages.put(key, usage)
    assert served.run(read_series(maps)).redirected == 3
    (replica,) = served.listed("replicas")
    assert (replica["served_reads"], replica["saved_seconds"]) == (6, pytest.approx(300, abs=5))
    assert re.search(
        rf"{replica['id']} takes \d+ KiB, and has saved [\d.]+ min in 6", served.sds("optimize").stdout
    )


def test_what_does_not_fit_in_the_budget_is_compressed(site, maps):
    site.run(read_series(maps))
    site.configure('budget = "400K"')
    site.sds("optimize")
    (replica,) = site.listed("replicas")
    assert replica["codec"] == "ratio" and replica["bytes"] < 400 << 10
    assert site.compare(read_series(maps), route="auto").redirected == 3
    assert "keep what there is" in site.sds("optimize").stdout


def test_data_that_will_not_shrink_to_fit_is_not_built(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file["data"] = np.random.default_rng(0).integers(0, 256, (200, 100, 100), "u1")
    site.sds("hint", "a.h5", "--dataset", "data", "--shape", ":,1,1")
    site.configure('budget = "1.5M"')
    assert "does not fit in the budget" in site.sds("optimize").stdout
    assert site.listed("jobs") == []


@pytest.mark.parametrize(
    ("setting", "refusal"),
    [('budget = "600K"', "not fit in the budget"), ("max_size_ratio = 0.3", "more than")],
)
def test_data_that_shrinks_less_than_its_sample_is_dropped_and_remembered(site, setting, refusal):
    """The sample lays short parts of several columns end to end, and here those are equal."""
    values = np.random.default_rng(0).integers(0, 256, (20_000, 1), "u1").repeat(100, 1)
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", data=values, chunks=(4, 100))
    site.sds("hint", "a.h5", "--dataset", "data", "--shape", ":,1")
    site.configure(f"{setting}\nleast_gain_percent = 10")
    assert "did not shrink enough" in site.sds("optimize").stdout
    assert refusal in site.sds("optimize", "--dry-run").stdout
    assert (site.listed("replicas"), len(site.listed("jobs"))) == ([], 1)


def test_many_reads_at_one_place_get_a_replica_for_the_next_place_too(site):
    maps = write_maps(site.folder / "a.h5", shape=(200, 200, 200))
    code = """
        data, (y, x) = h5py.File(sys.argv[1])["data"], map(int, sys.argv[2:])
        for _ in range(20):
            print(data[:, y, x].sum(), data[:, y + 1, x + 2].sum())
    """
    site.run(python(code, maps, "3", "4"), route="never")
    site.sds("optimize")
    assert site.compare(python(code, maps, "50", "80"), route="auto").redirected == 40


def test_boxes_that_the_client_would_read_from_the_original_get_no_replica(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset("data", data=np.ones((100, 256, 256), "f4"), chunks=(100, 64, 64))
    code = "data = h5py.File('a.h5')['data']; print([data[:, a : a + 128, b : b + 128].sum() for a, b in {}])"
    site.run(python(code.format([(3, 100), (90, 7), (60, 60)])), route="auto")
    site.sds("optimize")
    done = site.compare(python(code.format([(120, 5), (9, 70), (33, 111)])), route="auto")
    assert done.redirected == 3 * len(site.listed("replicas"))


def test_a_replica_that_reads_decline_is_dropped_and_not_built_again(site, maps):
    site.run(read_series(maps), route="auto")
    site.sds("optimize")
    (route,) = site.home.routes.iterdir()
    told = Route.FromString(native.unseal(native.Format.ROUTE, route.read_bytes())[0])
    told.model.coefficients[REPLICA_BYTES] = 1
    route.write_bytes(native.seal(native.Format.ROUTE, told.SerializeToString()))
    assert site.compare(read_series(maps), route="auto").fallbacks == {"original_is_cheaper": 3}
    assert "declined" in site.sds("optimize").stdout
    assert "a replica was tried" in site.sds("optimize").stdout
    assert (site.listed("replicas"), len(site.listed("jobs"))) == ([], 1)


def test_the_time_outside_the_reads_is_traced(site, maps):
    command = read_series(maps)
    command[2] += "\nimport time; time.sleep(1)"
    site.run(command)
    site.sds("patterns")
    with site.catalog() as catalog:
        ((pattern,),) = [usage.patterns for usage in catalog.usages.rows()]
    assert pattern.rest_seconds == pattern.program_shares[0].rest_seconds > 1


@needs_fuse
def test_maps_on_slow_storage_get_a_replica_in_a_fast_home(site):
    (backing := site.folder / "backing").mkdir()
    with h5py.File(backing / "a.h5", "w") as file:
        file["data"] = np.random.default_rng(0).random((20, 100, 100))
    with mounted(backing, site.folder / "slow", request_microseconds=20_000) as slow:
        code = "data = h5py.File(sys.argv[1])['data']; print([data[t].sum() for t in (17, 3, 11)])"
        site.run(python(code, slow.mount / "a.h5"), route="auto")
        site.sds("optimize")
        assert site.compare(python(code, slow.mount / "a.h5"), route="auto").redirected == 3
