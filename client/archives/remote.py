"""The files of `engine="sds"` that are named by URLs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

from sds.core.remote.fetcher import CONNECTIONS
from sds.core.remote.opening import INSTALL, OpenObject, matching
from sds.core.remote.transports import StatusError
from sds.core.remote.urls import is_glob, is_url, public_url


def urls_of(url: str, storage_options: Mapping[str, Any]) -> list[str]:
    for name in "fsspec", "h5netcdf":
        if not find_spec(name):
            raise ImportError(f"a URL needs {name}; {INSTALL}", name=name)
    return matching(url, storage_options) if is_glob(url) else [url]


class RemoteFiles:
    """Opens each anew, which shows its version, and that this program may read it."""

    def __init__(self, urls: Sequence[str], storage_options: Mapping[str, Any]) -> None:
        if not all(map(is_url, urls)):
            raise ValueError("some of the files are local and others are URLs; open the two kinds apart")
        self._options, self.public_urls = storage_options, list(map(public_url, urls))
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            self._opened = list(pool.map(self._open, urls))
        self.can_be_served = all(self._opened)

    def _open(self, url: str) -> OpenObject | None:
        try:
            return OpenObject(url, self._options)
        except StatusError:
            return None  # fsspec may read it all the same, or will raise in its own words

    def as_files(self, urls: list[Any]) -> list[Any]:
        """For xarray."""
        from fsspec.core import url_to_fs

        def opened(url: str) -> Any:
            system, path = url_to_fs(url, **self._options)
            return system.open(path)

        return [self.as_files(each) if isinstance(each, list) else opened(each) for each in urls]
