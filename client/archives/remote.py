"""The files of an archive that lies in an object store."""

import atexit
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import xarray as xr
from xarray.backends.common import _normalize_path
from xarray.backends.file_manager import FILE_CACHE

from sds.client.archives.errors import UnavailableError
from sds.client.archives.nesting import flattened, nesting_of
from sds.client.archives.open_files import OpenFile
from sds.client.archives.opening import open_archive
from sds.core.remote.fetcher import CONNECTIONS
from sds.core.remote.opening import INSTALL, OpenObject, fsspec_file, matching
from sds.core.remote.urls import is_glob, is_url


@atexit.register
def _close_all() -> None:
    """HDF5 would do so once Python has ended, and crash in h5py's driver."""
    for key in list(FILE_CACHE):
        if isinstance(file := FILE_CACHE.get(key), OpenFile) and file.descriptor < 0:
            FILE_CACHE.pop(key).close()


def urls_of(url: str, storage_options: Mapping[str, Any]) -> list[str]:
    for name in "fsspec", "h5netcdf":
        if not find_spec(name):
            raise ImportError(f"a URL needs {name}; {INSTALL}", name=name)
    return matching(url, storage_options) if is_glob(url) else [url]


def files_at(urls: Sequence[str], storage_options: Mapping[str, Any]) -> list[Any]:
    if not all(map(is_url, urls)):
        raise ValueError("some of the files are local and others are URLs; open the two kinds apart")
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return list(pool.map(lambda url: fsspec_file(url, storage_options), urls))


def _opened(file: Any) -> OpenObject | None:
    try:
        return OpenObject(file)
    except Exception:  # xarray may read it all the same, or will raise in fsspec's own words
        return None


def open_remote_archive(given: Sequence[Any], options: Mapping[str, Any], chunks: Any = None) -> xr.Dataset:
    """As `open_archive`, of fsspec's files. A new request shows the version of each, and the right to it."""
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        opened = list(pool.map(_opened, files := flattened(given)))
    urls = [each.reader.url for each in opened if each and not each.reader.refusal]
    if len(urls) < len(files):
        raise UnavailableError
    dataset = open_archive(urls, {**options, **nesting_of(given)}, chunks, "h5netcdf")
    # xarray names a file as it was given, which no record may hold.
    by_url = dict(zip(urls, files, strict=True))
    for variable in dataset.variables.values():
        if file := by_url.get(variable.encoding.get("source", "")):
            variable.encoding["source"] = repr(file).encode("ascii", "replace").decode()
    if file := by_url.get(dataset.encoding.get("source", "")):
        dataset.encoding["source"] = _normalize_path(file.path)
    return dataset
