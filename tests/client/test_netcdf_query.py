"""netCDF's names and packed values in queries, and in the commands that take a variable."""

import os
import warnings
from unittest import mock

import numpy as np
import pytest
import xarray as xr

from sds.client import SdsError, query
from sds.client.export import export
from sds.client.queries.decoding import StoredValuesWarning
from sds.client.queries.stored import StoredColumns
from sds.core import native
from sds.proto.replica_pb2 import Manifest
from sds.server import inspection
from support.netcdf import ROWS, write_stations
from support.site import Site

pytestmark = pytest.mark.filterwarnings("ignore:variable 'count' has multiple fill values")


@pytest.fixture(scope="module")
def stations(tmp_path_factory):
    """One file, and a home for each way of answering."""
    path = write_stations(tmp_path_factory.mktemp("stations") / "a.nc", ROWS, labels=False)
    sites = {way: Site(tmp_path_factory.mktemp(way)) for way in ("scan", "sorted", "bounds", "released")}
    sites["sorted"].replicate(*[(path, "/", {"sort_by": key, "tile": [20]}) for key in (b"x", b"t", b"byte")])
    sites["bounds"].replicate(*[(path, name, {"tile": [2]}) for name in ("x", "t", "byte", "count")])
    describe = inspection._describe_group

    def as_released(*arguments):
        """Version 0.1 took every dataset for a column, under its stored name."""
        with mock.patch.object(inspection, "variables_among", lambda datasets: {n: n for n in datasets}):
            table = describe(*arguments)
        table.members_are_variables = False
        for member in table.members:
            member.ClearField("packed_by")
        return table

    with mock.patch.object(inspection, "_describe_group", as_released):
        keys = (b"_nc4_non_coord_x", b"x", b"t")
        sites["released"].replicate(*[(path, "/", {"sort_by": key, "tile": [20]}) for key in keys])
    with sites["released"].catalog() as catalog, catalog.transaction() as database:
        database.put(b"version", b"1")
    sites["released"].sds("status")  # its server migrates the home
    return path, sites


def asked(site, *arguments, route="always", **options):
    """The result, and how many rows came from replicas."""
    with (
        mock.patch.dict(os.environ, SDS_HOME=str(site.home.root), SDS_ROUTE=route),
        mock.patch.object(StoredColumns, "read", autospec=True, side_effect=StoredColumns.read) as read,
        warnings.catch_warnings(action="error", category=StoredValuesWarning),
    ):
        result = query(*arguments, **options)
    return result, sum(end - first for call in read.call_args_list for first, end in call.args[2])


@pytest.mark.parametrize("way", ["scan", "sorted", "bounds", "released"])
def test_decoded_queries_equal_xarray(stations, way):
    path, sites = stations
    table = {name: variable.values for name, variable in xr.load_dataset(path).variables.items()}
    x, t, byte, count = (table[name] for name in ("x", "t", "byte", "count"))
    for where, mask in {
        "x > 1": x > 1,
        "t > 7": t > 7,
        "not t < 99": np.isnan(t),
        "t != t": np.isnan(t),
        "120 < byte < 135": (byte > 120) & (byte < 135),
        "not byte >= 3": ~(byte >= 3),
        "count < 3": count < 3,
    }.items():
        result, read = asked(sites[way], path, "/", where, decode=True)
        assert mask.any() and result.keys() == table.keys() and (read > 0) == (way != "scan")
        for name, values in result.items():
            np.testing.assert_array_equal(values, table[name][mask], strict=True)


@pytest.mark.parametrize("way", ["scan", "sorted", "bounds", "released"])
def test_stored_values_are_compared_with_a_warning(stations, way):
    path, sites = stations
    stored = xr.load_dataset(path, mask_and_scale=False)
    for name, column in [("/", "x"), ("x", "x"), ("/", "_nc4_non_coord_x")]:
        result, _ = asked(sites[way], path, name, f"{column} > 1", [column])
        assert np.array_equal(result[column], stored.x.values[stored.x.values > 1])
    with (
        mock.patch.dict(os.environ, SDS_HOME=str(sites[way].home.root)),
        pytest.warns(StoredValuesWarning, match="numbers of t, without applying scale_factor"),
    ):
        assert len(query(path, "/", "t > 45", ["x"])["x"]) == (stored.t.values > 45).sum()
    with pytest.raises(SdsError, match="no column 'row'"):
        asked(sites[way], path, "/", "row == 0")
    with pytest.raises(SdsError, match="only a dimension"):
        asked(sites[way], path, "row", "row == 0")


@pytest.mark.parametrize("way", ["sorted", "released"])
def test_sorted_replicas_spare_rows_and_are_exported(stations, way, tmp_path):
    path, sites = stations
    for where in ("x > 2", "t > 7.5"):
        assert 0 < asked(sites[way], path, "/", where, decode=True, route="auto")[1] < ROWS / 10
    source = xr.load_dataset(path)
    for folder in sites[way].home.replicas.iterdir():
        export(Manifest.FromString(native.read_manifest(folder)), folder, tmp_path / "out.nc")
        found = xr.load_dataset(tmp_path / "out.nc")
        found, expected = (each.isel(row=np.argsort(each.x.values)) for each in (found, source))
        xr.testing.assert_equal(found, expected)


def test_the_warning_needs_no_hdf5_when_a_sorted_replica_answers(stations):
    path, sites = stations
    said = sites["sorted"].sds("query", path, "/", "t > 45", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "Warning: the query used the stored numbers of" in said and "numpy" in said and "h5py" not in said


def test_the_command_decodes_and_expands_the_home_folder(stations, site):
    path = stations[0]
    (site.folder / "own").mkdir()
    (site.folder / "own/a.nc").symlink_to(path)
    said = site.sds(
        "query", "~/a.nc", "t", "t > 7", "--decode", "--output=~/o.npz", HOME=f"{site.folder}/own"
    )
    t = xr.load_dataset(path).t.values
    assert np.array_equal(np.load(site.folder / "own/o.npz")["t"], t[t > 7]) and "Warning" not in said.stderr


def test_commands_take_and_show_netcdf_names(site):
    path = write_stations(site.folder / "a.nc")
    with inspection.inspector(bytes(path)) as find:
        assert [each.name for each in find(b"x*")] == [b"/_nc4_non_coord_x"]
        with pytest.raises(SdsError, match=r"has no dataset /r\*"):
            find(b"r*")
    with pytest.raises(SdsError, match="has /row only as a dimension") as refused:
        inspection.inspect(bytes(path), b"row")
    assert "_nc4" not in str(refused.value)
    assert "a.nc:/x: " in site.sds("hint", path, "--dataset", "x", "--shape", "2000").stdout
    site.sds("reorganize", path, "--dataset", "/", "--sort-by", "x")
    site.sds("reorganize", path, "--dataset", "x")
    listing = site.sds("replicas").stdout
    assert "sorted by x" in listing and "a.nc:/x " in listing and "_nc4" not in listing
    assert [replica["shape"] for replica in site.listed("replicas")] == [[ROWS]] * 2
