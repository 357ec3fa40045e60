import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sds.reorganizers.bundles import partition, shares
from support.data import read_replica


def test_each_group_has_one_rank_and_its_share_of_the_rest():
    assert shares([5, 3, 1], 9) == [4, 3, 2]  # 1 + 6 * share, rounded


def check(scheme, sizes, ranks, per_node):
    groups = partition(scheme, sizes, [rank // per_node for rank in range(ranks)])
    assert sorted(rank for group in groups for rank in group.ranks) == list(range(ranks))
    assert sorted(task for group in groups for task in group.tasks) == list(range(len(sizes)))
    if scheme == "lps":
        assert sum(len({rank // per_node for rank in group.ranks}) for group in groups) == -(
            -ranks // per_node
        )
    elif scheme != "serial" and ranks > len(sizes):
        for group in groups:
            assert abs(len(group.ranks) - 1 - (ranks - len(sizes)) * sizes[group.tasks[0]] / sum(sizes)) < 1


@given(
    st.sampled_from(["bps", "lps", "ips", "serial"]),
    st.lists(st.integers(1, 10**12), min_size=1, max_size=20),
    st.integers(1, 300),
    st.integers(1, 32),
)
def test_every_rank_and_every_task_is_in_one_group(scheme, sizes, ranks, per_node):
    check(scheme, sizes, ranks, per_node)


@pytest.mark.parametrize("scheme", ["bps", "lps", "ips"])
def test_100000_ranks(scheme):
    check(scheme, np.random.default_rng(0).integers(1, 10**12, 500).tolist(), 100_000, 128)


@pytest.mark.parametrize(("scheme", "writers"), [("bps", [5, 2]), ("ips", [5, 2]), ("lps", [8, 8])])
def test_on_8_real_ranks_with_one_task_that_fails(site, scheme, writers):
    values = {"large": np.arange(64 * 1000.0).reshape(64, -1), "small": np.arange(64 * 250.0).reshape(64, -1)}
    with h5py.File(site.folder / "a.h5", "w") as file:
        file.update(values)
        file.create_dataset("broken", (1, 4), "f8", compression=1).id.write_direct_chunk(
            (0, 0), b"not deflate"
        )
    site.configure(f'partitioning = "{scheme}"')
    names = [word for name in [*values, "broken"] for word in ("--dataset", name)]
    assert "broken" in site.refusal(
        "reorganize", "a.h5", *names, "--tile", "1,50", "--ranks", "8", "--memory", "20K"
    )
    replicas = site.listed("replicas")
    assert [len(list(site.home.replicas.glob(f"{replica['id']}/tiles.*"))) for replica in replicas] == writers
    for replica, expected in zip(replicas, values.values(), strict=True):
        assert np.array_equal(read_replica(replica["path"], (0, 0), expected.shape, "f8"), expected)
