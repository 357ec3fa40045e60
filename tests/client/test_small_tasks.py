"""Slices that dask would read in a task for each chunk."""

import pytest

from support.archives import write_day, write_days
from support.site import python

OPENINGS = {"archive": "xr.open_mfdataset('days/*.nc')", "file": "xr.open_dataset('year.nc', chunks={})"}
SHOW = """
    import dask, hashlib, pickle, xarray as xr
    def show(*arrays):
        for each in arrays:
            values = np.asarray(each)
            print(type(getattr(each, "data", 0)), getattr(each, "chunks", 0), values.shape, values.dtype)
            print(values.flags.writeable, hashlib.sha256(np.ascontiguousarray(values)).hexdigest())
"""


@pytest.fixture(params=OPENINGS)
def reads(site, request):
    """Runs code on a variable `t` of 40 chunks, checks its output, and counts the reads of `t`."""
    write_days(site.folder / "days", 2, steps=20)
    write_day(site.folder / "year.nc", 0, steps=40)

    def run(code, route="original", before=""):
        (log := site.folder / "log").unlink(missing_ok=True)
        script = f"{SHOW}    {before}\n    t = {OPENINGS[request.param]}.t\n    {code}"
        site.compare(python(script), route, SDS_LOG="log")
        return log.read_text().count('dataset="/t"') // (2 if request.param == "archive" else 1)

    return run


def test_each_way_to_compute_a_slice_takes_one_read_of_each_file(reads):
    code = """point, box = t[:, 3, 5], t[::-1, 2:9][1:-1:2, ::-3, -4:]
    show(point, box, point.compute(), box.to_dataset().compute().t, point.to_numpy())"""
    assert reads(code) == 5


def test_variables_keep_their_places_among_those_that_dask_computes(reads):
    code = """parts = {name: t[:, n, 5].variable for n, name in enumerate("abcde")}
    parts |= {"b": parts["b"] + 1, "d": parts["d"] * 2}
    show(*xr.Dataset(parts).compute().values(), *dask.compute(*(each.data for each in parts.values())))"""
    assert reads(code) > 3


def test_other_operations_and_schedulers_are_left_to_dask(reads):
    code = """point, other = t[:, 3, 5], t[:, 3, 6] + 0
    show(point + other, other < point, xr.concat([point, other], "time"), point.mean(), t[:, [1, 4], 2])
    show(*dask.compute(point.data, point.data.sum()), point.persist(), pickle.loads(pickle.dumps(point)))
    point[2] = t[7, 3, 5] = -1
    show(point, point.compute(), point[1:], t[:, 3, 5])"""
    assert reads(code) > 50
    code = "dask.config.set(scheduler=dask.threaded.get); show(t[:, 3, 5])"
    assert reads(f"import dask.threaded; {code}") >= 20


def test_a_calculation_reads_its_selection_once_and_gives_dasks_bits(reads):
    code = """box, other = t[:, 2:7, 3:12], t[3:]
    show(box.mean(("lat", "lon")), box.sum(skipna=False), box.rolling(time=3).mean(), box.std("time"))
    show(other.sum(("lat", "lon"), skipna=False), (box - box[:, 0]).groupby("time.day").max())
    show(t[:, 1:, 1:].sum(("lat", "lon"), skipna=False), t[:, ::-3].sum(skipna=False))"""
    assert reads(code) == 9


def test_the_programs_own_functions_are_left_to_dask(reads):
    assert reads("show(t[:, 3, 5].data.map_blocks(lambda chunk: 2 * chunk).sum().compute())") >= 20


def test_a_calculation_that_drops_most_chunks_is_left_to_dask(reads):
    assert reads('show(t[:, 2:7, 3:12].mean(("lat", "lon"))[:4])') >= 2


def test_the_slice_comes_from_a_replica(site):
    write_day(site.folder / "year.nc", 0, steps=40)
    site.sds("reorganize", "year.nc", "--dataset", "t", "--order", "1,2,0")
    assert site.compare(python(f"{SHOW}    show({OPENINGS['file']}.t[:, 3, 5])")).redirected == 1


def test_a_progress_bar_sees_its_tasks(reads):
    code = """from dask.diagnostics import Profiler
    with Profiler() as profiler:
        show(t[:, 3, 5])
    assert len(profiler.results) >= 40"""
    assert reads(code) >= 20


def test_the_files_close_with_the_last_reference(reads):
    code = """import netCDF4
    show(t[:, 3, 5])
    del t
    for name in "year.nc", "days/day_000.nc":
        netCDF4.Dataset(name, "a").close()"""
    assert reads(code, before="import gc; gc.disable()") == 1
