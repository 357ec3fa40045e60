"""The ranks of an MPI job are one reader."""

import pytest

from support.site import python

UNEVEN_PLANE = """
rank, data = int(os.environ['PMI_RANK']), h5py.File(sys.argv[1])['data']
edges = [0, 7, 7, 47, data.shape[1]]
for x in (5, 31, 18): data[:, edges[rank] : edges[rank + 1], x]
"""


def test_uneven_and_empty_shares_are_one_pattern_with_the_slowest_ranks_time(site, maps):
    site.run(["/usr/bin/mpiexec.mpich", "-n", "4", *python(UNEVEN_PLANE, maps)])
    (found,) = site.listed("patterns")
    assert found["pattern"].endswith("; over 3 of 4 ranks: plane")
    assert (found["reads"], found["ranks"], found["reading_ranks"], found["lengths"][1]) == (9, 4, 3, 40)
    with site.catalog() as catalog:
        (usage,) = catalog.usages.rows()
    by_rank = {share.rank: share.seconds for pattern in usage.patterns for share in pattern.rank_shares}
    assert sorted(by_rank) == [0, 2, 3]
    assert found["seconds"] == pytest.approx(max(by_rank.values()), rel=1e-3)
    (explained,) = site.listed("explain", maps)
    assert [each["original_seconds"] for each in explained["patterns"]] == [
        pytest.approx(found["seconds"], rel=1e-3)
    ]
