"""Keeps a file open in netCDF4's own HDF5, which then refuses writers as it does under plain xarray.

A descriptor or a lock of our own would not do: HDF5 truncates a file first and locks it afterwards, and
spares only those that it has open itself. netCDF4 takes over ten times as long as HDF5 to open a file, and
reads 4 MB of it, so it comes in only when it has to read.
"""

import ctypes
import mmap
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

import netCDF4
import numpy as np
from xarray.backends import NetCDF4BackendEntrypoint, NetCDF4DataStore

from sds.client.archives.identities import unavailable_among
from sds.client.archives.open_files import OpenFile
from sds.core import native

_Id = ctypes.c_int64
_DEFAULT = _Id(0)
_READ_ONLY, _DATASETS = 0, 2
_TABLE_BYTES = 560 << 10  # of HDF5's metadata cache, which it clears for each file
_MADV_POPULATE_WRITE = 23


@cache
def _hdf5() -> ctypes.PyDLL | None:
    """None if netCDF opens files with other than the default properties, which two opens must agree on."""
    version = tuple(map(int, netCDF4.__netcdf4libversion__.split(".")[:2]))
    if version >= (4, 9) and "HDF5_DRIVER" not in os.environ:
        with suppress(OSError, AttributeError):
            library = ctypes.PyDLL(vars(netCDF4)["_netCDF4"].__file__)  # and what it is linked to
            library.H5Fopen.restype = _Id
            library.nc_initialize()
            return library
    return None


def _map_next_table(library: ctypes.PyDLL) -> None:
    """Page faults are most of HDF5's time to open a file. `malloc` hands it these pages, mapped at once."""
    block = np.empty(_TABLE_BYTES, np.uint8)
    library.madvise(
        ctypes.c_void_p(block.ctypes.data & -mmap.PAGESIZE),
        ctypes.c_size_t(_TABLE_BYTES),
        _MADV_POPULATE_WRITE,
    )


class Netcdf4File(OpenFile):
    def __init__(self, path: str, mode: Literal["r"]) -> None:
        super().__init__(path, mode)
        self._id = -1
        self._dataset: Any = None
        self._content: mmap.mmap | None = None
        if hdf5 := _hdf5():
            hdf5.H5Eset_auto2(_DEFAULT, None, None)  # as netCDF does, but only for one thread
            _map_next_table(hdf5)
            self._id = hdf5.H5Fopen(os.fsencode(path), _READ_ONLY, _DEFAULT)
        if hdf5 and self._id >= 0:
            handle, intent = ctypes.POINTER(ctypes.c_int)(), ctypes.c_uint()
            hdf5.H5Fget_vfd_handle(_Id(self._id), _DEFAULT, ctypes.byref(handle))
            hdf5.H5Fget_intent(_Id(self._id), ctypes.byref(intent))
            self.descriptor, self.is_being_written = handle[0], intent.value != _READ_ONLY
            self._size = os.fstat(self.descriptor).st_size
        else:  # as for netCDF-3
            self._dataset = netCDF4.Dataset(path)
            self.is_being_written = bool(unavailable_among([path]))

    @staticmethod
    def has_filter(number: int) -> bool:
        return (hdf5 := _hdf5()) is not None and hdf5.H5Zfilter_avail(number) > 0

    def _open_in_netcdf4(self) -> Any:
        """The file that HDF5 has, whatever is at its path now."""
        status, name = os.fstat(self.descriptor), self._path
        with suppress(OSError):
            name = str(Path(f"/proc/self/fd/{self.descriptor}").readlink())
        for each in self._path, name:
            try:
                is_there = os.path.samestat(status, Path(each).stat()) and os.access(each, os.R_OK)
            except OSError:
                continue
            # netCDF opens and closes a path once more, which drops such a lock.
            if is_there and (
                self.is_being_written or not native.has_posix_lock(self.descriptor, status.st_ino)
            ):
                if status.st_size != self._size:  # HDF5 would refuse what lies past the end that it knows
                    self._close_in_hdf5()
                return netCDF4.Dataset(each)
        self._content = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)
        return netCDF4.Dataset(f"{self._path}-gone", memory=self._content)

    def store(self, group: str | None) -> NetCDF4DataStore:
        if self._dataset is None:
            if self._id >= 0 and (hdf5 := _hdf5()):
                self.is_shared = hdf5.H5Fget_obj_count(_Id(self._id), _DATASETS) > 0
            self._dataset = self._open_in_netcdf4() if self._id >= 0 else netCDF4.Dataset(self._path)
        return NetCDF4DataStore(self._dataset, group, lock=threading.RLock())

    def can_be_recorded(self, group: str | None) -> bool:
        """xarray announces numbers for rows of variable length, and then gives arrays."""
        if not NetCDF4BackendEntrypoint().guess_can_open(self._path):
            return False  # for xarray to choose an engine
        stored = self.store(group).ds.variables.values()
        return not any(isinstance(each.datatype, netCDF4.VLType) and each.dtype is not str for each in stored)

    def _close_in_hdf5(self) -> None:
        if self._id >= 0 and (hdf5 := _hdf5()):
            hdf5.H5Fclose(_Id(self._id))
        self._id = -1

    def close(self) -> None:
        try:
            if self._dataset is not None:
                self._dataset.close()
        finally:
            self._close_in_hdf5()
            if self._content is not None:
                with suppress(BufferError):  # if netCDF4 failed to open it
                    self._content.close()
