import os
import time

import pytest

from sds.server.analyzer import Analyzer
from support.data import read_series
from support.site import python


def test_traces_add_up_and_are_taken_once(site, maps):
    for _ in range(2):
        site.run(read_series(maps))
        site.sds("patterns")
    (found,) = site.listed("patterns")
    assert (found["reads"], found["pattern"]) == (6, "line along axis 0, non-contiguous")
    assert not list(site.home.spool.iterdir())


def test_status_has_the_measured_time_of_the_served_reads_and_no_estimate(served, maps):
    served.run(read_series(maps))
    (pattern,) = served.listed("patterns")
    served.run(read_series(maps), route="never")
    status = served.listed("status")
    assert status["served_seconds"] == pytest.approx(pattern["seconds"], rel=1e-3)
    assert "saved_seconds" not in status


@pytest.mark.parametrize("opened", ["data", "h5py.File(sys.argv[1])['data']"], ids=["calls", "re-opens"])
def test_a_loop_of_scalars_is_a_line(site, maps, opened):
    site.run(python(f"data = h5py.File(sys.argv[1])['data']\nfor t in range(40): {opened}[t, 3, 4]", maps))
    assert site.listed("patterns")[0]["pattern"].endswith("over 40 calls: line along axis 0")


def test_ranks_that_each_read_a_part(site, maps):
    code = (
        "rank = int(os.environ['PMI_RANK']); h5py.File(sys.argv[1])['data'][:, 20 * rank : 20 * rank + 20, 5]"
    )
    site.run(["/usr/bin/mpiexec.mpich", "-n", "3", *python(code, maps)])
    assert site.listed("patterns")[0]["pattern"].endswith("over 3 ranks: plane")


def test_torn_and_garbage_traces_are_set_aside_and_counted(site, maps):
    site.run(read_series(maps))
    (trace,) = site.home.spool.iterdir()
    (site.home.spool / "garbage.trace").write_bytes(b"not a trace")
    (site.home.spool / "torn.trace").write_bytes(trace.read_bytes()[:30])
    assert site.listed("status")["damaged_traces"] == 1  # the torn one may still be growing
    os.utime(site.home.spool / "torn.trace", (0, 0))
    status = site.listed("status")
    assert (status["damaged_traces"], status["reads"]) == (2, 3)
    assert sorted(path.name for path in site.home.spool.iterdir()) == ["garbage.damaged", "torn.damaged"]


def test_old_patterns_fade_and_are_forgotten(site, maps, monkeypatch):
    site.run(read_series(maps))
    with site.catalog() as catalog:
        analyzer, now = Analyzer(catalog, site.home.spool, half_life_seconds=1000), time.time()
        analyzer.take_in()
        monkeypatch.setattr(time, "time", lambda: now + 1000)
        assert analyzer.usages()[0].patterns[0].reads == pytest.approx(1.5, rel=0.01)
        monkeypatch.setattr(time, "time", lambda: now + 10_000)
        assert analyzer.usages() == []
        analyzer.forget_faded()
        assert catalog.usages.rows() == []


def test_damaged_traces_are_removed_a_week_after_they_were_set_aside(site, monkeypatch):
    (site.home.spool / "old.trace").write_bytes(b"not a trace")
    os.utime(site.home.spool / "old.trace", (0, 0))
    with site.catalog() as catalog:
        analyzer, now = Analyzer(catalog, site.home.spool, half_life_seconds=1000), time.time()
        for days, left in [(0, ["old.damaged"]), (6, ["old.damaged"]), (8, [])]:
            monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
            analyzer.take_in()
            assert [path.name for path in site.home.spool.iterdir()] == left
