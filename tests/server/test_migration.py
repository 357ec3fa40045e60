"""Homes of the first release. test_released.py opens one with replicas of every kind."""

import shutil
import signal
from contextlib import closing

import numpy as np
import pytest
import xarray as xr

from sds.client import query
from sds.proto import model_pb2 as pb
from sds.server.catalog import ONLY, VERSION, Catalog
from sds.server.migration import migrate
from sds.server.replicas.folders import manifest_in
from sds.server.settings import Settings
from support.compilers import compile_c
from support.data import read_series, write_maps
from support.model import COEFFICIENTS
from support.netcdf import ROWS, write_stations
from support.releases import COMMITS, then_and_now
from support.site import Site, python

pytestmark = [
    pytest.mark.xdist_group("migration"),
    pytest.mark.filterwarnings("ignore:variable 'count' has multiple fill values"),
]
QUERY = """
    from sds.client import query
    print(query(sys.argv[1], "/", "t > 7", ["x"], decode=True)["x"].tolist())
"""
MIGRATE = """
    from sds.core.home.paths import Home
    from sds.server.catalog import Catalog
    from sds.server.migration import migrate
    from sds.server.settings import Settings

    catalog = Catalog((home := Home.from_environment()).catalog)
    os.environ["FAIL_BELOW"] = str(home.root)  # only now, as opening fills the log with hundreds of writes
    migrate(home, catalog, Settings())
"""


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    """Its home has a sorted netCDF group, a pattern in the catalog, and another in the spool."""
    old, _ = then_and_now(tmp_path_factory.mktemp("first"), COMMITS[0])
    (old.folder / "data").mkdir()
    stations = write_stations(old.folder / "data" / "a.nc", ROWS, labels=False)
    taken_in, spooled = (write_maps(old.folder / name) for name in ("a.h5", "b.h5"))
    old.run(read_series(taken_in))
    old.sds("reorganize", stations, "--dataset", "/", "--sort-by", "_nc4_non_coord_x", "--tile", "20")
    old.sds("patterns")
    old.run(read_series(spooled))
    return old


@pytest.fixture
def stations(first_release):
    return first_release.folder / "data" / "a.nc"


def copy_of(old, folder):
    shutil.copytree(old.home.root, folder / "home")
    return Site(folder, calibrated=False)


@pytest.fixture
def site(first_release, tmp_path):
    return copy_of(first_release, tmp_path)


def queries_redirected(site, stations):
    table, done = xr.load_dataset(stations), site.run(python(QUERY, stations))
    assert done.stdout.strip() == str(table.x.values[table.t.values > 7].tolist())
    return done.redirected


def version_of(site):
    with site.catalog() as catalog:
        return catalog.version


def test_a_group_answers_queries_once_its_members_have_netcdfs_names(site, stations):
    assert (queries_redirected(site, stations), version_of(site)) == (0, 1)
    assert [each["sort_by"] for each in site.listed("replicas")] == ["x"]
    assert (queries_redirected(site, stations), version_of(site)) == (1, VERSION)
    assert "1 of 1 replicas are sound" in site.sds("verify").stdout
    assert not (site.home.run / "server.lock").exists()


def test_a_source_that_cannot_be_reached_keeps_its_replica_for_the_next_start(site, stations):
    away = stations.parent.rename(stations.parent.with_name("away"))
    try:
        assert len(site.listed("replicas")) == 1 and version_of(site) == 1
    finally:
        away.rename(stations.parent)
    site.sds("status")
    assert (queries_redirected(site, stations), version_of(site)) == (1, VERSION)


def test_the_model_gets_every_feature_and_patterns_get_their_places(site):
    site.sds("status")
    with site.catalog() as catalog:
        (model,), usages = catalog.calibration.get(ONLY).models, catalog.usages.rows()
    known, added = np.split(model.coefficients, [pb.DIRECT_INFLATED_BYTES])
    assert list(known) == COEFFICIENTS[: len(known)]
    # The queue of a job's other ranks costs nothing, as these models charge for it by contention.
    assert added * 1e9 == pytest.approx([0.6, 0.8, 1.5, 4.5, 320_000, 0, 0, 0, 0])
    places = [[axis.places.bit_count() for axis in usage.patterns[0].axes] for usage in usages]
    assert places == [[0, 64, 64]] * 2


def migrated(site):
    """All that the home then holds, apart from times and traced queries."""
    with closing(Catalog(site.home.catalog)) as catalog:
        migrate(site.home, catalog, Settings())
        replicas = catalog.replicas.rows()
        assert [each.manifest for each in replicas] == list(map(manifest_in, site.home.replicas.iterdir()))
        patterns = [
            (round(pattern.reads), [axis.places for axis in pattern.axes])
            for usage in catalog.usages.rows()
            for pattern in usage.patterns
            if not pattern.key_shares
        ]
        files = sorted(path.name for path in site.home.replicas.rglob("*"))
        stored = catalog.calibration.rows(), catalog.route_terms.rows()
        return catalog.version, replicas, patterns, files, stored


def test_a_crash_at_any_write_sync_or_rename_loses_nothing(first_release, stations, tmp_path, monkeypatch):
    library = compile_c("failing", tmp_path, "none", ["-shared", "-fPIC"])
    table, expected = xr.load_dataset(stations), migrated(copy_of(first_release, tmp_path / "whole"))
    monkeypatch.setenv("SDS_ROUTE", "always")
    for number in range(1, 100):
        site = copy_of(first_release, tmp_path / str(number))
        faults = {
            "FAIL_AT": str(number),
            "FAIL_COUNTER": str(site.folder / "count"),
            "FAIL_BY_SIGKILL": "1",
        }
        status = site.plain(python(MIGRATE), status=None, LD_PRELOAD=str(library), **faults).returncode
        monkeypatch.setenv("SDS_HOME", str(site.home.root))
        found = query(stations, "/", "t > 7", ["x"], decode=True)["x"]
        assert np.array_equal(found, table.x.values[table.t.values > 7])
        assert migrated(site) == expected, number
        if status != -signal.SIGKILL:
            break
    assert status == 0 and number > 10


@pytest.mark.parametrize("commit", COMMITS[:2])
def test_servers_of_the_two_versions_never_share_a_home(tmp_path, commit):
    old, new = then_and_now(tmp_path, commit)
    old.sds("server", "start")
    try:
        assert "a server of an earlier release runs" in new.refusal("server", "run")
    finally:
        assert "Stopped" in new.sds("server", "stop").stdout
    assert not new.listed("status")["running"]
    assert "is from a later release of SDS" in old.refusal("status")
    assert not new.listed("status")["running"]


def test_a_home_of_a_later_release_is_refused_and_left_whole(served, maps):
    def files():
        home = served.home
        folders = home.replicas, home.routes, home.spool
        return {path: path.stat().st_mtime_ns for folder in folders for path in folder.rglob("*")}

    served.run(read_series(maps))
    with served.catalog() as catalog, catalog.transaction() as database:
        database.put(b"version", b"%d" % (VERSION + 1))
    before = files()
    for command in (["optimize"], ["server", "run"]):
        assert f"{served.home.root} is from a later release of SDS; upgrade" in served.refusal(*command)
    assert files() == before and not list(served.home.catalog.glob("damaged-*"))
