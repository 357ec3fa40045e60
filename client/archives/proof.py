"""Shows on sample files that SDS and the installed xarray and dask agree, and remembers the verdict.

verdicts.py starts it in the background. By hand, it is `python -m sds.client.archives.proof`.
"""

import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from inspect import unwrap
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from sds.client.archives import verdicts
from sds.client.archives.libraries import builds
from sds.client.archives.nesting import flattened
from sds.core.home.records import remember

_STEPS = 18  # enough chunks for small_tasks.py
_NESTED: dict[str, Any] = {"combine": "nested", "concat_dim": "time"}
_OPTIONS: list[dict[str, Any]] = [
    {},
    {"data_vars": "minimal", "coords": "minimal", "compat": "override", "chunks": {"time": 6}},
    {"mask_and_scale": {"packed": False}, "decode_timedelta": True, "combine_attrs": "drop_conflicts"},
    {"decode_cf": False, "drop_variables": "label"} | _NESTED,
    {"decode_coords": "all", "decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)} | _NESTED,
    {"combine": "nested", "concat_dim": "member", "join": "override"},
]
_ENSEMBLE: dict[str, Any] = _NESTED | {"concat_dim": ["member", "time"], "join": "override", "chunks": -1}
_SLICES: list[dict[str, Any]] = [{}, {"y": 1, "x": -2}, {"time": slice(None, 0, -1), "x": slice(1, None, 2)}]


class DisagreementError(Exception):
    pass


def _require(condition: object, what: str) -> None:
    if not condition:
        raise DisagreementError(what)


def _write_sample(path: Path, number: int) -> str:
    steps = np.arange(_STEPS)
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts({"title": "sample", "number": number})
        for name, size in ("time", None), ("y", 3), ("x", 4), ("two", 2):
            file.createDimension(name, size)

        def add(name: str, dims: tuple[str, ...], values: Any, **attrs: Any) -> None:
            variable = file.createVariable(name, values.dtype, dims, fill_value=attrs.pop("fill", None))
            variable[...] = values
            variable.setncatts(attrs)

        grid = np.arange(_STEPS * 12).reshape(_STEPS, 3, 4) % 37 + number
        units = f"hours since 2000-01-0{2 - number}"  # against the order of the names
        add("time", ("time",), steps * 1.0, units=units, bounds="ends")
        add("ends", ("time", "two"), np.stack([steps, steps + 0.5], 1))
        add("x", ("x",), np.arange(4) / 2, units="seconds")
        add("height", (), np.float32(2))
        add(
            "packed", ("time", "y", "x"), grid.astype("i2"), fill=5, scale_factor=0.1 + number, add_offset=3.0
        )
        add("plain", ("time", "y", "x"), grid.astype("f4"), coordinates="height", missing_value=np.float32(7))
        add("fixed", ("y", "x"), grid[0] - number)
        add("label", ("time", "two"), np.full((_STEPS, 2), str(number), "S1"))
    return str(path)


def _observed(opening: Callable[[], xr.Dataset], lazily: bool) -> tuple[object, xr.Dataset]:
    """With `lazily`, also what only a Dataset of dask arrays has to match."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        dataset = opening()
    _require(dataset is not None, "SDS did not open the files")
    said = {(each.category, str(each.message)) for each in caught}
    described = [
        (name, each.dims, each.dtype, repr(each.attrs), repr(each.encoding), lazily and each.chunks)
        for name, each in dataset.variables.items()
    ]
    return (described, list(dataset.xindexes), dataset.encoding, lazily and said), dataset


def _can_overwrite(path: str) -> bool:
    try:
        netCDF4.Dataset(path, "a").close()
    except OSError:
        return False
    return True


def _compare(ours: Callable[[], Any], theirs: Callable[[], Any], paths: Sequence[str], lazily: bool) -> None:
    os.environ["SDS_ROUTE"] = "never"  # in case that xarray is wrapped here too
    description, expected = _observed(theirs, lazily)
    with expected:
        _require(not _can_overwrite(paths[0]), "xarray keeps no file open")
        loaded = expected.compute()
    os.environ["SDS_ROUTE"] = "original"  # so that SDS reads, and not netCDF4
    for _ in "first", "remembered":
        found, dataset = _observed(ours, lazily)
        with dataset:
            _require(found == description, "the variables or the warnings differ")
            _require(not _can_overwrite(paths[0]), "an open file is not protected")
            for indexers in _SLICES:
                xr.testing.assert_identical(dataset.isel(indexers).compute(), loaded.isel(indexers))


def _backend(paths: list[str]) -> None:
    from sds.client.archives.opening import open_archive

    def without_dask(options: dict[str, Any]) -> xr.Dataset:
        datasets = [xr.open_dataset(path, **options) for path in paths]
        combined = xr.combine_by_coords(datasets, combine_attrs="override")
        closing = ExitStack()
        for each in datasets:
            closing.enter_context(each)
        combined.set_close(closing.close)
        return combined  # type: ignore[return-value]

    for options in {}, {"mask_and_scale": False}, {"decode_timedelta": True}:
        _compare(partial(open_archive, paths, options), partial(without_dask, options), paths, lazily=False)


def _open_mfdataset(paths: list[str]) -> None:
    for options in _OPTIONS:
        _compare_with_hook(paths, options)
    _compare_with_hook([paths, paths[::-1]], _ENSEMBLE)


def _slices(paths: list[str]) -> None:
    from sds.client.archives import small_tasks

    with xr.open_dataset(paths[0]) as plain:
        expected = plain.load()
    with xr.open_dataset(paths[0], chunks={}) as dataset:
        small_tasks.note_sources(dataset)
        for indexers in _SLICES:
            part, wanted = dataset.isel(indexers), expected.isel(indexers)
            _require(small_tasks.read_at_once(part.packed.data) is not None, "a slice is left to dask")
            for each in part, wanted:
                each["sum"] = each.packed + each.plain
            xr.testing.assert_identical(part.compute(), wanted)
            np.testing.assert_array_equal(part.packed.data.compute(), wanted.packed.values, strict=True)
        for each in dataset, expected:
            each.packed[2, 1] = -1
        xr.testing.assert_identical(dataset.packed[:, 1].compute(), expected.packed[:, 1])


def _calculations(paths: list[str]) -> None:
    from sds.client.archives import small_tasks

    with xr.open_dataset(paths[0], chunks={}) as dataset:
        small_tasks.note_sources(dataset)
        for part in dataset.packed, dataset.packed[1:], dataset.plain[:, 1:, ::3]:
            for each in part.mean(("y", "x")), part.sum(skipna=False), part.max("time"), part - part.std():
                found, wanted = small_tasks.calculated([each.data]), each.data.compute(scheduler="threads")
                _require(found is not None, "a calculation is left to dask")
                np.testing.assert_array_equal((found or [])[0], wanted, strict=True)


def _order(paths: list[str]) -> None:
    import dask

    from sds.client.archives.unchanged import open_if_safe

    def left_open(dataset: Any) -> list[bool]:
        with dataset:
            dataset.plain[:, 1].load()
            return list(map(_can_overwrite, many))

    os.environ["SDS_ROUTE"] = "original"
    many = [shutil.copy(paths[0], f"{paths[0]}.{number}.nc") for number in range(6)]
    options: dict[str, Any] = _NESTED | {"chunks": {"time": 5, "x": 2}}
    with xr.set_options(file_cache_maxsize=3), dask.config.set(scheduler="synchronous"):
        ours = left_open(open_if_safe(xr.open_mfdataset, [many], options))
        os.environ["SDS_ROUTE"] = "never"
        _require(ours == left_open(xr.open_mfdataset(many, **options)), "other files are left open")


def _compare_with_hook(paths: list[Any], options: dict[str, Any]) -> None:
    from sds.client.archives.unchanged import open_if_safe

    plain: Any = unwrap(xr.open_mfdataset)

    def hooked() -> Any:
        with ExitStack() as call:
            opened = open_if_safe(plain, [paths], options, call)
            return plain(paths, **options) if "preprocess" in options else opened

    _compare(hooked, partial(plain, paths, **options), flattened(paths), lazily=True)


def _h5netcdf(paths: list[str]) -> None:
    options = {"engine": "h5netcdf", "chunks": -1}
    _compare_with_hook(paths, options)
    if verdicts.is_proven("preprocess"):
        _compare_with_hook(paths, options | {"preprocess": xr.Dataset.copy})


def _preprocess(paths: list[str]) -> None:
    many = [shutil.copy(paths[0], f"{paths[0]}.{number}.copy") for number in range(8)]
    time.sleep(0.15)
    options: dict[str, Any] = _NESTED | {
        "data_vars": "minimal",
        "chunks": -1,
        "drop_variables": ["label", "packed", "ends"],
    }
    options["preprocess"] = lambda each: each.assign(twice=2 * each.fixed)
    _compare_with_hook(many, options)


def _groups(paths: list[str]) -> None:
    from sds.client.archives.groups import GroupStandIns

    def hooked(engine: str, opening: Callable[[], Any]) -> Any:
        with ExitStack() as call:
            stand_ins, dataset = GroupStandIns(engine, call), opening()
        return dataset if stand_ins.outcome == "served" else None

    with xr.open_dataset(paths[0], decode_cf=False) as sample:
        sample.drop_attrs(deep=False).to_netcdf(path := f"{paths[0]}.groups", group="a/b", engine="netcdf4")
    time.sleep(0.15)
    openings = {"netcdf4": lambda: unwrap(xr.open_dataset)(path, group="a/b")}
    if verdicts.is_proven("h5netcdf"):
        openings["h5netcdf"] = lambda: unwrap(xr.open_groups)(path, engine="h5netcdf")["/a/b"]
    for engine, opening in openings.items():
        _compare(partial(hooked, engine, opening), opening, [path], lazily=True)


_WAYS = {
    "backend": _backend,
    "open_mfdataset": _open_mfdataset,
    "slices": _slices,
    "calculations": _calculations,
    "order": _order,
    "preprocess": _preprocess,
    "h5netcdf": _h5netcdf,
    "groups": _groups,
}


def _proven_in(folder: Path) -> list[str]:
    paths = [_write_sample(folder / f"{number}.nc", number) for number in range(2)]
    proven: list[str] = []
    for way, prove in _WAYS.items():
        time.sleep(0.15)  # until the files can be remembered
        verdicts.assume([*proven, way])
        try:
            prove(paths)
        except Exception as error:  # an unknown build may fail in any way
            print(f"{way}: left to xarray, because of {error!r:.300}")
        else:
            print(f"{way}: proven")
            proven.append(way)
    return proven


def main(key: str) -> None:
    original = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="sds-proof-") as folder:
        for name in [name for name in os.environ if name.startswith("SDS_")]:
            del os.environ[name]
        os.environ["SDS_HOME"] = f"{folder}/home"  # the samples must leave no trace
        warnings.simplefilter("ignore")
        proven = _proven_in(Path(folder))
    del os.environ["SDS_HOME"]
    os.environ.update(original)
    remember("verdict", key.encode(), " ".join(proven).encode())


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else verdicts.key_of(builds()))
