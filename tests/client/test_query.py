import csv
import operator
import os
from unittest import mock

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sds.client import SdsError, query
from sds.client.queries.stored import StoredColumns
from sds.proto.array_pb2 import SPEED
from support.data import flip
from support.site import CORPUS, Site
from support.tables import ROWS, awkward_columns, write_tables

COLUMNS = awkward_columns()
SYMBOLS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
NUMBERS = [
    0,
    -0.0,
    0.1,
    1,
    -1.5,
    3,
    4.5,
    30,
    2**53,
    2**53 + 1,
    2**63,
    -(2**63),
    1e300,
    np.inf,
    -np.inf,
    np.nan,
]
NAMES = st.sampled_from(["e", "e", "x", "h", "id", "u", "step", "same"]).map(
    lambda name: (name, COLUMNS[name])
)
OPERANDS = st.one_of(st.sampled_from(NUMBERS).map(lambda number: (repr(number), number)), NAMES)


@st.composite
def comparisons(draw):
    sides = [draw(OPERANDS), draw(NAMES), draw(OPERANDS)][
        draw(st.sampled_from([slice(2), slice(1, 3), slice(3)]))
    ]
    text, mask = sides[0][0], True
    for (_, left), (name, right) in zip(sides, sides[1:], strict=False):  # noqa: RUF007
        symbol = draw(st.sampled_from(list(SYMBOLS)))
        with np.errstate(all="ignore"):
            text, mask = f"{text} {symbol} {name}", mask & SYMBOLS[symbol](left, right)
    return text, mask


CONDITIONS = st.recursive(
    comparisons(),
    lambda inner: st.one_of(
        st.builds(lambda a: (f"not ({a[0]})", ~a[1]), inner),
        st.builds(lambda a, b: (f"({a[0]}) and ({b[0]})", a[1] & b[1]), inner, inner),
        st.builds(lambda a, b: (f"({a[0]}) or ({b[0]})", a[1] | b[1]), inner, inner),
    ),
    max_leaves=3,
)


def assert_rows(result, mask, names=None):
    """Columns that were asked for come in that order, and no others do."""
    assert (list(result) if names else sorted(result)) == (names or sorted(COLUMNS))
    for name, values in result.items():
        assert (values.dtype, values.shape, values.tobytes()) == (
            COLUMNS[name].dtype,
            COLUMNS[name][mask].shape,
            COLUMNS[name][mask].tobytes(),
        )


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    """One file, and a home for each way of answering."""
    path = write_tables(tmp_path_factory.mktemp("query") / "tables.h5", COLUMNS)
    sites = {way: Site(tmp_path_factory.mktemp(way)) for way in ("scan", "sorted", "bounds")}
    by_key = [
        {"sort_by": key, "tile": [50], "codec": SPEED * (key == b"x")} for key in (b"e", b"x", b"id", b"h")
    ]
    sites["sorted"].replicate(
        *[(path, name, layout) for name in ("group", "records") for layout in by_key], ranks=2
    )
    columns = [
        (path, f"group/{name}", {"tile": [7 + 9 * number]}) for number, name in enumerate(list(COLUMNS)[:-1])
    ]
    sites["bounds"].replicate((path, "records", {"split_fields": True, "tile": [5]}), *columns)
    return path, sites


def using(site, route="auto"):
    return mock.patch.dict(os.environ, SDS_HOME=str(site.home.root), SDS_ROUTE=route)


def rows_read(site, *arguments, route="auto"):
    """From replicas."""
    with (
        using(site, route),
        mock.patch.object(StoredColumns, "read", autospec=True, side_effect=StoredColumns.read) as read,
    ):
        result = query(*arguments)
    return result, sum(end - first for call in read.call_args_list for first, end in call.args[2])


@pytest.mark.parametrize("way", ["scan", "sorted", "bounds"])
@given(CONDITIONS, st.sampled_from(["group", "records"]), st.sampled_from([None, ["xyz", "e"], ["tag"]]))
def test_queries_equal_the_numpy_mask(homes, way, condition, name, columns):
    path, sites = homes
    result, read = rows_read(sites[way], path, name, condition[0], columns, route="always")
    assert_rows(result, condition[1], columns)
    assert read >= condition[1].sum() if way != "scan" else read == 0


@pytest.mark.parametrize("name", ["group", "/records"])
def test_replicas_spare_most_rows(homes, name):
    path, sites = homes
    for way, where in [
        ("sorted", "5 < e < 99 and x > 0"),
        ("sorted", "x < -9 or x > 9"),
        ("bounds", "step == 7"),
    ]:
        assert 0 < rows_read(sites[way], path, name, where, ["step"])[1] < ROWS / 20
    assert rows_read(sites["sorted"], path, name, "e > 5", route="never")[1] == 0


