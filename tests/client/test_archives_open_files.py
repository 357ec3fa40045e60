"""Under SDS, a Dataset keeps the files open that it would without, and sees the writes that it would."""

import shutil

import h5py
import hdf5plugin
import numpy as np
import pytest
import xarray as xr

from sds.core.home import records
from support.archives import write_day, write_days
from support.originals import settle
from support.random_archives import SCATTERINGS, write_scattered
from support.site import python

HELPERS = """
    import fcntl, glob, netCDF4, subprocess, warnings, xarray as xr
    warnings.simplefilter("ignore")
    days = sorted(glob.glob("days/*.nc"))
    def by_backend(paths):
        is_sds = "LD_PRELOAD" in os.environ
        return xr.open_dataset(paths, engine="sds", cache=False) if is_sds else xr.open_mfdataset(paths)
    def attempt(work):
        try:
            print(work())
        except OSError as error:
            print(type(error).__name__)
    def is_locked(path, call):
        code = f"import fcntl; fcntl.{call}(open({path!r}, 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        return subprocess.run([sys.executable, "-S", "-c", code], capture_output=True).returncode != 0
"""


def compare_on_copies(site, code, **environment):
    """The program changes its files. Under SDS it finds them remembered."""
    original = shutil.copytree(site.folder / "days", site.folder / "original")
    expected = site.plain(python(HELPERS + code), **environment).stdout
    shutil.rmtree(site.folder / "days")
    shutil.copytree(original, site.folder / "days")
    before = "    __import__('time').sleep(0.15); xr.open_mfdataset(days).close(); by_backend(days).close()\n"
    done = site.run(python(HELPERS + before + code), "original", **environment)
    assert done.stdout == expected
    return done


@pytest.mark.parametrize("locking", ["TRUE", "FALSE"])
def test_an_input_cannot_be_overwritten_until_it_is_closed(site, locking):
    write_days(site.folder / "days", 2)
    code = """
    for opening in xr.open_mfdataset, by_backend:
        archive = opening(days)
        attempt(lambda: archive.to_netcdf(days[0]))
        attempt(lambda: netCDF4.Dataset(days[1], "a"))
        print(is_locked(days[0], "flock"), archive.t[:, 1, 2].values)
        archive.close()
        attempt(lambda: netCDF4.Dataset(days[1], "a").close())
        archive.t[0].load()
        attempt(lambda: archive.to_netcdf(days[0]))
        del archive
    """
    done = compare_on_copies(site, code, HDF5_USE_FILE_LOCKING=locking)
    assert done.stdout.splitlines()[0] == "PermissionError"
    assert done.report["open_mfdataset"] == {"served": 2} and done.accelerated


def test_of_more_files_than_the_cache_holds_the_last_used_are_open(site):
    write_days(site.folder / "days", 5)
    code = """
    xr.set_options(file_cache_maxsize=2)
    archive = xr.open_mfdataset(days)
    print([is_locked(day, "flock") for day in days])
    archive.t[4].load()
    print([is_locked(day, "flock") for day in days])
    """
    done = compare_on_copies(site, code)
    assert done.stdout == "[False, False, False, True, True]\n[False, True, False, False, True]\n"
    assert done.report["open_mfdataset"] == {"served": 2}


def test_a_slice_that_is_read_at_once_leaves_the_files_open_that_dask_would(site):
    write_days(site.folder / "days", 14, steps=9, chunksizes=(1, 15, 40))
    code = """
    import dask
    dask.config.set(scheduler="synchronous"), xr.set_options(file_cache_maxsize=5)
    t = xr.open_mfdataset(days).t
    for index in np.s_[:, 3, 5], np.s_[20:100:3, :, 2], np.s_[::-2, 14:17, :2], np.s_[70:90, 1, 1]:
        t[index].load()
        held = set(map(os.path.realpath, glob.glob("/proc/self/fd/*")))
        print([day for day in days if os.path.realpath(day) in held])
    """
    assert (
        site.compare(python(HELPERS + code), "original").accelerated <= (4 + 3) * 14
    )  # and not for each task


@pytest.mark.parametrize("locking", ["TRUE", "FALSE"])
def test_the_programs_own_unflushed_write_is_seen(site, locking):
    write_days(site.folder / "days", 5)
    code = """
    xr.set_options(file_cache_maxsize=2)
    earlier = xr.open_mfdataset(days), by_backend(days)
    file = netCDF4.Dataset(days[0], "a")
    file["t"][0] = 280
    for archive in *earlier, xr.open_mfdataset(days), by_backend(days):
        print(archive.t[:, 1, 2].values[0].round(), archive.t[0, 1, 2].values.round())
    """
    done = compare_on_copies(site, code, HDF5_USE_FILE_LOCKING=locking)
    assert done.stdout == "280.0 280.0\n" * 4
    assert done.report["open_mfdataset"] == {"served": 2, "file_unavailable": 1}


def test_a_file_that_grows_under_its_reader_where_nothing_is_locked(site):
    write_days(site.folder / "days", 2)
    code = """
    archive = xr.open_mfdataset(days)
    with h5py.File(days[1], "r+") as file:
        file["more"] = np.arange(9999)
    print(archive.t[:, 1, 2].values)
    """
    assert compare_on_copies(site, code, HDF5_USE_FILE_LOCKING="FALSE").report["open_mfdataset"] == {
        "served": 2
    }


