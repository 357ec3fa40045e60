"""The programs of cases.py, which know nothing of SDS. Most replay a public report of slow reads.

A case is named after its report's project and number. Where a report gives no filter or shape, we chose one.
"""

import multiprocessing
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from inputs import Array, Rng, episodes, print_timing

_GZIP = {"compression": "gzip", "compression_opts": 1}
_CELLS, _GROUPS, _EVENTS = 20_000, 8000, 4_000_000
_XARRAY = ("dask.array", "netCDF4", "xarray")


class Case(NamedTuple):
    input: str  # cases with the same one share its folder
    make: Callable[[Path, Rng], None]
    read: Callable[[Path, Rng], Iterator[Array]]
    imports: tuple[str, ...] = ()  # which are not timed


def _sparse_matrix(folder: Path, rng: Rng) -> None:
    starts = np.r_[0, rng.integers(300, 1200, _CELLS).cumsum()]
    with h5py.File(folder / "a.h5", "w") as file:
        create = partial(file.create_dataset, maxshape=(None,), **_GZIP)
        create("X/data", data=rng.geometric(0.5, starts[-1]).astype("f4"))
        create("X/indices", data=(rng.integers(1, 40, starts[-1]).cumsum() % 30000).astype("i4"))
        file["X/indptr"] = starts


def _sparse_rows(folder: Path, rng: Rng) -> Iterator[Array]:
    """scverse/anndata 2506: scattered rows of a backed CSR matrix, with one read for each row and array."""
    with h5py.File(folder / "a.h5") as file:
        starts = file["X/indptr"][:]
        for _ in range(12):
            rows = np.sort(rng.choice(_CELLS, 256, replace=False))
            for data in file["X/data"], file["X/indices"]:
                yield np.concatenate([data[starts[row] : starts[row + 1]] for row in rows])


def _matrix(folder: Path, rng: Rng) -> None:
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("m", data=rng.random((8000, 2000), "f4").round(2), chunks=(100, 2000), **_GZIP)
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.write(folder / "a.h5", "a.h5")


_OPENERS: dict[str, Callable[[Path], h5py.File]] = {
    "object": lambda path: h5py.File(path.open("rb")),
    "path": h5py.File,
    "fsspec": lambda path: h5py.File(import_module("fsspec").open(path).open()),
    "zipfile": lambda path: h5py.File(zipfile.Path(path.with_suffix(".zip"), path.name).open("rb")),
    "core": partial(h5py.File, driver="core"),
}


def _columns(opener: str, folder: Path, rng: Rng) -> Iterator[Array]:
    """h5py/h5py 2001: columns of a matrix, through a Python file object. Its network is not replayed."""
    with _OPENERS[opener](folder / "a.h5") as file:
        yield from (file["m"][:, column] for column in rng.integers(0, 2000, 5))


def _molecules(folder: Path, rng: Rng) -> None:
    with h5py.File(folder / "a.h5", "w") as file:
        for number in range(_GROUPS):
            atoms = rng.integers(8, 24)
            file[f"mol{number}/kinds"] = rng.integers(1, 9, atoms)
            file[f"mol{number}/features"] = rng.random((1, atoms, 256), "f4")


def _small_groups(folder: Path, rng: Rng) -> Iterator[Array]:
    """h5py/h5py 2174: thousands of groups, each with two small arrays, in random order."""
    with h5py.File(folder / "a.h5") as file:
        for number in rng.permutation(_GROUPS):
            group = file[f"mol{number}"]
            yield group["kinds"][:]
            yield group["features"][:]


def _padded_words(folder: Path, rng: Rng) -> None:
    import tables

    with tables.open_file(folder / "a.h5", "w") as file:
        file.create_array("/", "words", np.tile(rng.integers(0, 10**12, 1_000_000).astype("S16"), 10))


def _variable_words(folder: Path, rng: Rng) -> None:
    words = rng.integers(0, 10**12, 1_000_000).astype("S16").astype(object)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("words", data=words, dtype=h5py.string_dtype())


def _words(folder: Path, rng: Rng) -> Iterator[Array]:
    """h5py/h5py 822: strings written by PyTables, whose padding HDF5 converts for h5py."""
    for _ in range(5):
        with h5py.File(folder / "a.h5") as file:
            yield file["words"][:][rng.integers(50) :: 50].astype("S16")


