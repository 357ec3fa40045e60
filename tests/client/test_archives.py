"""The xarray backend, and `open_mfdataset` under `sds run`, as programs meet them."""

import json
import os
import re
import shutil
import sys
from itertools import product
from math import log2

import netCDF4
import numpy as np
import pytest

from support.archives import program, write_day, write_days
from support.data import flip
from support.originals import settle
from support.site import python
from support.slowfs import mounted, needs_fuse

LARGE = 120, 160
POINT = "show(open_it().t[:, 3, 5])"
STATIONS = """
    y, x = (xr.Variable("station", each) for each in np.random.default_rng(0).integers(30, size=(2, 200)))
    t = open_it().t
    show(t[:, y, x], t[2:-1, 3:9, [1, 2, 8]], t[::3, 7, ::-2], t[[1, 2, 17], 0, 0])
"""
COUNTING_OPENS = """
    import netCDF4
    class Counted(netCDF4.Dataset):
        def __init__(self, path, *arguments, **options):
            print(os.path.basename(path), file=sys.stderr)
            super().__init__(path, *arguments, **options)
    netCDF4.Dataset = Counted
"""
UNCHANGED = """
    import hashlib, xarray as xr
    def show(dataset):
        print(dataset, dataset.t.chunks, dataset.t.encoding, hashlib.sha256(dataset.t.values).hexdigest())
"""


def opened_by(site, code=POINT):
    """The files that the backend opens with netCDF4, once its result is found to be xarray's."""
    done = site.run(program(COUNTING_OPENS + "    " + code), "auto")
    assert done.stdout == site.plain(program(code)).stdout
    return done.stderr.split()


def test_only_new_and_changed_files_are_opened(site):
    days = write_days(site.folder / "days", 5)
    assert opened_by(site) == [day.name for day in days]
    assert opened_by(site) == []
    times = days[2].stat()
    with netCDF4.Dataset(days[2], "a") as file:
        file["t"].scale_factor = 2.0
    os.utime(days[2], ns=(times.st_atime_ns, times.st_mtime_ns))
    write_day(site.folder / "days" / "day_005.nc", 5, steps=2)
    days[0].unlink()
    settle()
    assert opened_by(site) == ["day_002.nc", "day_005.nc"]
    assert opened_by(site, "show(open_it(['days/day_003.nc', 'days/day_001.nc'], decode_times=True).t)") == []


def test_a_file_that_changes_after_the_open_is_not_served_from_its_replica(site):
    days = write_days(site.folder / "days", 6)
    site.sds("reorganize", *days, "--dataset", "t")
    code = """
        import netCDF4
        open_it().close()
        t = (archive := open_it(cache=False, mask_and_scale=False)).t
        before = t[:, 3, 5].values
        archive.close()
        with netCDF4.Dataset("days/day_003.nc", "a") as file:
            file.set_auto_maskandscale(False)
            file["t"][1, 3, 5] = 1234
        before[13] = 1234
        assert (t[:, 3, 5].values == before).all()
    """
    assert site.run(program(code)).fallbacks["source_changed"] == 1


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT_OFFSET"])
def test_the_unchanged_script_goes_on_reading_files_that_are_replaced_or_removed(site, kind):
    for day in range(3):
        write_day(site.folder / "days" / f"day_{day}.nc", day, kind=kind)
    code = """
    import shutil
    shutil.rmtree("copy", ignore_errors=True)
    archive = xr.open_mfdataset(shutil.copytree("days", "copy") + "/*.nc")
    os.replace("copy/day_2.nc", "copy/day_0.nc")
    show(archive)
    """
    assert site.compare(python(UNCHANGED + code)).report["open_mfdataset"] == {"served": 1}


