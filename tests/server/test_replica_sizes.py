"""A replica stays in proportion to what its source stores."""

import h5py
import numpy as np
import pytest

from support.site import python

SERIES = """
data = h5py.File('a.h5')['data']
print([data[:{}, y, x].sum() for y, x in [(1, 2), (90, 77), (40, 120)]])
"""


@pytest.fixture
def mask(site):
    t, y, x = np.ogrid[:200, :256, :256]
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.create_dataset(
            "data",
            data=(np.sin(y / 9) + np.cos(x / 7 + t / 30) > 0).astype("u1"),
            chunks=(1, 256, 256),
            compression=1,
        )
    return site.folder / "a.h5"


def only_replica(site):
    (replica,) = site.listed("replicas")
    return replica


def test_a_mask_gets_a_compressed_replica(site, mask):
    site.run(python(SERIES.format("")), route="auto")
    site.sds("optimize")
    assert only_replica(site)["bytes"] <= 3 * mask.stat().st_size
    assert site.compare(python(SERIES.format("")), route="auto").redirected == 3


@pytest.mark.parametrize(
    ("setting", "arguments", "codec"),
    [
        ("", ["reorganize"], "ratio"),
        ("", ["reorganize", "--codec", "none"], "none"),
        ('codec = "speed"', ["reorganize"], "speed"),
        ('codec = "None"', ["optimize"], "none"),
    ],
)
def test_the_option_comes_before_the_setting_and_that_before_the_default(
    site, mask, setting, arguments, codec
):
    site.configure(setting)
    site.sds("hint", mask, "--dataset", "data", "--shape", ":,1,1")
    site.sds(*arguments, mask, *["--dataset", "data"] * (arguments[0] == "reorganize"))
    assert only_replica(site)["codec"] == codec


def write_steps(path, steps, declared):
    with h5py.File(path, "a") as file:
        data = file.require_dataset(
            "data", (declared, 128, 128), "f4", chunks=(1, 128, 128), compression=1, fillvalue=2
        )
        for step in steps:
            data[step] = np.random.default_rng(step).random((128, 128))


@pytest.mark.parametrize("declared", [20_000, 60_000_000], ids=["1 GB", "4 TB"])
def test_chunks_that_were_never_written_cost_nothing(site, declared):
    path = site.folder / "a.h5"
    write_steps(path, range(100), declared)
    site.run(python(SERIES.format(150)), route="auto")
    site.sds("optimize")
    assert only_replica(site)["bytes"] < 1.5 * path.stat().st_size
    assert site.compare(python(SERIES.format(150)), route="auto").redirected == 3
    assert "keep what there is" in site.sds("optimize").stdout

    write_steps(path, range(100, 110), declared)
    site.compare(python(SERIES.format(150)), route="auto")
    site.sds("optimize")
    supplement, first = sorted(each["bytes"] >> 20 for each in site.listed("replicas"))
    assert supplement == 0 and first in (5, 6)  # with or without a codec
    assert site.compare(python(SERIES.format(150)), route="auto").redirected == 3


def write_rounded(path, repeats=1):
    values = np.random.default_rng(0).normal(280, 1, (100, 120 // repeats, 120)).round(1).astype("f4")
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=values.repeat(repeats, 1), chunks=(1, 120, 120), compression=1)
    return path


@pytest.mark.parametrize("repeats", [1, 30], ids=["in any order", "in the source's order"])
def test_a_replica_outgrows_its_source_only_after_a_notice(site, repeats):
    path = write_rounded(site.folder / "a.h5", repeats)
    site.configure("max_size_ratio = 1\nleast_gain_percent = 10")
    site.sds("hint", "a.h5", "--dataset", "data", "--shape", ":,1,1")
    notice, built = site.sds("optimize").stdout.splitlines()
    is_larger = only_replica(site)["bytes"] > 1.04 * path.stat().st_size + (64 << 10)
    assert built.startswith("Built") and is_larger == ("more than their source's" in notice) == (repeats > 1)


def test_asking_twice_for_a_mostly_unwritten_dataset_builds_once(site):
    write_steps(site.folder / "a.h5", range(5000, 5020), 20_000)
    for _ in range(2):
        site.sds("reorganize", "a.h5", "--dataset", "data", "--order", "1,2,0")
    assert (only_replica(site)["bytes"] >> 20, len(site.listed("jobs"))) == (1, 1)
    assert site.compare(python(SERIES.format(""))).redirected == 3


def test_scattered_chunks_get_a_replica_of_their_own_size(site):
    write_steps(site.folder / "a.h5", range(0, 2000, 40), 2000)
    site.sds("reorganize", "a.h5", "--dataset", "data", "--order", "1,2,0")
    assert only_replica(site)["bytes"] < 3 * (site.folder / "a.h5").stat().st_size
    assert site.compare(python(SERIES.format(""))).redirected == 3