def test_other_ways_of_writing_a_condition(homes):
    path, sites = homes
    e, flag, tag = (COLUMNS[name] for name in ("e", "flag", "tag"))
    with using(sites["sorted"]):
        assert_rows(query(path, "group", " (`e` > 1) & ~(e > 2)\n"), (e > 1) & ~(e > 2))
        assert_rows(query(path, "records", "flag and tag == '=b'"), flag & (tag == b"=b"))


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("energy > 1", "no column 'energy'; it has e, flag"),
        ("e >", "cannot parse"),
        ("e = 1", "cannot parse"),
        ("", "cannot parse"),
        ("__import__('os').mkdir('ran') or e > 1", "not a column"),
        ("e + 1 > 2", "not a column"),
        ("1 < 2", "names no column"),
        ("xyz > 0", "cannot be compared"),
        ("tag > 1", "only one of them is text"),
        ("e > 1 or " * 500 + "e > 1", "4096 bytes"),
        ("(" * 65 + "e > 1" + ")" * 65, "64 levels"),
        ("not " * 1000 + "e > 1", "64 levels"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_are_named(homes, where, words):
    with using(homes[1]["sorted"]), pytest.raises(SdsError, match=words):
        query(homes[0], "group", where)


def test_a_damaged_replica_or_a_changed_source_is_not_used(site):
    path = write_tables(site.folder / "a.h5", COLUMNS)
    (folder,) = site.replicate((path, "group", {"sort_by": b"e"}))
    intact = (folder / "tiles.0").read_bytes()
    for offset in range(0, len(intact), 200):
        flip(folder / "tiles.0", offset)
    assert_rows(rows_read(site, path, "group", "e > 5")[0], COLUMNS["e"] > 5)
    (folder / "tiles.0").write_bytes(intact)
    with using(site), h5py.File(path, "r+") as file:
        file["group/e"][:] = 0
        assert len(query(path, "group", "e > 5")["e"]) == 0


def test_output_formats(site, homes):
    mask, arguments = COLUMNS["e"] > 5, ["query", homes[0], "records", "e > 5", "--columns", "e, tag,xyz"]
    assert len(site.sds(*arguments).stdout.splitlines()) == 1 + mask.sum()
    for name in ("out.npz", "out.h5", "out.csv"):
        site.sds(*arguments, "--output", name)
    assert_rows(dict(np.load(site.folder / "out.npz")), mask, ["e", "tag", "xyz"])
    with h5py.File(site.folder / "out.h5") as file:
        assert_rows({name: file[name][...] for name in file}, mask, ["e", "tag", "xyz"])
    rows = list(csv.DictReader((site.folder / "out.csv").read_text().splitlines()))
    assert np.array_equal(np.array([row["xyz[2]"] for row in rows], "f4"), COLUMNS["xyz"][mask, 2])
    assert {row["tag"] for row in rows} == {"a", "'=b", ""}
    assert ".npz" in site.refusal(*arguments, "--output", "out.txt")
    assert "is the source" in site.refusal(*arguments, "--output", homes[0])


@pytest.mark.parametrize("name", ["group", "records"])
def test_optimize_sorts_by_the_key_that_rules_out_most(site, name):
    path = write_tables(site.folder / "a.h5", awkward_columns(300_000))
    arguments = ["query", path, name, "x > 0 and 6 < e < 99", "--columns", "id"]
    before = site.sds(*arguments).stdout
    site.sds("optimize")
    assert [replica["sort_by"] for replica in site.listed("replicas")] == ["e"]
    assert site.sds(*arguments).stdout == before
    assert site.listed("status")["redirected"] == 1
    assert "keep what there is" in site.sds("optimize").stdout


@pytest.mark.skipif(not CORPUS.is_dir(), reason="there is no corpus beside the checkout")
def test_sph_particles(site):
    path = next(CORPUS.rglob("mhd_00000.h5"))
    site.sds("reorganize", path, "--dataset", "particles", "--sort-by", "h")
    with h5py.File(path) as file:
        columns = {name: data[...] for name, data in file["particles"].items()}
    cut = float(np.quantile(columns["h"], 0.95))
    result, read = rows_read(site, path, "particles", f"h >= {cut}")
    assert 0 < read < len(columns["h"])
    assert {n: v.tobytes() for n, v in result.items()} == {
        n: v[columns["h"] >= cut].tobytes() for n, v in columns.items()
    }
