from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sds.core.text.globs import glob_of


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("/a/day_09.nc /a/day_10.nc", "/a/day_*.nc"),
        ("/a/2020/t2m_01.nc /a/2021/t2m_02.nc", "/a/*/t2m_*.nc"),
        ("/a/jan.nc /a/feb_2.nc", "/a/*.nc"),
        ("/a[1]/x1.nc /a[1]/x2.nc", "/a?1]/x*.nc"),
        ("/a/x1.nc /a/old/x2.nc", "/a/**/x*.nc"),
    ],
)
def test_a_glob_keeps_what_the_paths_share(paths, expected):
    assert glob_of(paths.encode().split()).decode() == expected


NAMES = st.text("a1_[]*?", min_size=1, max_size=4)


@given(st.lists(st.tuples(NAMES, NAMES), min_size=2, max_size=4, unique=True))
def test_a_glob_matches_its_paths(named):
    paths = [f"/{folder}/{name}" for folder, name in named]
    glob = glob_of([path.encode() for path in paths]).decode()
    assert all(PurePosixPath(path).match(glob) for path in paths)