_FILTERS: dict[str, Callable[[Any], Any]] = {  # of the module hdf5plugin
    "blosc2": lambda plugins: plugins.Blosc2("zstd", 1),
    "blosc": lambda plugins: plugins.Blosc("zstd", 1),
    "lzf": lambda _: {"compression": "lzf"},
    "szip": lambda _: {"compression": "szip"},
    "scaleoffset": lambda _: {"scaleoffset": 0},
    "zfp": lambda plugins: plugins.Zfp(reversible=True),
    "gzip": lambda _: _GZIP,
}


def _scan(filter_name: str, folder: Path, rng: Rng) -> None:
    counts = rng.poisson(2, (48, 48, 96, 96)).astype("i4")
    settings = _FILTERS[filter_name](import_module("hdf5plugin"))
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("scan", data=counts, chunks=(8, 8, 96, 96), **settings)


def _virtual_images(folder: Path, rng: Rng) -> Iterator[Array]:
    """hyperspy/hyperspy 3490: a few detector pixels at every scan position, from chunks of whole patterns."""
    with h5py.File(folder / "a.h5") as file:
        yield from (file["scan"][:, :, y : y + 6, x : x + 6] for y, x in rng.integers(0, 90, (24, 2)))


def _episodes(folder: Path, rng: Rng) -> None:
    episodes(folder / "a.h5", rng)


_open_once = cache(h5py.File)


def _image(path: Path, episode: int, step: int) -> Any:
    return _open_once(path)[f"episode{episode}/rgb"][step]


def _images_by_workers(folder: Path, rng: Rng) -> Iterator[Array]:
    """mani-skill/ManiSkill 1040: workers take single images from episodes that are chunked along time."""
    with multiprocessing.get_context("fork").Pool(2) as pool:
        places = rng.integers(0, (60, 48), (400, 2)).tolist()
        yield from pool.starmap(partial(_image, folder / "a.h5"), places, 16)


def _classic(folder: Path, rng: Rng) -> None:
    import netCDF4

    with netCDF4.Dataset(folder / "a.nc", "w", format="NETCDF3_64BIT_OFFSET") as file:
        for name, size in ("time", None), ("y", 300), ("x", 400):
            file.createDimension(name, size)
        file.createVariable("temp", "f4", ("time", "y", "x"))[:] = rng.random((300, 300, 400), "f4")


def _every_other_step(folder: Path, rng: Rng) -> Iterator[Array]:
    """Unidata/netcdf4-python 680: every other step of a variable."""
    import netCDF4

    with netCDF4.Dataset(folder / "a.nc") as file:
        yield np.asarray(file["temp"][rng.integers(2) :: 2])


def _ocean(folder: Path, rng: Rng) -> None:
    import xarray as xr

    grid = {name: (("y", "x"), rng.random((200, 240))) for name in ("lon", "lat", "depth", "mask", "angle")}
    for number in range(30):
        fields: dict[str, Any] = {
            name: (("t", "s", "y", "x"), rng.random((2, 2, 200, 240), "f4").round(2))
            for name in ("u", "v", "salt")
        }
        dataset = xr.Dataset(fields | grid, {"t": [2 * number, 2 * number + 1]}).set_coords(["lon", "lat"])
        encoding = {name: {"zlib": True, "complevel": 1} for name in dataset.variables}
        dataset.to_netcdf(folder / f"ocean_{number:03}.nc", encoding=encoding)


def _preprocessed(folder: Path, rng: Rng) -> Iterator[Array]:
    """pydata/xarray 4198: open_mfdataset of an ocean model's files with preprocess=, and then a small box."""
    import xarray as xr

    with xr.open_mfdataset(
        str(folder / "ocean_*.nc"),
        chunks={"t": 1},
        preprocess=lambda dataset: dataset.drop_vars("salt"),
        data_vars="minimal",
        coords="minimal",
        compat="no_conflicts",
    ) as dataset:
        y, x = rng.integers(0, 190, 2)
        yield dataset.u[0, 0, y : y + 10, x : x + 10].values


