"""Serves a program's `open_mfdataset` where that is known to give the same result, and counts why not."""

import inspect
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import Any

import xarray as xr

from sds.client.archives.versions import is_known

_NO_EFFECT = {"engine": (None, "netcdf4"), "errors": ("raise",), "parallel": (False, True)}


def _count(outcome: str, saved_seconds: float = 0) -> None:
    lines = {}
    if folder := os.environ.get("SDS_REPORT_FOLDER"):
        lines[Path(folder, f"{os.uname().nodename}-{os.getpid()}.xarray")] = f"{outcome} {saved_seconds}"
    if log := os.environ.get("SDS_LOG"):
        lines[Path(log)] = f"pid={os.getpid()} open_mfdataset={outcome}"
    for path, line in lines.items():
        with suppress(OSError), path.open("a") as file:
            file.write(line + "\n")


def absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111  (as xarray has it)


def _paths(given: Any) -> list[str]:
    """None unless they are a flat list of local files."""
    if isinstance(given, str):
        return [] if "://" in given else sorted(glob(absolute(given)))  # noqa: PTH207
    listed = given if isinstance(given, list | tuple) else [given]
    local = all(
        isinstance(each, os.PathLike) or (isinstance(each, str) and "://" not in each) for each in listed
    )
    return list(map(absolute, listed)) if local else []


def _open(options: dict[str, Any]) -> tuple[xr.Dataset, float] | str:
    """Or why not."""
    if os.environ.get("SDS_ROUTE") == "never":
        return "routing_off"
    if not is_known(xr):
        return "xarray_version"
    from sds.client.archives.opening import open_archive
    from sds.client.archives.options import unknown_among

    if not (paths := _paths(options.pop("paths"))):
        return "argument_paths"
    if (
        options.get("engine") is None
        and xr.get_options().get("netcdf_engine_order", ["netcdf4"])[0] != "netcdf4"
    ):
        return "argument_engine"
    options = {
        name: value
        for name, value in options.items()
        if value not in _NO_EFFECT.get(name, ())
        and not (value is None and name in ("preprocess", "attrs_file"))
    }
    if unknown := unknown_among(options):
        return f"argument_{unknown[0]}"
    chunks = options.pop("chunks", None) or {}
    return open_archive(paths, options, chunks)


def open_if_safe(
    original: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> xr.Dataset | None:
    bound = inspect.signature(original).bind(*arguments, **options).arguments
    more = bound.pop("kwargs", {})
    began = time.monotonic()
    try:
        opened = _open(bound | more)
    except Exception:
        opened = "failed"
    if isinstance(opened, str):
        _count(opened)
        return None
    dataset, first_seconds = opened
    _count("served", max(0, first_seconds - (time.monotonic() - began)))
    return dataset
