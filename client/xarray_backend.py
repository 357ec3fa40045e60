"""`xarray.open_dataset(files, engine="sds")`. xarray imports this for every user, so it imports little."""

import os
from collections.abc import Mapping
from glob import glob
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint


def _paths(given: Any) -> list[str]:
    """A name that exists is never taken as a glob."""
    from sds.client.archives.unchanged import absolute

    paths = []
    for name in map(absolute, [given] if isinstance(given, str | os.PathLike) else given):
        is_glob = any(mark in name for mark in "*?[") and not os.path.lexists(name)
        paths += sorted(glob(name, recursive=True)) if is_glob else [name]  # noqa: PTH207
    if not paths:
        raise FileNotFoundError(f"no files to open: nothing matches {given!r}")
    return paths


def _through_dask(paths: list[str], options: Mapping[str, Any]) -> xr.Dataset:
    from xarray.core.indexing import LazilyIndexedArray

    from sds.client.archives.arrays import ComputedArray

    open_mfdataset = getattr(xr.open_mfdataset, "__wrapped__", xr.open_mfdataset)  # not the one of `sds run`
    dataset = open_mfdataset(paths, engine="netcdf4", **options)
    for variable in dataset.variables.values():
        if variable.chunks is not None:
            variable.data = LazilyIndexedArray(ComputedArray(variable.copy(deep=False)))
    return dataset


class SdsBackend(BackendEntrypoint):
    description = "Open one netCDF file, or an archive of many, through SDS"
    open_dataset_parameters = (
        "filename_or_obj",
        "concat_characters",
        "decode_coords",
        "decode_timedelta",
        "decode_times",
        "drop_variables",
        "mask_and_scale",
        "use_cftime",
    )

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> xr.Dataset:
        """Takes the arguments of `xarray.open_mfdataset`."""
        from sds.client.archives.opening import open_archive
        from sds.client.archives.options import unknown_among

        paths = _paths(filename_or_obj)
        if unknown_among(options):
            return _through_dask(paths, options)
        try:
            return open_archive(paths, options)[0]
        except (OSError, Warning):
            raise
        except Exception as failure:
            from sds.client.archives.combining import UncombinedError

            cause = str(failure) if isinstance(failure, UncombinedError) else ""
        try:
            return _through_dask(paths, options)
        except Exception as error:
            if cause:
                error.args = (f"{error} ({cause})",)
            raise
