"""The files of an open archive. netCDF4 opens one only for what the read path cannot serve."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK, NetCDF4DataStore

from sds.client.archives.selections import Key
from sds.core.columns import Array


class Sources:
    def __init__(self, paths: Sequence[str], options: Mapping[str, Any]) -> None:
        self.paths, self.options = paths, options
        self.closers: list[Callable[[], None]] = []  # of the files that opening the archive has opened
        self._opened: dict[str, tuple[NetCDF4DataStore, Mapping[str, xr.Variable]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"closers": [], "_opened": {}}

    def read_with_netcdf4(self, path: str, name: str, key: Key) -> Array:
        indexers: list[Any] = []
        for each in key:
            if isinstance(each, range):
                indexers.append(slice(each.start, each.stop, each.step))
            else:
                indexers += [xr.Variable("point", column) for column in each.T] if each.ndim == 2 else [each]
        # The library is not thread-safe, and xarray takes its lock only for a part of this.
        with NETCDF4_PYTHON_LOCK:
            if path not in self._opened:
                store = NetCDF4DataStore.open(path, group=self.options.get("group"), lock=threading.RLock())
                self._opened[path] = store, store.get_variables()
            return np.asarray(self._opened[path][1][name][tuple(indexers)].values)

    def close(self) -> None:
        while self.closers:
            self.closers.pop()()
        while self._opened:
            with NETCDF4_PYTHON_LOCK:
                self._opened.popitem()[1][0].close()