def test_a_file_that_is_replaced_by_a_shorter_one_after_it_was_closed_is_refused(site):
    days = write_days(site.folder / "days", 3)
    write_day(site.folder / "short", 0, steps=2)
    code = """
        with open_it() as archive:
            os.replace("short", "days/day_000.nc")
        try:
            archive.t[:, 3, 5].values
        except OSError as error:
            print(error)
    """
    assert f"{days[0]} has changed since it was opened" in site.run(program(code)).stdout


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT_OFFSET"])
def test_traced_reads_get_one_replica_whatever_the_files_are_called(site, kind):
    for day, name in enumerate(["2020/jan/a", "2020/feb/b", "2020/mar/c", "2021/x/d", "2021/y/e", "1/z/f"]):
        write_day(site.folder / "days" / f"{name}.nc", 2 * day, 30 + day, kind, LARGE)
    settle()
    site.configure("payback_runs = 1e6")
    command = program(POINT, "days/*/*/*.nc")
    assert site.compare(command, "auto").accelerated >= 6
    site.sds("optimize")
    replicas = site.listed("replicas")  # at such a payback, netCDF-3's scattered times get theirs too
    (replica,) = (each for each in replicas if each["dataset"] != "/time" or kind == "NETCDF4")
    assert [os.path.split(path)[1] for path in replica["sources"]] == [f"{name}.nc" for name in "abcdef"]
    assert site.compare(command, "auto").report == {"reads": 6, "redirected": 6, "fallbacks": {}}
    done = site.compare(program(STATIONS, "days/*/*/*.nc"))
    assert done.redirected == done.report["reads"] >= 20
    assert f"{len(replicas)} of {len(replicas)} replicas are sound" in site.sds("verify").stdout


@pytest.mark.parametrize("tile", ["24,4,4", "6,4,4,4"], ids=["along time", "on a new axis"])
def test_runs_of_steps_in_a_replica_and_steps_outside_it(site, tile):
    days = write_days(site.folder / "days", 8)
    site.sds("reorganize", *days[:3], *days[4:7], "--dataset", "t", "--tile", tile)
    site.plain(program("xr.open_dataset('days/*.nc', engine='sds')"))
    done = site.compare(program(POINT))
    assert (done.redirected, done.accelerated) == (6, 2)
    assert site.compare(program(STATIONS)).redirected > 18


def test_a_growing_archive_keeps_few_replicas_and_reclaims_dead_steps(site):
    site.configure("payback_runs = 1e6\nleast_gain_percent = 0")
    site.sds("server", "start")
    command, counts = program(POINT), []
    try:
        for day in range(12):
            write_day(site.folder / "days" / f"day_{day:03}.nc", day, 12, grid=LARGE)
            if day > 1:
                site.run(command, "auto")
                site.sds("optimize")
                counts.append(len(site.listed("replicas")))
                assert 1 <= counts[-1] <= log2(day + 1) + 1
        assert site.compare(command, "always").redirected == 12
        assert sum(len(replica["sources"]) for replica in site.listed("replicas")) == 12
        for path in sorted(site.folder.glob("days/*"))[:8]:
            path.unlink()
        site.sds("optimize")
        assert sum(len(replica["sources"]) for replica in site.listed("replicas")) < 8
        assert site.compare(command, "always").redirected == 4
    finally:
        site.sds("server", "stop")


def test_dask_threads_and_a_local_cluster(site):
    days = write_days(site.folder / "days", 6)
    site.sds("reorganize", *days, "--dataset", "t")
    site.plain(program("xr.open_dataset('days/*.nc', engine='sds')"))
    code = """
        from distributed import Client
        t = open_it(chunks={"time": 4}).t
        show(t.max("time"))
        with Client(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
            show(t.min("time"), t[:, 1, 2])
    """
    done = site.run(program(code))
    assert done.stdout == site.plain(program(code)).stdout
    assert done.redirected == done.report["reads"] > 6


