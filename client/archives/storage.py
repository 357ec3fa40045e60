"""Finds out where a file's variables are stored, so that later reads need not open it with a library."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5l, h5o, h5t

from sds.client.archives.errors import ScatteredError
from sds.core.arrays import netcdf3
from sds.core.arrays.columns import dtype_of, dtype_text
from sds.core.arrays.netcdf import find_variable
from sds.core.arrays.source import source_behind
from sds.core.errors import SdsError
from sds.proto.array_pb2 import Dataset, StoredFilter, StoredVariable, StoredVariables


def _is_self_contained(file: h5py.File) -> bool:
    """All groups count, since a variable in one can lengthen a dimension of another."""

    def leads_outside(name: bytes, link: Any) -> bool | None:
        if link.type != h5l.TYPE_HARD:
            return link.type != h5l.TYPE_SOFT or None
        if isinstance(found := h5o.open(file.id, name), h5d.DatasetID):
            creation = found.get_create_plist()
            return creation.get_layout() == h5d.VIRTUAL or creation.get_external_count() > 0 or None
        return None

    return not file.id.links.visit(leads_outside, info=True)


def _in_hdf5(file: h5py.File, name: bytes) -> StoredVariable | None:
    found = find_variable(file.get, name)
    if not isinstance(found, h5py.Dataset):
        return None
    data, creation = found.id, found.id.get_create_plist()
    chunked = creation.get_layout() == h5d.CHUNKED
    plain = chunked or creation.get_layout() == h5d.CONTIGUOUS
    if not plain or not h5t.py_create(data.dtype, logical=True).equal(data.get_type()):
        return None
    filters = [creation.get_filter(number) for number in range(creation.get_nfilters())]
    fill = np.zeros(1, data.dtype)
    has_fill = (
        creation.get_fill_time() != h5d.FILL_TIME_NEVER
        and creation.fill_value_defined() != h5d.FILL_VALUE_UNDEFINED
    )
    if has_fill:
        creation.get_fill_value(fill)
    return StoredVariable(
        dataset=Dataset(
            source=source_behind(file.id.get_vfd_handle()),
            address=h5o.get_info(data).addr,
            name=h5py.h5i.get_name(data),
            shape=data.shape,
            max_shape=data.get_space().get_simple_extent_dims(True),
            element_bytes=data.dtype.itemsize,
            chunk=creation.get_chunk() if chunked else (),
            filters=[each[0] for each in filters],
            chunk_cache_bytes=data.get_access_plist().get_chunk_cache()[1],
            dtype=dtype_text(data.dtype),
        ),
        filters=[StoredFilter(number=each[0], parameters=each[2][:16]) for each in filters],
        fill_value=fill.tobytes() * has_fill,
    )


def _found_in(path: str, names: list[bytes]) -> Mapping[bytes, StoredVariable | None]:
    with Path(path).open("rb") as raw:
        if netcdf3.is_classic(raw):
            with suppress(SdsError):
                return {
                    name: StoredVariable(dataset=each) for name, each in netcdf3.variables_in(raw).items()
                }
            return {}
    with h5py.File(path, "r") as file:
        if not _is_self_contained(file):
            raise ScatteredError
        with suppress(OSError, RuntimeError, ValueError, TypeError, KeyError, SdsError):
            return {name: _in_hdf5(file, name) for name in names}
    return {}


def describe_storage(path: str, group: str, variables: Mapping[str, dict[str, Any]]) -> None:
    """Adds `stored`, `stored_dtype` and `filters` to each. netCDF4 will read those that are not found."""
    prefix = "".join(f"/{part}" for part in group.split("/") if part)
    names = {name: f"{prefix}/{name}".encode() for name in variables}
    found = _found_in(path, list(names.values()))
    for name, variable in variables.items():
        stored, dtype = found.get(names[name]) or StoredVariable(), variable["dtype"]
        # netCDF pads a variable that is shorter than its unlimited dimension.
        fits = tuple(stored.dataset.shape) == variable["shape"]
        fits = fits and dtype_of(stored.dataset.dtype).newbyteorder("=") == dtype.newbyteorder("=")
        variable["stored_dtype"] = dtype_of(stored.dataset.dtype) if fits else dtype
        variable["filters"] = [each.number for each in stored.filters]
        variable["stored"] = StoredVariables(
            variables=[stored.SerializeToString() * fits]
        ).SerializeToString()
