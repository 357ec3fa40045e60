"""Both routes give what xarray gives, over random archives and those cut from public files."""

from functools import partial

import netCDF4
import numpy as np
import pytest
import xarray as xr

from sds.client.archives.backend import ComputedArray
from sds.client.archives.unchanged import open_if_safe
from support.archives import assert_same, said_and, write_day
from support.originals import settle
from support.random_archives import random_indexers, write_archive
from support.site import CORPUS

OPTIONS = [
    {},
    {},
    {},
    {"data_vars": "minimal", "coords": "minimal", "compat": "override"},
    {"decode_times": False, "combine": "nested", "concat_dim": "time"},
    {"mask_and_scale": False, "combine_attrs": "drop_conflicts"},
    {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True), "drop_variables": ["static"]},
    {"combine": "nested", "concat_dim": "member", "join": "outer"},
    {"decode_cf": False, "combine": "nested", "concat_dim": "time", "join": "inner"},
]


@pytest.fixture(autouse=True)
def _home(site, monkeypatch):
    monkeypatch.setenv("SDS_HOME", str(site.home.root))
    monkeypatch.setenv("SDS_LOG", str(site.folder / "log"))
    (site.folder / "log").touch()
    yield
    assert "internal_error" not in (site.folder / "log").read_text()


def is_through_dask(dataset):
    return any(ComputedArray.__name__ in repr(variable._data) for variable in dataset.variables.values())


def compare(paths, options, rng):
    """Returns how the backend served it."""
    said, expected = said_and(lambda: xr.open_mfdataset(paths, **options))
    by_backend = lambda: xr.open_dataset(paths, engine="sds", cache=False, **options)  # noqa: E731
    unchanged = lambda: open_if_safe(xr.open_mfdataset, [paths], options)  # noqa: E731
    if isinstance(expected, Exception):
        error = said_and(by_backend)[1]
        assert type(error) is type(expected) and str(error).startswith(str(expected))
        assert said_and(unchanged)[1] is None
        return "refused"
    with expected:  # one at a time: netCDF may crash if a file with strings is open twice
        loaded = expected.compute()
    for _ in "first", "remembered":
        with said_and(by_backend)[1] as ours:
            assert_same(ours, expected, loaded)
        warned, same_script = said_and(unchanged)
        assert (same_script is None) == is_through_dask(ours)
        if same_script is not None:
            with same_script:
                assert_same(same_script, expected, loaded, chunks=True)
            assert warned == said
    for number in range(12 * all(loaded.sizes.values())):
        indexers = random_indexers(loaded, rng)
        opened = same_script if number == 0 and same_script is not None else ours
        xr.testing.assert_identical(opened.isel(indexers).compute(), loaded.isel(indexers))
    ours.close()
    return "dask" if is_through_dask(ours) else "read path"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", range(2))
def test_random_archives(site, part):
    archives, outcomes = {}, []
    for seed in range(15 * part, 15 * part + 15):
        (folder := site.folder / str(seed)).mkdir()
        archives[seed] = [str(folder / name) for name in write_archive(folder, seed)]
    settle()
    for seed, paths in archives.items():
        print("seed", seed)
        outcomes.append(compare(paths, OPTIONS[seed % len(OPTIONS)], np.random.default_rng(seed)))
    assert outcomes.count("read path") >= 7, outcomes
    assert "accelerated=yes" in (site.folder / "log").read_text()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("chunks", [None, "auto", {"time": 2, "lat": 7}, -1], ids=str)
def test_chunks_of_files_that_are_only_laid_end_to_end(site, chunks):
    for last in (1, 30, 40), (3, 30, 40), (2, 8, 40):
        days = [(2, 5, (1, 30, 40)), (0, 4, (2, 30, 40)), (1, 4, (2, 30, 40)), (3, 4, last)]
        paths = [
            str(write_day(site.folder / f"{d}.nc", d, steps, chunksizes=each)) for d, steps, each in days
        ]
        said, expected = said_and(partial(xr.open_mfdataset, paths, chunks=chunks))
        warned, ours = said_and(partial(open_if_safe, xr.open_mfdataset, [paths], {"chunks": chunks}))
        with expected, ours:
            assert_same(ours, expected, expected.compute(), chunks=True)
        assert warned == said


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("middle", [0.5, 400_000], ids=["a finer unit", "beyond numpy's dates"])
def test_times_that_do_not_fit_the_type_that_xarray_announces(site, middle):
    times = xr.Dataset({"when": ("x", [0.0, middle, 2], {"units": "seconds since 2000-01-01"})})
    if middle > 1:
        times.when.attrs["units"] = "days since 2000-01-01"
    times.to_netcdf(path := site.folder / "a.nc")
    settle()
    options = {"decode_times": xr.coders.CFDatetimeCoder(time_unit="ns" if middle > 1 else "s")}
    with (
        xr.open_mfdataset([path], **options) as theirs,
        open_if_safe(xr.open_mfdataset, [[path]], options) as ours,
    ):
        np.testing.assert_array_equal(ours.when.values, theirs.when.values, strict=True)


def test_numbers_of_variable_length_are_left_to_xarray(site):
    with netCDF4.Dataset(path := site.folder / "a.nc", "w") as file:
        file.createDimension("x", 2)
        ragged = file.createVariable("a", file.createVLType("i4", "ragged"), ("x",))
        ragged[0], ragged[1] = np.arange(1, dtype="i4"), np.arange(2, dtype="i4")
    assert open_if_safe(xr.open_mfdataset, [[path]], {}) is None
    with xr.open_dataset(path, engine="sds") as ours:
        assert [each.tolist() for each in ours.a.values] == [[0], [0, 1]]


def cut_along_time(path, folder):
    """Empty if the file has no time to cut."""
    try:
        whole = xr.open_dataset(path, engine="netcdf4", decode_cf=False)
    except (OSError, ValueError, KeyError, AttributeError, RuntimeError):
        return []
    with whole:
        dims = [
            d
            for d, size in whole.sizes.items()
            if size > 1 and ("time" in d.lower() or d in whole.encoding["unlimited_dims"])
        ]
        if not dims or whole.nbytes > 100 << 20:
            return []
        parts = np.array_split(np.arange(whole.sizes[dims[0]]), min(3, whole.sizes[dims[0]]))
        for number, steps in enumerate(parts):
            whole.isel({dims[0]: steps}).to_netcdf(folder / f"{number}.nc")
        options = {} if dims[0] in whole.coords else {"combine": "nested", "concat_dim": dims[0]}
    settle()
    return [str(folder / f"{number}.nc") for number in range(len(parts))], options


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus of public files")
def test_public_files_cut_along_time(site):
    outcomes = {}
    for number, path in enumerate(sorted(CORPUS.rglob("*.nc*"))):
        print(path)
        (folder := site.folder / str(number)).mkdir()
        if cut := cut_along_time(path, folder):
            outcomes[path.name] = compare(*cut, np.random.default_rng(number))
    print(outcomes)
    assert list(outcomes.values()).count("read path") >= max(3, 0.7 * len(outcomes)), outcomes
