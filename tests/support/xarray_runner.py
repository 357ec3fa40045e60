"""Runs programs of xarray line by line, each in a fork of its own, so that the imports are paid for once.

It reads a JSON request on each line, and answers with what came of each line of the program. Programs use
the functions of this module.
"""

import gc
import importlib
import json
import os
import pickle  # noqa: F401  (for programs)
import pkgutil
import re
import shutil
import signal
import sys
import warnings
from multiprocessing import Pipe
from pathlib import Path

import dask.array
import h5py
import netCDF4
import numpy as np
import xarray as xr

from support.random_archives import random_indexers

IS_UNDER_SDS = "SDS_OPEN_MFDATASET" in os.environ
datasets, writers = {}, []
seen = []  # by the program's own functions, in one line
_other = None  # the pipe to another process


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return sorted(value) if isinstance(value, set) else repr(value)


def _values(array):
    return [str(array.dtype), array.shape, repr(array.tolist())]


def describe(dataset, chunks=True):
    described = {
        name: [v.dims, v.shape, str(v.dtype), _plain(v.attrs), _plain(v.encoding), chunks and v.chunks]
        for name, v in dataset.variables.items()
    }
    indexes = {name: _values(dataset[name].values) for name in dataset.xindexes}
    return [list(described.items()), list(dataset.coords), indexes, _plain(dataset.attrs | dataset.encoding)]


def keep(name, dataset):
    datasets[name] = dataset
    return describe(dataset)


def keep_tree(name, tree, group):
    """From `open_datatree` or `open_groups`. The program goes on with one of the groups."""
    is_tree = isinstance(tree, xr.DataTree)
    groups = {node.path: node.to_dataset() for node in tree.subtree} if is_tree else tree
    datasets[name] = groups[group]
    if is_tree:
        datasets[name].set_close(tree[group]._close)
    return [[path, describe(each)] for path, each in groups.items()], is_tree and _plain(tree.encoding)


def watched(function):
    """As `preprocess`, it notes all that it is given."""

    def preprocess(dataset):
        lazy = {name: each._in_memory for name, each in dataset.variables.items()}
        seen.append(
            [describe(dataset), lazy, [each.chunks and each.data.name[:13] for each in dataset.values()]]
        )
        return function(dataset)

    return preprocess


def look_at(dataset):
    seen.append({name: _values(each.values) for name, each in dataset.variables.items()})
    return dataset


def _noted(block):
    seen.append("a task")
    return block


def with_own_tasks(dataset):
    """They must run as often as without SDS."""
    name = f"own-{Path(dataset.encoding['source']).name}"
    own = dask.array.ones(3).map_blocks(_noted, name=name, meta=np.ones(0))
    return dataset.assign(own=("place", own))


def with_gaps(dataset):
    """Each file has other ones, which the next files fill."""
    number = sum(Path(dataset.encoding["source"]).name.encode())
    return dataset.assign(gaps=("place", dask.array.where(dask.array.arange(4) == number % 4, 1.0, np.nan)))


def keep_backend(name, paths, **options):
    """What `engine="sds"` promises to equal. Its errors add a file's name."""
    try:
        if IS_UNDER_SDS:
            datasets[name] = xr.open_dataset(paths, engine="sds", cache=False, **options)
        else:
            datasets[name] = xr.open_mfdataset(paths, engine="netcdf4", **options)
    except Exception as error:
        return "OSError" if isinstance(error, OSError) else type(error).__name__
    datasets[name].encoding.pop("source", None)  # which open_dataset adds
    return describe(datasets[name], chunks=False)


def close(name):
    """xarray would ignore the next `close`, though a read opens files again."""
    closer = datasets[name]._close
    datasets[name].close()
    datasets[name].set_close(closer)


def _read(name, select):
    """Of several files at fault, dask may come to any first, and so leave any others open."""
    part = select(datasets[name])
    try:
        if not all(part.sizes.values()):  # cftime fails on nothing
            return dict(part.sizes)
        return {key: _values(each.values) for key, each in part.compute().variables.items()}
    except (OSError, RuntimeError, KeyError):
        close(name)
        return "unreadable"


def read(name, seed=None, only=None):
    def select(dataset):
        dataset = dataset if only is None else dataset[only].reset_coords(drop=True).to_dataset()
        return (
            dataset if seed is None else dataset.isel(random_indexers(dataset, np.random.default_rng(seed)))
        )

    return _read(name, select)


def step(dataset, number):
    """Of one variable, and so of one file."""
    a = dataset.a.reset_coords(drop=True)
    return a.isel(
        {dim: [number % a.sizes[dim]] for dim in {"time", "member", "run"} & set(a.dims)}
    ).to_dataset()


def read_step(name, number):
    return _read(name, lambda dataset: step(dataset, number))


