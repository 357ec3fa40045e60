"""Exports of netCDF variables, as xarray, netCDF4 and ncdump see them."""

import shutil
import subprocess
import warnings
from time import sleep
from unittest import mock

import cftime
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from sds.client.export import export
from sds.client.export.times import common_units
from sds.core import native
from sds.core.errors import SdsError
from sds.models.layouts import completed
from sds.models.time_steps import series_of
from sds.proto.array_pb2 import SPEED, Box, Layout
from sds.proto.replica_pb2 import Manifest
from sds.server.inspection import inspect
from sds.server.organizer import BuildTask
from sds.server.replicas.freshness import seconds_until_settled
from support.netcdf import add, write_stations
from support.site import CORPUS, Site


def exported(folder, group=None, **options):
    path = folder.parents[2] / f"{folder.name}.nc"
    notes = export(Manifest.FromString(native.read_manifest(folder)), folder, path)
    if shutil.which("ncdump"):
        assert b"phony" not in subprocess.run(["ncdump", "-c", path], check=True, capture_output=True).stdout
    netCDF4.Dataset(path, "a").close()
    return xr.load_dataset(path, group=group, **options), " ".join(notes)


def write_model(path):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in {"time": None, "y": 4, "x": 5, "nv": 2, "site": 3, "chars": 2}.items():
            file.createDimension(name, length)
        add(file, "time", "time", np.arange(6.0), units="days since 2000-01-01", bounds="time_bounds")
        add(file, "time_bounds", "time nv", np.arange(12.0).reshape(6, 2))
        add(file, "y", "y", np.array(["a", "bé", "", "d"], object))
        add(file, "x", "time", np.arange(6) * 2)  # stored under a prefix
        add(file, "site", "site chars", np.array([[b"a", b"b"], [b"c", b""], [b"e", b"f"]]))
        add(file, "lat", "y x", np.arange(20.0).reshape(4, 5))
        add(file, "height", "", np.array(2.0))
        add(file, "crs", "", np.array(0), grid_mapping_name="latitude_longitude")
        maps = np.arange(120, dtype="i2").reshape(6, 4, 5)
        add(
            file, "t", "time y x", maps, _FillValue=7, scale_factor=0.5, coordinates="lat", grid_mapping="crs"
        )
        add(file, "rain", "time site", np.ones((6, 3)), coordinates="height")
        file.createVariable("short", "f4", ("time", "y"), fill_value=-1)
        file["short"][:2] = 3
        kind = file.createEnumType("u1", "sky", {"clear": 0, "cloudy": 1})
        file.createVariable("cover", kind, ("y",), fill_value=0)[:] = np.array([0, 1, 1, 0], "u1")
        inner = file.createGroup("run/inner")
        inner.createDimension("level", 2)
        add(inner, "level", "level", np.array([850, 500]))
        add(inner, "wind", "time level", np.arange(12.0).reshape(6, 2))
    return path


def test_variables_equal_those_of_the_source(site):
    path = write_model(site.folder / "a.nc")
    with h5py.File(path, "r+") as file:
        del file.attrs["_NCProperties"]  # as early versions of netCDF-4 left it
    names = ["t", "rain", "short", "cover", "x", "time", "site", "height", "lat", "run/inner/wind"]
    folders = site.replicate(*[(path, name, {"codec": SPEED}) for name in names])
    held = {Manifest.FromString(native.read_manifest(f)).dataset.name.decode(): f for f in folders}
    for name in names:
        group, _, last = name.rpartition("/")
        found, notes = exported(held["/_nc4_non_coord_x" if name == "x" else f"/{name}"], group or None)
        xr.testing.assert_identical(found[last], xr.load_dataset(path, group=group or None)[last])
        assert not notes
    found = exported(held["/t"])[0]
    assert set(found.data_vars) == {"t", "crs", "time_bounds"} and found.encoding["unlimited_dims"] == {
        "time"
    }
    assert exported(held["/run/inner/wind"])[0].time.equals(found.time.reset_coords(drop=True))


