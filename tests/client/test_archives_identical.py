"""Both routes give what xarray gives, over random archives and those cut from public files."""

from functools import partial

import netCDF4
import numpy as np
import pytest
import xarray as xr

from sds.client.archives.arrays import ComputedArray
from sds.client.archives.unchanged import open_if_safe
from support.archives import assert_same, said_and, write_day
from support.originals import settle
from support.site import CORPUS

KINDS = [
    "NETCDF4",
    "NETCDF4",
    "NETCDF4_CLASSIC",
    "NETCDF3_CLASSIC",
    "NETCDF3_64BIT_OFFSET",
    "NETCDF3_64BIT_DATA",
]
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


def add_data(file, name, dims, rng, style):
    """`style` gives the same choices for each file, and `rng` its own values and packing."""
    dtype = style.choice(["i1", "i2", "i2", "i4", "f4", "f8"])
    storage = {}
    if file.data_model.startswith("NETCDF4"):
        storage = {
            "compression": style.choice([None, "zlib", "zstd", "bzip2"]),
            "shuffle": style.random() < 0.5,
        }
        storage["chunksizes"] = [
            int(style.integers(1, 4)) if len(file.dimensions[d]) > 2 else 1 for d in dims
        ]
        if style.random() < 0.2:
            dtype, storage["endian"] = f">{dtype}", "big"
    fill = [None, -7, False][style.integers(3)]
    data = file.createVariable(name, dtype, dims, fill_value=fill, **storage)
    packing = [np.float32, np.float64][style.integers(2)]
    for attribute in "scale_factor", "add_offset":
        if style.random() < 0.5 and rng.random() < 0.95:
            data.setncattr(attribute, packing(rng.normal()))
    if style.random() < 0.2:
        data.missing_value = data.dtype.type(rng.integers(3))
    if "i" in dtype and style.random() < 0.2:
        data._Unsigned = "true"
    data.setncatts(
        {"units": "K", "coordinates": "lat2d height", "range": rng.integers(9, size=2, dtype="i4")}
    )
    data.set_auto_maskandscale(False)
    data[...] = rng.integers(-9, 9, [len(file.dimensions[each]) for each in dims])


def write_file(path, first, steps, names, rng, seed):
    style = np.random.default_rng(seed)
    calendar = style.choice(["standard", "noleap", "360_day"])
    own_epoch, scalar_time = (style.random(2) < [0.4, 0.15]).tolist()
    kind, moving_grid = style.choice(KINDS), style.random() < 0.15
    with netCDF4.Dataset(path, "w", format=rng.choice(KINDS) if style.random() < 0.2 else kind) as file:
        file.setncatts({"title": "an archive", "history": f"step {first}", "version": np.float32(1.5)})
        for name, size in ("y", 5), ("x", 6), ("ends", 2), ("letters", 4):
            file.createDimension(name, size)
        time = (
            ()
            if scalar_time
            else (file.createDimension("time", None if style.random() < 0.7 else steps).name,)
        )
        days = np.arange(steps) + first * (not own_epoch)
        file.createVariable("time", "f8", time)[...] = days[0] if scalar_time else days
        file["time"].setncatts(
            {"units": f"days since 2000-01-{1 + first * own_epoch:02}", "calendar": calendar}
        )
        file.createVariable("y", "f4", ("y",))[:] = np.arange(5) + rng.integers(2) * moving_grid
        file.createVariable("x", "i4", ("x",))[:] = np.arange(6)[::-1]
        lat2d = np.arange(30).reshape(5, 6) + first * (style.random() < 0.2)
        if seed % 4:
            file.createVariable("lat2d", "f8", ("y", "x"))[:] = lat2d
        file.createVariable("height", "f4", ())[...] = 2
        if time and style.random() < 0.5:
            file["time"].bounds = "time_ends"
            file.createVariable("time_ends", "f8", ("time", "ends"))[:] = np.stack([days, days + 1], 1)
        if style.random() < 0.4 and len(names) > 1:
            file.createVariable("crs", "i4", ())[...] = first
            add_data(file, "static", ("y", "x"), rng, style)
        if style.random() < 0.4 and len(names) > 1:
            file.createVariable("label", "S1", (*time, "letters"))[...] = np.full(
                (steps, 4)[scalar_time:], f"{first % 10}", "S1"
            )
            if file.data_model == "NETCDF4":
                file.createVariable("words", str, ("ends",))[:] = np.array(["é", "x" * first], object)
        for name in names:
            dims = [("y", "x"), ("y", "x"), ("x",), ()][style.integers(4 - scalar_time)]
            time_last = style.random() < 0.1 and file.data_model == "NETCDF4"
            add_data(file, name, (*dims, *time) if time_last else (*time, *dims), rng, style)


def write_archive(folder, seed):
    rng = np.random.default_rng([seed, 1])
    lengths = rng.integers(1, 5, rng.integers(1, 6)) if rng.random() < 0.5 else np.full(4, 3)
    apart = rng.random() < 0.3
    for names in [["a"], ["b"]] if apart else [["a", "b"]]:
        for number, steps in enumerate(lengths[: -1 if names == ["b"] and rng.random() < 0.5 else None]):
            name = f"{rng.integers(99)}_{names[0]}{number}.nc"
            write_file(folder / name, int(lengths[:number].sum()), int(steps), names, rng, seed)
    settle()
    return sorted(map(str, folder.glob("*.nc")))


def random_indexers(dataset, rng):
    def outer(size):
        ends = sorted(rng.integers(size + 1, size=2))
        return [
            int(rng.integers(-size, size)),
            slice(*ends, int(rng.integers(1, 4))),
            slice(None, None, -int(rng.integers(1, 3))),
            rng.integers(-size, size, rng.integers(6)),
            slice(None),
        ][rng.integers(5)]

    indexers = {dim: outer(size) for dim, size in dataset.sizes.items()}
    if rng.random() < 0.5:
        indexers |= {
            dim: xr.Variable("station", rng.integers(size, size=7))
            for dim, size in dataset.sizes.items()
            if rng.random() < 0.7
        }
    return indexers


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
@pytest.mark.parametrize("part", range(4))
def test_random_archives(site, part):
    outcomes = []
    for seed in range(15 * part, 15 * part + 15):
        print("seed", seed)
        (folder := site.folder / str(seed)).mkdir()
        outcomes.append(
            compare(write_archive(folder, seed), OPTIONS[seed % len(OPTIONS)], np.random.default_rng(seed))
        )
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
