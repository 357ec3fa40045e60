"""Small archives with the features that real ones have, drawn from a seed."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import xarray as xr

KINDS = [
    "NETCDF4",
    "NETCDF4",
    "NETCDF4",
    "NETCDF4_CLASSIC",
    "NETCDF3_CLASSIC",
    "NETCDF3_64BIT_OFFSET",
    "NETCDF3_64BIT_DATA",
]
SCATTERINGS = ["virtual", "external storage", "external link"]


def _add_data(file, name, dims, rng, style):
    """`style` gives the same choices for each file, and `rng` its own values and packing."""
    dtype = style.choice(["i1", "i2", "i2", "i4", "f4", "f8"])
    storage = {
        "compression": style.choice([None, "zlib", "zstd", "bzip2"]),
        "shuffle": style.random() < 0.5,
        "chunksizes": [min(int(style.integers(1, 4)), len(file.dimensions[d]) or 1) for d in dims],
        "endian": "big" if style.random() < 0.2 else "native",
    }
    if not file.data_model.startswith("NETCDF4"):
        storage = {}
    dtype = f">{dtype}" if storage.get("endian") == "big" else dtype
    fill = [None, -7, False][style.integers(3)]
    data = file.createVariable(name, dtype, dims, fill_value=fill, **storage)
    packing = [np.float32, np.float64][style.integers(2)]
    for attribute in "scale_factor", "add_offset":
        if style.random() < 0.5 and rng.random() < 0.95:
            data.setncattr(attribute, packing(rng.normal()))
    if style.random() < 0.2:
        data.missing_value = data.dtype.type(rng.integers(3))
    if style.random() < 0.2 and "i" in dtype:
        data._Unsigned = "true"
    units = style.choice(["K"] * 8 + ["seconds", "days since 1990-01-01"])
    data.setncatts(
        {"units": units, "coordinates": "lat2d height", "range": rng.integers(9, size=2, dtype="i4")}
    )
    data.set_auto_maskandscale(False)
    data[...] = rng.integers(-9, 9, [len(file.dimensions[each]) for each in dims])


def _traits(style):
    return (style.random(4) < [0.15, 0.12, 0.4, 0.3]).tolist()


def has_no_order(seed):
    """Whether the archive's coordinates may fail to say how its files fit together."""
    return any(_traits(np.random.default_rng(seed))[:2])


def _write_file(path, kind, first, steps, names, rng, seed):
    style = np.random.default_rng(seed)
    scalar_time, moving_grid, own_epoch, has_lag = _traits(style)
    calendar = style.choice(["standard", "noleap", "360_day"])
    with netCDF4.Dataset(path, "w", format=kind) as file:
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
        file.createVariable("y", "f4", ("y",))[:] = np.arange(5) + (first % 2) * moving_grid
        file.createVariable("x", "f8", ("x",))[:] = np.arange(6)[::-1] / 2
        if has_lag:
            file["x"].setncatts({"units": "seconds", "dtype": "timedelta64[ms]"})
        lat2d = np.arange(30).reshape(5, 6) + first * (style.random() < 0.2)
        if seed % 4:
            file.createVariable("lat2d", "f8", ("y", "x"))[:] = lat2d
        file.createVariable("height", "f4", ())[...] = 2
        if time and style.random() < 0.5:
            file["time"].bounds = "time_ends"
            file.createVariable("time_ends", "f8", ("time", "ends"))[:] = np.stack([days, days + 1], 1)
        if style.random() < 0.4 and len(names) > 1:
            file.createVariable("crs", "i4", ())[...] = first
            _add_data(file, "static", ("y", "x"), rng, style)
        if style.random() < 0.4 and len(names) > 1:
            file.createVariable("label", "S1", (*time, "letters"))[...] = np.full(
                (steps, 4)[scalar_time:], f"{first % 10}", "S1"
            )
            if kind == "NETCDF4":
                file.createVariable("words", str, ("ends",))[:] = np.array(["é", "x" * first], object)
        for name in names:
            dims = [("y", "x"), ("y", "x"), ("x",), ()][style.integers(4 - scalar_time)]
            time_last = style.random() < 0.1 and kind == "NETCDF4"
            _add_data(file, name, (*dims, *time) if time_last else (*time, *dims), rng, style)


def write_archive(folder, seed, version=0):
    """Returns the files' names. Another `version` of them has other values and packing."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, values = np.random.default_rng([seed, 1]), np.random.default_rng([seed, 2, version])
    lengths = rng.integers(1, 5, rng.integers(1, 6)) if rng.random() < 0.5 else np.full(4, 3)
    apart, is_mixed, kind, written = rng.random() < 0.3, rng.random() < 0.2, rng.choice(KINDS), []
    for names in [["a"], ["b"]] if apart else [["a", "b"]]:
        for number, steps in enumerate(lengths[: -1 if names == ["b"] and rng.random() < 0.5 else None]):
            written.append(f"{rng.integers(99)}_{names[0]}{number}.nc")
            own, first = rng.choice(KINDS) if is_mixed else kind, int(lengths[:number].sum())
            _write_file(folder / written[-1], own, first, int(steps), names, values, seed)
    return sorted(written)


def write_scattered(folder, how):
    """An archive whose coordinate `y` lies in the file `outside`, as its last 40 bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    values = np.arange(5.0)
    if how == "external storage":
        Path(folder, "outside").write_bytes(values.tobytes())
    else:
        with h5py.File(folder / "outside", "w") as file:
            file.create_dataset("y", data=values).make_scale("y")
    for number in range(2):
        with h5py.File(folder / f"{number}.nc", "w") as file:
            if how == "virtual":
                layout = h5py.VirtualLayout(values.shape, values.dtype)
                layout[:] = h5py.VirtualSource("outside", "y", values.shape)
                file.create_virtual_dataset("y", layout).make_scale("y")
            elif how == "external storage":
                file.create_dataset("y", values.shape, values.dtype, external="outside").make_scale("y")
            else:
                file["y"] = h5py.ExternalLink("outside", "y")
            file.create_dataset("time", data=[number]).make_scale("time")
            file["a"] = np.full(1, number + 0.5)
            file["a"].dims[0].attach_scale(file["time"])
    return ["0.nc", "1.nc"]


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