def test_coordinates_are_cut_and_sorted_with_the_replica(site):
    path, table = write_model(site.folder / "a.nc"), write_stations(site.folder / "b.nc")
    (part,) = site.replicate((path, "t", {"region": Box(start=[2, 1, 0], size=[3, 2, 4])}))
    found, expected = exported(part)[0], xr.load_dataset(path).isel(time=slice(2, 5), y=[1, 2], x=slice(4))
    assert found.t.attrs.pop("sds_region_start").tolist() == [2, 1, 0]
    for name in ("t", "time_bounds"):
        xr.testing.assert_identical(found[name], expected[name])
    (ordered,) = site.replicate((table, "/", {"sort_by": b"x"}))
    source = xr.load_dataset(table)
    xr.testing.assert_equal(exported(ordered)[0], source.isel(row=np.argsort(source.x.values, kind="stable")))


def write_step(path, number, times, lat=(1.0, 2.0, 3.0), **attributes):
    """`times` is the shape of time. With "lone" it has one value, which the variable does not name."""
    shape = () if times == "lone" else times
    time = "" if times == () else "time"
    with netCDF4.Dataset(path, "w") as file:
        for name, length in {"lat": 3, "nv": 2, **({"time": None} if time else {})}.items():
            file.createDimension(name, length)
        values = np.arange(np.prod(shape, dtype=int), dtype="i4").reshape((1,) if times == "lone" else shape)
        units = f"{('days', 'hours')[number % 2]} since 200{number}-03-01"
        add(file, "time", time, values, units=units, bounds="edges")
        add(file, "edges", f"{time} nv", np.stack([values, values + 1], -1))
        add(file, "lat", "lat", np.array(lat))
        stored = np.random.default_rng(number).integers(0, 4, (*shape, 3), "i2")
        named = {"coordinates": "time"} if times == () else {}
        add(file, "t", "time lat" if shape else "lat", stored, **attributes, **named)
    return path


def merged(site, paths, *options):
    site.sds("reorganize", *paths, "--dataset", "t", *options)
    (folder,) = site.home.replicas.iterdir()
    return folder


@pytest.mark.parametrize("times", [[(1,), (3,), (2,)], [(4,)] * 3, [()] * 3, ["lone"] * 3], ids=str)
def test_steps_are_joined_and_unpacked(site, times):
    paths = [
        write_step(site.folder / f"s{n}.nc", n, shape, scale_factor=0.1 + n, add_offset=5.0, _FillValue=n)
        for n, shape in enumerate(times)
    ]
    folder = merged(site, paths, *["--tile", "2,3,2"] * (times[0] == (4,)))
    found = exported(folder)[0]
    expected = xr.concat(map(xr.load_dataset, paths), "time", data_vars="all")
    for name in ("t", "edges"):
        xr.testing.assert_identical(found[name], expected[name])
    said = site.sds("export", folder.name, "~/out.nc", HOME=str(site.folder)).stderr
    assert "Unpacked /t to float64" in said and "scale_factor" in said and "Converted /time to hours" in said
    assert (site.folder / "out.nc").exists()


def test_steps_that_agree_stay_packed(site):
    paths = [
        write_step(site.folder / f"s{n}.nc", 0, (2,), scale_factor=0.5, comment=str(n)) for n in range(2)
    ]
    found, notes = exported(merged(site, paths))
    xr.testing.assert_equal(found.t, xr.concat([xr.load_dataset(path).t for path in paths], "step"))
    assert found.t.encoding["dtype"] == "i2" and "differ in comment" in notes and "Unpacked" not in notes


def test_steps_that_mean_different_things_are_refused(site):
    paths = [write_step(site.folder / f"s{n}.nc", n, (1,), units=u) for n, u in enumerate(["K", "degC"])]
    with pytest.raises(SdsError, match=r"units 'K' in .*s0.nc:/t but 'degC' in"):
        exported(merged(site, paths))


