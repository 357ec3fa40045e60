"""Serves a program's calls of xarray where that is known to give the same result, and counts why not."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from glob import glob
from importlib.util import find_spec
from itertools import count
from typing import Any

import xarray as xr

from sds.client.archives.errors import LeftToXarrayError
from sds.client.archives.hook import is_fsspecs, record
from sds.client.archives.nesting import flattened, nesting_of
from sds.client.archives.options import BACKEND, OPEN_DATASET, OPEN_MFDATASET, OPEN_TREE, Check, unknown_among
from sds.client.archives.verdicts import is_proven

_FEWEST_OBJECTS = 128  # in a tree. Fewer are opened sooner than the rest of SDS is imported


def absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111  (as xarray has it)


def _is_local(given: Any) -> bool:
    name = os.fspath(given) if isinstance(given, os.PathLike) else given
    return isinstance(name, str) and not any(mark in name for mark in ("://", "::", "\0"))


def _paths(given: Any) -> list[str]:
    """None unless they are lists of local files."""
    if isinstance(given, str):
        return sorted(glob(absolute(given))) if _is_local(given) else []  # noqa: PTH207
    listed = flattened(given) if isinstance(given, list | tuple) else [given]
    return list(map(absolute, listed)) if all(map(_is_local, listed)) else []


def _are_remote(given: Any) -> bool:
    listed = flattened(given) if isinstance(given, list | tuple) else []
    return bool(listed) and all(map(is_fsspecs, listed))


def _obstacle(options: Mapping[str, Any], known: Mapping[str, Check], way: str) -> str | None:
    if os.environ.get("SDS_ROUTE") == "never":
        return "routing_off"
    if unknown := unknown_among(options, known):
        return f"argument_{unknown[0]}"
    settings = xr.get_options()
    if (
        not options.get("engine")
        and next(iter(settings.get("netcdf_engine_order", ["netcdf4"]))) != "netcdf4"
    ):
        return "argument_engine"
    is_h5netcdf = options.get("engine") == "h5netcdf"
    if is_h5netcdf and os.environ.keys() & {"H5NETCDF_READ_BACKEND", "HDF5_DRIVER"}:
        return "argument_engine"
    if settings.get("chunk_manager", "dask") != "dask":
        return "argument_chunked_array_type"
    libraries = ["h5netcdf" if is_h5netcdf else "netCDF4", *["dask"] * (way != "groups")]
    if not all(name in sys.modules or find_spec(name) for name in libraries):
        return "library_missing"
    return None if is_proven(way) and (not is_h5netcdf or is_proven("h5netcdf")) else "unproven_version"


def _open(options: dict[str, Any], call: ExitStack | None) -> xr.Dataset | str | None:
    """Or why not. None if SDS will assist xarray, and record the outcome when `call` is closed."""
    given, has_preprocess = options.pop("paths"), options.get("preprocess") is not None
    if obstacle := _obstacle(options, OPEN_MFDATASET, "preprocess" if has_preprocess else "open_mfdataset"):
        return obstacle
    engine = options.get("engine") or "netcdf4"
    used = {name: value for name, value in options.items() if name in BACKEND}
    is_remote = engine == "h5netcdf" and not has_preprocess and _are_remote(given)
    if not (paths := _paths(given)) and not is_remote:
        return "argument_paths"
    try:
        if is_remote:
            from sds.client.archives.remote import open_remote_archive

            return open_remote_archive(given, used, options.get("chunks") or {})
        if has_preprocess:
            from sds.client.archives.preprocessing import assist

            assert call is not None
            assist(paths, options.get("group"), engine, call)
            return None
        from sds.client.archives.opening import open_archive

        return open_archive(paths, used | nesting_of(given), options.get("chunks") or {}, engine)
    except LeftToXarrayError as refusal:
        return refusal.outcome


def time_dask(backend_fits: bool) -> None:
    """For the advice of `sds run` and `sds doctor`. `backend_fits` if `engine="sds"` could do this open."""
    folder = os.environ.get("SDS_REPORT_FOLDER")
    if folder and os.environ.get("SDS_OPEN_MFDATASET") == "1" and not _obstacle({}, {}, "slices"):
        from sds.client.archives.task_timing import time_tasks

        time_tasks(folder, backend_fits)


def open_if_safe(
    original: Callable[..., Any],
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    call: ExitStack | None = None,
) -> xr.Dataset | None:
    """In place of `open_mfdataset`. If it gives None, `original` is to be called before `call` is closed."""
    try:
        bound = inspect.signature(original).bind(*arguments, **options).arguments
    except TypeError:  # for Python to raise in its own words
        return None
    more = bound.pop("kwargs", {})
    if (opened := _open(bound | more, call)) is not None:
        record(opened if isinstance(opened, str) else "served")
    time_dask(backend_fits=isinstance(opened, xr.Dataset))
    return None if isinstance(opened, str) else opened


def _is_large_tree(path: str) -> bool:
    import h5py

    numbers = count(1)
    with suppress(OSError, RuntimeError), h5py.File(path, "r") as file:
        return bool(h5py.h5o.visit(file.id, lambda _: next(numbers) >= _FEWEST_OBJECTS or None))
    return False


def stand_in_if_safe(
    arguments: Sequence[Any], options: Mapping[str, Any], function: str, call: ExitStack
) -> None:
    """Before `open_dataset` of a group, `open_datatree` or `open_groups`."""
    others, is_tree = dict(options), function != "open_dataset"
    given = [*arguments, *([others.pop("filename_or_obj")] if "filename_or_obj" in others else [])]
    if len(given) != 1 or not _is_local(given[0]):
        return
    if obstacle := _obstacle(others, OPEN_TREE if is_tree else OPEN_DATASET, "groups"):
        record(obstacle, of_groups=True)
    elif not is_tree or _is_large_tree(absolute(given[0])):
        from sds.client.archives.groups import GroupStandIns

        GroupStandIns(others.get("engine") or "netcdf4", call)


def note_if_safe(dataset: xr.Dataset, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
    """After `open_dataset` with `chunks`."""
    others = dict(options)
    (path,) = arguments or [others.pop("filename_or_obj")]
    is_known = _is_local(path) and not _obstacle(others, OPEN_DATASET, "slices")
    if not isinstance(engine := others.get("engine"), type):  # as it is while SDS records an archive
        time_dask(backend_fits=is_known or engine == "sds")
    if is_known:
        from sds.client.archives.small_tasks import note_sources

        note_sources(dataset)
