"""Finds out where a file's variables are stored, so that later reads need not open it with a library."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import xarray as xr
from h5py import h5d, h5l, h5o

from sds.client.archives.errors import ScatteredError
from sds.client.archives.messages import pack_dtype
from sds.core.arrays.columns import dtype_of
from sds.core.arrays.hdf5 import describe
from sds.core.arrays.netcdf import find_variable
from sds.core.arrays.parsers import arrays_in
from sds.core.errors import SdsError
from sds.proto.archive_pb2 import Storage
from sds.proto.array_pb2 import Dataset, Datasets


def _is_self_contained(file: h5py.File) -> bool:
    """All groups count, since a variable in one can lengthen a dimension of another."""

    def points_outside(name: bytes, link: Any) -> bool | None:
        if link.type != h5l.TYPE_HARD:
            return link.type != h5l.TYPE_SOFT or None
        if isinstance(found := h5o.open(file.id, name), h5d.DatasetID):
            creation = found.get_create_plist()
            return creation.get_layout() == h5d.VIRTUAL or creation.get_external_count() > 0 or None
        return None

    return not file.id.links.visit(points_outside, info=True)


def _in_hdf5(file: h5py.File, name: bytes) -> Dataset | None:
    found = find_variable(file.get, name)
    dataset = describe(h5py, found.id) if isinstance(found, h5py.Dataset) else None
    return dataset if dataset and dataset.dtype and not dataset.needs_library else None


def _found_in(path: str, names: list[bytes]) -> Mapping[bytes, Dataset | None]:
    with Path(path).open("rb") as raw:
        try:
            if (listed := arrays_in(raw.fileno())) is not None:
                return listed
        except SdsError:
            return {}
    with h5py.File(path, "r") as file:
        if not _is_self_contained(file):
            raise ScatteredError
        with suppress(OSError, RuntimeError, ValueError, TypeError, KeyError, SdsError):
            return {name: _in_hdf5(file, name) for name in names}
    return {}


def describe_storage(path: str, group: str, variables: Mapping[str, xr.Variable]) -> dict[str, Storage]:
    """netCDF4 will read those that are not found."""
    prefix = "".join(f"/{part}" for part in group.split("/") if part)
    names = {name: f"{prefix}/{name}".encode() for name in variables}
    found, described = _found_in(path, list(names.values())), {}
    for name, variable in variables.items():
        stored, dtype = found.get(names[name]) or Dataset(), variable.dtype
        # netCDF pads a variable that is shorter than its unlimited dimension.
        fits = tuple(stored.shape) == variable.shape
        fits = fits and dtype_of(stored.dtype).newbyteorder("=") == dtype.newbyteorder("=")
        described[name] = Storage(
            descriptions=Datasets(encoded=[stored.SerializeToString() * fits]).SerializeToString(),
            dtype=pack_dtype(dtype_of(stored.dtype) if fits else dtype),
            filters=stored.filters,
        )
    return described