def test_steps_on_different_grids_are_written_without_coordinates(site):
    paths = [write_step(site.folder / f"s{n}.nc", n, (1,), lat=(1.0, 2.0, 3.0 + n)) for n in range(2)]
    said = site.sds("export", merged(site, paths).name, "out.nc").stderr
    assert "Left out the dimensions and coordinates" in said and "/lat differs" in said
    found = xr.load_dataset(site.folder / "out.nc")
    assert list(found.variables) == ["t"]
    assert found.t.values.tolist() == [xr.load_dataset(path).t.values[0].tolist() for path in paths]


def test_what_netcdf_masks_stays_missing_in_unpacked_steps(site):
    def scaled(**attributes):
        return [{"scale_factor": 0.5 + n, **attributes} for n in range(2)]

    cases = {
        "default": ("i2", scaled()),
        "real": ("f4", scaled()),
        "byte": ("u1", scaled()),
        "unfilled": ("u2", scaled()),
        "filled": ("i2", scaled(_FillValue=1)),
        "range": ("i2", scaled(valid_range=np.array([2, 100], "i2"), valid_max=np.int16(3))),
        "least": ("i2", scaled(valid_min=np.int16(2))),
        "inexact": ("i2", scaled(valid_max=2.5)),
        "unsigned": ("i1", scaled(_Unsigned="true", valid_range=np.array([2, -2], "i1"))),
        "most": ("i4", [{"valid_max": np.int32(n)} for n in (2, 100)]),
        "epoch": ("i4", [{"units": f"days since 2000-01-0{n}"} for n in (1, 2)]),
    }
    paths = [site.folder / f"s{n}.nc" for n in range(2)]
    for n, path in enumerate(paths):
        with netCDF4.Dataset(path, "w") as file:
            file.createDimension("x", 5)
            for name, (kind, steps) in cases.items():
                attributes = dict(steps[n])
                fill = attributes.pop("_FillValue", False if name == "unfilled" else None)
                variable = file.createVariable(name, kind, ("x",), fill_value=fill)
                variable[:] = np.array([1, 2, 50, 120, netCDF4.default_fillvals[kind]], kind)
                variable.setncatts(attributes)
            add(file, "t", "x", np.arange(5, dtype="i2"), coordinates=" ".join(cases), **cases["range"][1][n])
    said = site.sds("export", merged(site, paths).name, "out.nc").stderr
    assert "Values of /t that are netCDF's default fill value or outside the valid range became NaN" in said
    for name in ("t", *cases):
        with netCDF4.Dataset(site.folder / "out.nc") as file:
            found = file[name][:].filled(np.nan)
        for n, path in enumerate(paths):
            with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
                expected = file[name][:].astype("f8").filled(np.nan) + n * (name == "epoch")
            np.testing.assert_array_equal(found[n], expected, name)


def test_steps_in_groups_keep_the_coordinates_that_move(site):
    with netCDF4.Dataset(path := site.folder / "a.nc", "w") as file:
        file.createDimension("ship", 2)
        for n in range(3):
            group = file.createGroup(f"s{n}")
            add(group, "time", "", np.array(n + 0.5), units="days since 2000-01-01", calendar="360_day")
            add(group, "port", "ship", np.array(["a" * n, "b"], object))
            add(group, "lat", "ship", np.array([n, 2], "i2"), scale_factor=n + 1.0)
            add(group, "t", "ship", np.array([n, 9], "f4"), coordinates="time port lat", missing_value=n % 2)
    site.sds("reorganize", path, "--dataset", "s*/t")
    found, notes = exported(next(site.home.replicas.iterdir()), "s0")
    steps = [xr.load_dataset(path, group=f"s{n}").t for n in range(3)]
    xr.testing.assert_identical(found.t, xr.concat(steps, "time", coords="all"))
    assert "Unpacked /s0/lat" in notes and "Unpacked /s0/t" in notes