def spoil(name):
    """What a program does to its own copy of values and attributes must not reach the next reader."""
    for variable in datasets[name].variables.values():
        if variable.chunks and variable.dtype.kind == "f":
            variable.values[...] = 0
        if "range" in variable.attrs:
            variable.attrs["range"] += 1


def close_all():
    """After a file has changed under its reader, what that gets depends on netCDF's buffers."""
    for name in datasets:
        close(name)


def save(dataset, path):
    """Over an input, it leaves a file that the open Datasets no longer describe."""
    try:
        dataset.to_netcdf(path)
    except PermissionError:
        return "refused"
    except Exception:
        Path(path).unlink(missing_ok=True)  # how far it came depends on dask's order
        datasets.clear()
        return "failed"
    datasets.clear()
    return "written"


def edit(path, name, library="netCDF4", close=True):
    file = netCDF4.Dataset(path, "a") if library == "netCDF4" else h5py.File(path, "r+")
    try:
        if library == "netCDF4":
            file.set_auto_maskandscale(False)
        data = file[name]
        data[...] = np.full(data.shape, b"z") if data.dtype == "S1" else data[...] + 1
    finally:
        file.close() if close else writers.append(file)


def close_writers():
    while writers:
        writers.pop().close()


def replace(path):
    Path(shutil.copy(f"spare/{path}", "new")).replace(path)


def edit_outside():
    with Path("outside").open("r+b") as file:
        file.seek(-40, os.SEEK_END)
        values = np.frombuffer(file.read())
        file.seek(-40, os.SEEK_END)
        file.write((values + 1).tobytes())


def elsewhere(line):
    _other.send(line)
    return _other.recv()["result"]


def files_here():
    """By content, since dask writes chunks in any order, and netCDF may reorder attributes."""
    found = {}
    for path in sorted(Path().glob("*.*")):
        try:
            with netCDF4.Dataset(path) as file:
                file.set_auto_maskandscale(False)
                found[path.name] = [sorted(_plain(vars(file)).items())] + [
                    [name, sorted(_plain(vars(each)).items()), _values(np.asarray(each[...]))]
                    for name, each in file.variables.items()
                ]
        except (OSError, RuntimeError):
            found[path.name] = "empty" if path.stat().st_size == 0 else "unreadable"
    return found


def _has_gaps(dataset):
    """dask reads some other file for steps that xarray has filled in, and SDS reads none."""
    return any(name.startswith("where") for name in getattr(dataset.__dask_graph__(), "layers", ()))


def _outcome_of(line):
    log = Path(os.environ["SDS_LOG"])
    log.write_text("")
    seen.clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = eval(line, globals())
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    gc.collect()  # else it is chance when a failed call's files close
    said = {f"{each.category.__name__}: {each.message}" for each in caught}
    text = json.dumps({"result": result, "warnings": sorted(said), "seen": seen}, default=repr)
    outcome = json.loads(re.sub(r"0x[0-9a-f]+", "0x", text.replace(str(Path.cwd()), "")))
    return outcome | {"log": log.read_text(), "has_gaps": any(map(_has_gaps, datasets.values()))}


def _fork(work):
    if (child := os.fork()) == 0:
        try:
            work()
        finally:
            os._exit(0)
    return child


def _run(request):
    global _other
    os.chdir(request["folder"])
    os.environ.update(request["environment"])
    _other, theirs = Pipe()

    def serve():
        _other.close()
        while True:
            theirs.send(_outcome_of(theirs.recv()))

    other = _fork(serve) if any("elsewhere" in line for line in request["lines"]) else None
    theirs.close()
    for line in request["lines"]:
        signal.alarm(60)  # a hang ends as a crash
        print(json.dumps(_outcome_of(line)), flush=True)
    _other.close()
    if other:
        os.waitpid(other, 0)


def main():
    dask.config.set(scheduler="synchronous")
    xr.backends.list_engines()
    xr.Dataset({"a": ("x", [1])}).chunk().compute()  # for what it imports
    if IS_UNDER_SDS:
        for module in pkgutil.iter_modules(importlib.import_module("sds.client.archives").__path__):
            importlib.import_module(f"sds.client.archives.{module.name}")
        sys.modules["sds.client.archives.merging"]._FEWEST_REMEMBERED = 2
        sys.modules["sds.client.archives.unchanged"]._FEWEST_OBJECTS = 1
        sys.modules["_sds_xarray_hook"].SLOW_GROUPS_SECONDS = -1
    gc.freeze()
    for line in sys.stdin:
        status = os.waitpid(_fork(lambda: _run(json.loads(line))), 0)[1]  # noqa: B023
        print(json.dumps({"status": status}), flush=True)


if __name__ == "__main__":
    main()