@pytest.mark.parametrize("name", ["days/day.nc", "moved"])
def test_a_read_leaves_the_programs_posix_lock(site, name):
    write_day(site.folder / "days" / "day.nc", 0)
    code = f"""
    archive = xr.open_mfdataset(days)
    fcntl.lockf(file := open(days[0]), fcntl.LOCK_SH)
    os.rename(days[0], {name!r})
    print(archive.t[:, 1, 2].values, is_locked({name!r}, "lockf"))
    """
    assert compare_on_copies(site, code).stdout.endswith("True\n")


def test_a_filter_that_netcdf4_lacks_fails_the_read(site):
    with h5py.File(site.folder / "a.nc", "w") as file:
        file.create_dataset("a", data=np.zeros((4, 500)), **hdf5plugin.Bitshuffle())
    settle()
    code = """
    try:
        print(xr.open_mfdataset(["a.nc"]).a.values.sum())
    except RuntimeError as error:
        print(error)
    """
    assert "NetCDF" in site.compare(python(HELPERS + code), "original").stdout


def test_files_whose_data_lies_in_others_are_left_to_xarray(site):
    for how in SCATTERINGS:
        write_scattered(site.folder / how, how)
    settle()
    code = f"""
    for how in {SCATTERINGS}:
        os.chdir(how)
        for value in 5, 6:
            with open("outside", "r+b") as file:
                file.seek(-8, os.SEEK_END), file.write(np.float64(value).tobytes())
            for opening in xr.open_mfdataset, by_backend:
                with opening("*.nc") as archive:
                    assert archive.y[-1] == value
        os.chdir("..")
    """
    assert site.run(python(HELPERS + code)).report["open_mfdataset"] == {"data_in_other_files": 6}


def test_gaps_in_a_variable_that_several_files_have_are_filled_at_the_read(site):
    for name, depth in ("a", [np.nan, 2]), ("b", [7, 2.0]), ("c", [7, np.nan]):
        xr.Dataset({name: ("x", [0, 1]), "depth": ("x", depth)}, {"x": [0, 1]}).to_netcdf(
            site.folder / f"{name}.nc"
        )
    settle()
    code = """
    def write(value):
        with netCDF4.Dataset("b.nc", "a") as file:
            file["depth"][:] = value
    write([7, 2]), __import__("time").sleep(0.15)
    (archive := xr.open_mfdataset("?.nc", compat="no_conflicts")).close()
    write(9), print(archive.depth.values)
    """
    done = site.compare(python(HELPERS + code), "auto")
    assert done.stdout == "[9. 2.]\n"
    assert done.report["open_mfdataset"] == {"served": 1}


def test_a_merged_coordinate_keeps_all_its_files_from_being_overwritten(site):
    for name in "ab":
        xr.Dataset({name: ("x", [0, 1])}, {"x": [0, 1], "height": ("x", [2.0, 3.0])}).to_netcdf(
            site.folder / f"{name}.nc"
        )
    settle()
    code = """
    part = xr.open_mfdataset("?.nc", compat="no_conflicts")[["a"]]
    __import__("gc").collect()
    attempt(lambda: part.to_netcdf("b.nc"))
    """
    done = site.compare(python(HELPERS + code), "auto")
    assert (done.stdout, done.report["open_mfdataset"]) == ("PermissionError\n", {"served": 1})


def test_a_time_that_cannot_be_decoded_fails_the_read_as_it_would(site):
    xr.Dataset({"when": ("x", [0, 1e30, 2], {"units": "days since 2000-01-01"})}).to_netcdf(
        site.folder / "a.nc"
    )
    settle()
    code = """
    try:
        xr.open_mfdataset("a.nc").when[1:].values
    except Exception as error:
        print(type(error).__name__)
    """
    done = site.compare(python(HELPERS + code), "auto")
    assert (done.stdout, done.report["open_mfdataset"]) == ("OverflowError\n", {"served": 1})


def test_records_of_the_first_version_are_not_read_but_removed(site):
    write_days(site.folder / "days", 2)
    command = python(HELPERS + "    print(xr.open_mfdataset(days).t[:, 1, 2].values)")
    expected = site.run(command).stdout
    current = set(site.home.archives.iterdir())
    assert {path.suffix for path in current} == {f".files{records._VERSION}", f".dataset{records._VERSION}"}
    for path in current:
        path.rename(path.with_suffix(f"{path.suffix[:-1]}1"))
    assert site.run(command).stdout == expected
    assert set(site.home.archives.iterdir()) == current


def test_strings_of_a_file_that_the_program_has_open_are_left_to_xarray(site):
    """HDF5 would crash at xarray's own open, had SDS read them and then closed the file."""
    for day in range(2):
        variables = {"t": ("time", [1.0]), "label": ("x", np.array(["a", str(day)], object))}
        xr.Dataset(variables, {"time": [day]}).to_netcdf(site.folder / f"{day}.nc")
    code = """
    held = xr.open_dataset("0.nc", chunks={})
    print(held.label.values)
    try:
        xr.open_mfdataset("?.nc", compat="equals", data_vars="minimal")
    except ValueError as error:
        print(error)
    """
    done = site.compare(python(HELPERS + code), "auto")
    assert "conflicting values" in done.stdout and done.report["open_mfdataset"] == {"failed": 1}


def test_a_dataset_that_outlives_the_interpreter_ends_in_silence(site):
    write_days(site.folder / "days", 3)
    code = """
    import ctypes
    held = xr.open_mfdataset(days)
    print(held.t.values.sum())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))  # as a library that never lets go of it
    """
    done = site.compare(python(HELPERS + code), "auto")
    assert done.report["open_mfdataset"] == {"served": 1}