def test_records_are_sorted_with_their_coordinate(site):
    records = np.array([(3.0, 0), (1.0, 1), (2.0, 2)], np.dtype([("e", "f8"), ("n", "i4")], align=True))
    with netCDF4.Dataset(path := site.folder / "a.nc", "w") as file:
        file.createDimension("id", None)
        add(file, "id", "id", np.array([10, 11, 12]))
        file.createVariable("hits", file.createCompoundType(records.dtype, "hit"), ("id",))[:] = records
    found = exported(*site.replicate((path, "hits", {"sort_by": b"e"})))[0]
    assert (found.id.values.tolist(), found.hits.values.tolist()) == (
        [11, 12, 10],
        records[[1, 2, 0]].tolist(),
    )


@pytest.mark.parametrize("size", [(3, 2, 2), (3, 4, 1)])
def test_a_part_of_merged_steps_has_its_own_times(site, size):
    paths = [write_step(site.folder / f"s{n}.nc", n, (4,), scale_factor=n + 1.0) for n in range(3)]
    start = (0, 4 - size[1], 1)
    sleep(seconds_until_settled(datasets := [inspect(bytes(path), b"t") for path in paths]))
    series = series_of(datasets, new_axis=True)
    layout = completed(Layout(tile=[2, 2, 1]), series.dataset)._replace(start=start, size=size)
    with mock.patch("support.site.BuildTask", return_value=BuildTask(series, layout)):
        (folder,) = site.replicate((paths[0], "t", {}))
    with mock.patch("sds.client.export.copying._BLOCK_BYTES", 1):
        found = exported(folder)[0]
    parts = [xr.load_dataset(path).t[start[1] :, 1 : 1 + size[2]] for path in paths]
    xr.testing.assert_equal(found.t, xr.concat(parts, "time"))


def test_steps_in_plain_hdf5_groups_are_unpacked_too(site):
    with h5py.File(site.folder / "a.h5", "w") as file:
        for n in range(3):
            file.create_dataset(f"s{n}/t", data=np.array([1, 2], ">i2")).attrs["scale_factor"] = n + 1.0
    site.sds("reorganize", "a.h5", "--dataset", "s*/t")
    site.sds("export", site.listed("replicas")[0]["id"], "out.h5")
    with h5py.File(site.folder / "out.h5") as file:
        assert (list(file["s0"]), file["s0/t"][...].tolist()) == (["t"], [[1, 2], [2, 4], [3, 6]])
        assert "scale_factor" not in file["s0/t"].attrs


@pytest.mark.parametrize(
    "calendar", ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]
)
def test_units_of_time_convert_as_in_cftime(calendar):
    units = ["days since 1500-2-28", "hours since 1900-03-01T06:30:00Z", "s since 2000-02-28 01:00:00 -02:30"]
    common, conversions = common_units(units, calendar)
    for text, (factor, shift) in zip(units, conversions, strict=True):
        assert cftime.num2date(50 * factor + shift, common, calendar) == cftime.num2date(50, text, calendar)
    assert common_units(["months since 2000-01-01", "months since 2001-01-01"], calendar) is None


@pytest.mark.skipif(not CORPUS.is_dir(), reason="there is no corpus beside the checkout")
@pytest.mark.filterwarnings("ignore")
def test_public_files(tmp_path):
    sources = {
        str(path.resolve()): xr.load_dataset(path) for path in filter(h5py.is_hdf5, CORPUS.rglob("*.nc"))
    }
    wanted = [(path, name, {}) for path, source in sources.items() for name in list(source.data_vars)[-2:]]
    folders = Site(tmp_path).replicate(*wanted)
    assert len(folders) == len(wanted) > 8
    for folder in folders:
        dataset = Manifest.FromString(native.read_manifest(folder)).dataset
        name = dataset.name.decode()[1:]
        xr.testing.assert_identical(exported(folder)[0][name], sources[dataset.source.path.decode()][name])
