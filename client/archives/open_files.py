"""A file that is open as one of xarray's engines would hold it. All here needs xarray's lock for netCDF4."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

import xarray as xr


class OpenFile(ABC):
    """Raises what the engine would. xarray's file manager passes a mode once it has been pickled."""

    def __init__(self, path: str, mode: Literal["r"]) -> None:
        self._path = path
        self.descriptor = -1  # HDF5's
        self.is_being_written = False
        self.is_shared = False  # another reader had its variables open before `store` was first called
        self._variables: dict[str | None, Mapping[str, xr.Variable]] = {}
        self._attrs: dict[str | None, dict[str, Any]] = {}

    @staticmethod
    @abstractmethod
    def has_filter(number: int) -> bool: ...

    @abstractmethod
    def store(self, group: str | None) -> Any:
        """xarray's own. The first call is slow, since only it brings in the engine's library."""

    @abstractmethod
    def can_be_recorded(self, group: str | None) -> bool:
        """Whether the store's variables and attributes tell all that xarray would make of the group."""

    @abstractmethod
    def close(self) -> None: ...

    def variables(self, group: str | None) -> Mapping[str, xr.Variable]:
        if group not in self._variables:
            self._variables[group] = self.store(group).get_variables()
        return self._variables[group]

    def attrs(self, group: str | None) -> dict[str, Any]:
        if group not in self._attrs:
            self._attrs[group] = dict(self.store(group).get_attrs())
        return self._attrs[group]

    def read(self, group: str | None, name: str, key: tuple[int | slice, ...]) -> Any:
        return self.variables(group)[name][key].data


def opener_of(engine: str) -> type[OpenFile]:
    """A program may have only one of the libraries."""
    if engine == "h5netcdf":
        from sds.client.archives.h5netcdf_files import H5netcdfFile

        return H5netcdfFile
    from sds.client.archives.netcdf4_files import Netcdf4File

    return Netcdf4File