@pytest.mark.parametrize("flaw", ["grid", "type of time", "units"])
def test_the_file_that_does_not_combine_is_named(site, flaw):
    days, site.environment["PYTHONHASHSEED"] = write_days(site.folder / "days", 6), "0"
    if flaw == "grid":
        write_day(days[4], 4, grid=(30, 41))
    with netCDF4.Dataset(days[4], "a") as file:
        if flaw != "grid":
            file["time"].setncatts(
                {"calendar": "noleap"} if flaw == "type of time" else {"units": "days since x"}
            )
    command = program(
        "open_it(join='exact', combine='nested', concat_dim='time')" if flaw == "grid" else "open_it()"
    )
    error = [line for line in site.plain(command, status=1).stderr.splitlines() if "Error: " in line][-1]
    ours = site.run(command, status=1).stderr
    for part in error.split("Found: ")[0], error.split(". ")[-1]:  # between them, xarray prints a set
        assert part in ours and "day_004.nc" in ours.partition(part)[2]


def test_it_needs_no_preload_and_no_usable_home(site):
    write_days(site.folder / "days", 3)
    command, expected = (
        program("show(xr.open_dataset('days/*.nc', engine='sds').t)"),
        site.plain(program("show(open_it().t)")),
    )
    assert site.plain(command, SDS_LOG="log").stdout == expected.stdout
    assert (site.folder / "log").read_text().count("accelerated=yes") == 3
    for path in site.home.archives.iterdir():
        flip(path, path.stat().st_size // 2)
    assert site.plain(command).stdout == expected.stdout
    shutil.rmtree(site.home.root)
    site.home.root.touch()
    assert site.plain(command).stdout == expected.stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_a_file_that_the_user_may_no_longer_read_is_refused(site):
    code = """
        import tempfile, shutil
        folder = tempfile.mkdtemp()
        os.environ["SDS_HOME"], files = f"{folder}/home", shutil.copytree("days", f"{folder}/days") + "/*.nc"
        for name in os.listdir(f"{folder}/days"):
            os.chown(f"{folder}/days/{name}", 0, 4321), os.chmod(f"{folder}/days/{name}", 0o640)
        xr.open_dataset("days/*.nc", engine="sds").load()  # which imports all that is needed
        shutil.rmtree(f"{folder}/home"), os.chown(folder, 65534, 65534), __import__("time").sleep(0.2)
        for groups in [4321], []:
            if os.fork() == 0:
                os.setgroups(groups), os.setgid(65534), os.setuid(65534)
                __import__("sds.core.home.records").core.home.records._prepare.cache_clear()
                try:
                    print(xr.open_dataset(files, engine="sds").sizes["time"], flush=True)
                except PermissionError as error:
                    print(error.strerror, flush=True)
                os._exit(0)
            os.wait()
        print(len(os.listdir(f"{folder}/home/archives")))
        shutil.rmtree(folder)
    """
    write_days(site.folder / "days", 3)
    assert site.plain(program(code)).stdout.splitlines() == ["12", "Permission denied", "2"]


@needs_fuse
def test_a_later_open_reads_from_slow_storage_only_the_start_of_the_files_that_stay_open(site):
    write_days(site.folder / "backing" / "days", 40, grid=(2, 2))
    with mounted(site.folder / "backing", site.folder / "slow") as slow:
        command = program("""
            xr.set_options(file_cache_maxsize=5)
            print(xr.open_dataset('slow/days/*.nc', engine='sds').sizes['time'])
        """)
        site.plain(command)
        before = slow.requests()
        assert site.plain(command).stdout == "160\n"
        made = {kind: count - before[kind] for kind, count in slow.requests().items()}
    assert made["opens"] == 40 + 5 and made["reads"] <= 2 * 5, made
    assert made["metadata"] <= 40 + 20, made  # and the listing of the folder


def test_the_unchanged_script_is_served_and_the_report_says_when_not(site):
    days = write_days(site.folder / "days", 4)
    site.sds("reorganize", *days, "--dataset", "t")
    code = """
    show(xr.open_mfdataset("days/*.nc"))
    from xarray import open_mfdataset
    paths = sorted(__import__("pathlib").Path("days").glob("*"))
    show(open_mfdataset(paths, {"time": 2}, engine="netcdf4", parallel=False))
    show(xr.open_mfdataset("days/*.nc", preprocess=lambda each: each.isel(lat=0)))
    show(xr.open_mfdataset([paths[:1], paths[1:2]], combine="nested", concat_dim=["time", "member"]))
    show(xr.open_mfdataset([tuple(paths[:2])], combine="nested", concat_dim=["run", "time"]).isel(run=0))
    try:
        xr.open_mfdataset(["days/missing.nc"])
    except OSError as error:
        print(error)
    try:
        xr.open_mfdataset(paths[:2], concat_dim="time")
    except ValueError as error:
        print(error)
    """
    done = site.compare(python(UNCHANGED + code))
    reasons = {"argument_preprocess": 1, "argument_paths": 1, "file_unavailable": 1, "failed": 1}
    assert done.report["open_mfdataset"] == {"served": 3} | reasons
    assert done.redirected >= 16 + 8


def test_a_bug_is_raised_by_the_backend_and_recorded_by_the_hook(site):
    write_days(site.folder / "days", 2, steps=20)
    code = """
    from unittest import mock
    def is_raised():
        try:
            xr.open_dataset("days/*.nc", engine="sds").close()
        except TypeError as error:
            return "NoneType" in str(error)
    # In a call from xarray's decoder, in one from its concatenation, and in none.
    for name in "files.unpack_array", "symbols.Joined", "opening.unpack", "small_tasks.nullcontext":
        with mock.patch(f"sds.client.archives.{name}", None):
            if "LD_PRELOAD" in os.environ and "small_tasks" not in name:
                assert is_raised(), name
            show(xr.open_mfdataset("days/*.nc")), show(xr.open_dataset("days/day_000.nc", chunks={}))
    """
    command = python(UNCHANGED + code)
    done = site.sds("run", "--report", "report.json", "--", *command, SDS_LOG="log")
    assert (done.stdout, done.stderr) == (site.plain(command).stdout, "")
    report = json.loads((site.folder / "report.json").read_text())
    assert report["open_mfdataset"] == {"internal_error": 4, "served": 1}
    assert len(re.findall(r"internal_error traceback=.*TypeError", (site.folder / "log").read_text())) == 4


def test_the_hook_does_nothing_outside_sds_run_or_when_turned_off(site):
    write_days(site.folder / "days", 2)
    code = "import sys, xarray; xarray.open_mfdataset('days/*.nc'); print('_sds_xarray_hook' in sys.modules)"
    command = [sys.executable, "-c", code]
    assert site.plain(command).stdout == "False\n"
    assert site.run(command).stdout == "True\n"
    assert site.run(command, "never").report["open_mfdataset"] == {"routing_off": 1}
    site.configure("open_mfdataset = false\nobject_stores = false")
    assert "open_mfdataset" not in site.compare(command).report


def test_classic_records_are_padded_unless_one_variable_has_them(site):
    kinds = "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"
    cases = {f"{kind}-{names}": (kind, names) for kind in kinds for names in ("a", "abc")}
    for (case, (kind, names)), number in product(cases.items(), range(2)):
        with netCDF4.Dataset(site.folder / f"{case}-{number}.nc", "w", format=kind) as file:
            file.createDimension("time", None), file.createDimension("x", 3)
            file.createVariable("fixed", "i1", ("x",))[:] = 1, 2, number
            for name in names:
                file.createVariable(name, "i2", ("time", "x"))[:] = (
                    np.arange(15).reshape(5, 3) * ord(name) + number
                )
    settle()
    command = program(f"""
        for case in {list(cases)}:
            d = open_it(case + "-?.nc", combine="nested", concat_dim="time", data_vars="all")
            print(case, end=" "), show(d.a[1:, 1:], d.fixed)
    """)
    assert site.compare(command, "original").accelerated == 4 * len(cases)
    for case in cases:
        site.sds("reorganize", f"{case}-0.nc", f"{case}-1.nc", "--dataset", "a", "--order", "1,0")
    assert site.compare(command).redirected == 2 * len(cases)
