"""Keeps a file open in h5py's HDF5, as h5netcdf would. That comes in only when it has to read."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

import h5py
import xarray as xr
from xarray.backends import H5NetCDFStore

from sds.client.archives.open_files import OpenFile

if TYPE_CHECKING:
    from sds.core.remote.opening import OpenObject


class _File(h5py.File):  # type: ignore[misc]
    """h5netcdf opens an object anew for each of its properties, which is a third of its time."""

    _opened: dict[str, Any] | None = None

    @contextmanager
    def keeping_objects(self) -> Iterator[None]:
        """Not for longer, since each open dataset has a chunk cache."""
        self._opened = {}
        try:
            yield
        finally:
            self._opened = None

    def __getitem__(self, name: Any) -> Any:
        if self._opened is None or type(name) is not str:
            return super().__getitem__(name)
        if name not in self._opened:
            self._opened[name] = super().__getitem__(name)
        return self._opened[name]


class H5netcdfFile(OpenFile):
    def __init__(self, path: "str | OpenObject", mode: Literal["r"]) -> None:
        super().__init__(path if isinstance(path, str) else path.reader.url, mode)
        self._file = _File(path, "r") if isinstance(path, str) else _File(path.in_hdf5(h5py))
        self._root: Any = None
        if isinstance(path, str):
            self.descriptor, self.is_being_written = self._file.id.get_vfd_handle(), self._file.mode != "r"

    @staticmethod
    def has_filter(number: int) -> bool:
        return bool(h5py.h5z.filter_avail(number))

    def store(self, group: str | None) -> H5NetCDFStore:
        if self._root is None:
            import h5netcdf  # type: ignore[import-untyped]

            self.is_shared = h5py.h5f.get_obj_count(self._file.id, h5py.h5f.OBJ_DATASET) > 0
            self._root = h5netcdf.File(self._file, "r", decode_vlen_strings=True, phony_dims="access")
        return H5NetCDFStore(self._root, group, "r", lock=threading.RLock())

    def can_be_recorded(self, group: str | None) -> bool:
        """xarray warns of text that is not UTF-8, and of dimensions that h5netcdf has had to make up."""
        with warnings.catch_warnings(record=True, action="always") as caught, self._file.keeping_objects():
            variables = self.variables(group).values()
            self.attrs(group)
        are_ragged = (each.dtype.hasobject and each.encoding["dtype"] is not str for each in variables)
        are_enums = ("enum" in (each.dtype.metadata or ()) for each in variables)  # the values name them
        return not (caught or self._root._phony_dim_count or any(are_ragged) or any(are_enums))

    def read(self, group: str | None, name: str, key: tuple[int | slice, ...]) -> Any:
        """h5netcdf looks up the variable's dimensions at each read, for the padding that few need."""
        variable: xr.Variable = self.variables(group)[name]
        if variable.dtype.kind in "iuf" and variable.size:
            stored = self.store(group).ds.variables[name]._h5ds
            if stored.shape == variable.shape:
                return stored[key]
        return super().read(group, name, key)

    def close(self) -> None:
        try:
            if self._root is not None:
                self._root.close()
        finally:
            self._file.close()
