"""`xarray.open_dataset(files, engine="sds")`. xarray imports this for every user, so it imports little."""

import os
from collections.abc import Mapping
from glob import glob
from typing import Any

import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing


def _paths(given: Any, storage_options: Mapping[str, Any]) -> list[Any]:
    """A name that exists is never taken as a glob."""
    from sds.client.archives.unchanged import absolute
    from sds.core.remote.urls import is_url

    paths: list[Any] = []
    for each in [given] if isinstance(given, str | os.PathLike) else given:
        if isinstance(each, list):
            paths.append(_paths(each, storage_options))
            continue
        if isinstance(each, str) and is_url(each):
            from sds.client.archives.remote import urls_of

            paths += urls_of(each, storage_options)
            continue
        name = absolute(each)
        is_glob = any(mark in name for mark in "*?[") and not os.path.lexists(name)
        paths += sorted(glob(name, recursive=True)) if is_glob else [name]  # noqa: PTH207
    if not paths:
        raise FileNotFoundError(f"no files to open: nothing matches {given!r}")
    return paths


class ComputedArray(BackendArray):
    """A variable of xarray's own `open_mfdataset`, as a backend has to give it."""

    def __init__(self, variable: xr.Variable) -> None:
        self._variable, self.shape, self.dtype = variable, variable.shape, variable.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, lambda outer: self._variable[outer].values
        )


def _through_dask(paths: list[Any], options: Mapping[str, Any], engine: str) -> xr.Dataset:
    from sds.client.archives.unchanged import time_dask

    time_dask(backend_fits=False)
    open_mfdataset = getattr(xr.open_mfdataset, "__wrapped__", xr.open_mfdataset)  # not the one of `sds run`
    dataset = open_mfdataset(paths, engine=engine, **options)
    for variable in dataset.variables.values():
        if variable.chunks is not None:
            variable.data = indexing.LazilyIndexedArray(ComputedArray(variable.copy(deep=False)))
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
        """Takes the arguments of `xarray.open_mfdataset`, and fsspec's `storage_options` for URLs."""
        from sds.client.archives.errors import LeftToXarrayError
        from sds.client.archives.nesting import flattened, nested, nesting_of
        from sds.client.archives.options import BACKEND, unknown_among
        from sds.client.archives.verdicts import is_proven
        from sds.core.remote.urls import is_url

        storage_options = options.pop("storage_options", None) or {}
        paths, cause = _paths(filename_or_obj, storage_options), ""
        names, engine = flattened(paths), "netcdf4"
        if is_remote := any(map(is_url, names)):
            from sds.client.archives.remote import files_at, open_remote_archive

            files, engine = files_at(names, storage_options), "h5netcdf"
            paths = nested(files, nesting_of(paths).get("nesting", range(len(files))))
        is_known = not unknown_among(options, BACKEND) and is_proven("backend")
        if is_known and (not is_remote or is_proven("h5netcdf")):
            from sds.client.archives.opening import open_archive

            try:
                if is_remote:
                    return open_remote_archive(paths, options)
                return open_archive(names, options | nesting_of(paths))
            except LeftToXarrayError as refusal:
                cause = str(refusal)
        try:
            return _through_dask(paths, options, engine)
        except Exception as error:
            if cause:
                error.args = (f"{error} ({cause})",)
            raise