def _two_grids(folder: Path, rng: Rng) -> None:
    import xarray as xr

    axes, y, x = ("time", "y", "x"), np.arange(60.0), np.arange(80.0)
    flux = axes, rng.random((1, 60, 80))
    shifted = {"time": [0], "y": y + rng.normal(0, 0.01, 60), "x": x + rng.normal(0, 0.01, 80)}
    xr.Dataset({"flux": flux}, shifted).to_netcdf(folder / "flux.nc")
    foot = axes, rng.random((16, 60, 80))
    xr.Dataset({"foot": foot}, {"time": np.arange(16), "y": y, "x": x}).to_netcdf(folder / "foot.nc")


def _reindexed(folder: Path, _: Rng) -> Iterator[Array]:
    """pydata/xarray 8945: reindex_like on a file that is not loaded, which netCDF4 reads value by value."""
    import xarray as xr

    with xr.open_dataset(folder / "flux.nc") as flux, xr.open_dataset(folder / "foot.nc") as foot:
        yield flux.reindex_like(foot, method="ffill").flux.values


def _echoes(folder: Path, rng: Rng) -> None:
    echoes = (rng.standard_normal((48, 16, 1024, 64), "f4") * 3).astype("i2").astype("f4")
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("raw", data=echoes[..., None], compression="lzf")


def _frames(folder: Path, rng: Rng) -> Iterator[Array]:
    """tue-bmd/zea 504: ultrasound frames from LZF, in h5py's automatic chunks."""
    for frame in rng.choice(48, 20, replace=False):
        with h5py.File(folder / "a.h5") as file:
            yield file["raw"][frame]


def _events(folder: Path, rng: Rng) -> None:
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("energy", data=rng.standard_exponential(_EVENTS, "f4").round(2), **_GZIP)


def _masked(folder: Path, rng: Rng) -> Iterator[Array]:
    """Boolean masks that each pick a hundredth of a long array."""
    with h5py.File(folder / "a.h5") as file:
        yield from (file["energy"][rng.random(_EVENTS, "f4") < 0.01] for _ in range(5))


def _small_datasets(folder: Path, rng: Rng) -> None:
    with h5py.File(folder / "a.h5", "w") as file:
        for number in range(_GROUPS):
            file.create_dataset(f"d{number}", data=rng.random(256, "f4").round(2), **_GZIP)


def _kept_open(folder: Path, rng: Rng) -> Iterator[Array]:
    """Thousands of small datasets that stay open, as a data loader's do, for three epochs."""
    with h5py.File(folder / "a.h5") as file:
        datasets = [file[f"d{number}"] for number in range(_GROUPS)]
        for _ in range(3):
            yield from (datasets[number][:] for number in rng.permutation(_GROUPS))


CASES = {
    "anndata2506": Case("sparse", _sparse_matrix, _sparse_rows),
    **{
        f"h5py2001-{name}": Case("matrix", _matrix, partial(_columns, name), ("fsspec",) * (name == "fsspec"))
        for name in _OPENERS
    },
    "h5py2174": Case("molecules", _molecules, _small_groups),
    "h5py822-padded": Case("padded-words", _padded_words, _words),
    "h5py822-vlen": Case("variable-words", _variable_words, _words),
    **{
        f"hyperspy3490-{name}": Case(f"scan-{name}", partial(_scan, name), _virtual_images, ("hdf5plugin",))
        for name in _FILTERS
    },
    "maniskill1040": Case("episodes", _episodes, _images_by_workers),
    "netcdf680": Case("classic", _classic, _every_other_step, ("netCDF4",)),
    "xarray4198": Case("ocean", _ocean, _preprocessed, _XARRAY),
    "xarray8945": Case("two-grids", _two_grids, _reindexed, _XARRAY),
    "zea504": Case("echoes", _echoes, _frames),
    "mask": Case("events", _events, _masked),
    "kept-open": Case("small-datasets", _small_datasets, _kept_open),
}

if __name__ == "__main__":
    case, folder, seed = CASES[sys.argv[1]], Path(sys.argv[2]), sys.argv[3]
    for module in case.imports:
        import_module(module)
    warnings.simplefilter("ignore")
    if seed == "make":
        case.make(folder, np.random.default_rng(0))
    else:
        print_timing(case.read(folder, np.random.default_rng(int(seed))))
