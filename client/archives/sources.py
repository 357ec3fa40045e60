"""The files of an open archive. netCDF4 opens one only for what the read path cannot serve."""

import io
import mmap
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import CachingFileManager
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK, NetCDF4DataStore

from sds.client.archives.identities import Identities, identities_of
from sds.client.archives.selections import Key
from sds.core.columns import Array, Dtype

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def packing_of(dtype: Dtype, attrs: Mapping[str, Any]) -> int:
    """Equal for variables whose stored numbers mean the same."""
    values = [np.asarray(attrs.get(key)).tolist() for key in _PACKING]
    return int.from_bytes(blake2b(repr([dtype.str, values]).encode(), digest_size=7).digest())


def _handle_on(path: str) -> io.FileIO:
    """It keeps the file from vanishing, and costs the file system no open."""
    return io.FileIO(os.open(path, os.O_PATH | os.O_CLOEXEC))


class Sources:
    def __init__(self, paths: Sequence[str], options: Mapping[str, Any]) -> None:
        self.paths, self.options = paths, options
        self.identities: Identities = identities_of(paths)
        self.closers: list[Callable[[], None]] = []  # of the files that opening the archive has opened
        self._held: dict[int, CachingFileManager[Any]] = {}
        self._opened: dict[int, tuple[NetCDF4DataStore, Mapping[str, xr.Variable], bool]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"closers": [], "_held": {}, "_opened": {}}

    def hold_like_xarray(self) -> None:
        """xarray keeps its last files open, so a script may go on reading one that is replaced or removed."""
        for number in range(len(self.paths))[-xr.get_options()["file_cache_maxsize"] :]:
            self._held[number] = CachingFileManager(_handle_on, self.paths[number])
            self._held[number].acquire()

    def _open(self, number: int) -> tuple[NetCDF4DataStore, bool]:
        """And whether the file has changed since the archive was opened."""
        import netCDF4  # most programs never get here

        path, group, then = self.paths[number], self.options.get("group"), self.identities[number]
        (now,) = identities_of([path])
        if now[0] != then[0] and number in self._held:
            with suppress(OSError), self._held[number].acquire_context() as held:
                if os.fstat(held.fileno()).st_ino == then[:1].view(np.uint64)[0]:
                    with io.FileIO(f"/proc/self/fd/{held.fileno()}") as file:  # HDF5 refuses such a name
                        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                    dataset = netCDF4.Dataset(f"{path}-gone", memory=content)
                    return NetCDF4DataStore(dataset, group, lock=threading.RLock()), False
        return NetCDF4DataStore.open(path, group=group, lock=threading.RLock()), bool((now != then).any())

    def read_with_netcdf4(self, number: int, name: str, key: Key, packing: int) -> Array:
        """`packing` is the one by which the result will be decoded."""
        indexers: list[Any] = []
        for each in key:
            if isinstance(each, range):
                indexers.append(slice(each.start, each.stop, each.step))
            else:
                indexers += [xr.Variable("point", column) for column in each.T] if each.ndim == 2 else [each]
        # The library is not thread-safe, and xarray takes its lock only for a part of this.
        with NETCDF4_PYTHON_LOCK:
            if number not in self._opened:
                store, has_changed = self._open(number)
                self._opened[number] = store, store.get_variables(), has_changed
            _, variables, has_changed = self._opened[number]
            variable = variables.get(name)
            if variable is not None and (
                not has_changed or packing_of(variable.dtype, variable.attrs) == packing
            ):
                values = np.asarray(variable[tuple(indexers)].values)
                if not has_changed or values.shape == tuple(map(len, key)):
                    return values
        raise OSError(
            f"{self.paths[number]} has changed since it was opened, and {name!r} is now missing, shorter or "
            "packed differently; open the files again"
        )

    def close(self) -> None:
        while self.closers:
            self.closers.pop()()
        while self._held:
            self._held.popitem()[1].close()
        while self._opened:
            with NETCDF4_PYTHON_LOCK:
                self._opened.popitem()[1][0].close()
