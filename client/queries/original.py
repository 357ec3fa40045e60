"""A table's columns as HDF5 gives them."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from math import prod

import h5py
import numpy as np

from sds.client.queries.stored import Spans
from sds.core.arrays.columns import Array
from sds.core.arrays.hdf5 import describe, identify
from sds.core.arrays.netcdf import find_variable, variable_name, variables_among
from sds.core.arrays.packing import Packing, packed_by
from sds.core.errors import SdsError
from sds.core.text.wording import name_text
from sds.proto.array_pb2 import Dataset


class OriginalColumns:
    """The members of one dataset or, if it has a `name`, the dataset itself."""

    def __init__(self, data: h5py.Dataset, name: str = "") -> None:
        self._data, self.own_name = data, name
        self.names: list[str] = [name] if name else list(data.dtype.names)
        self.tile_rows: int = data.chunks[0] if data.chunks else 1
        self.row_bytes: int = data.id.get_type().get_size() * prod(data.shape[1:])
        self.dataset = describe(h5py, data.id)
        if not all(map(h5py.h5z.filter_avail, self.dataset.filters)):
            import hdf5plugin  # noqa: F401  (registers its filters, and is slow to import)

    def packed_by(self) -> list[str]:
        return packed_by(self._data.dtype, self._data.attrs)

    def packing(self) -> Packing:
        return Packing.of(repr(self.own_name), self._data.dtype, self._data.attrs)

    def empty(self, name: str) -> Array:
        return np.empty(
            (0, *self._data.shape[1:]), self._data.dtype if self.own_name else self._data.dtype[name]
        )

    def bounds(self, name: str) -> None:
        return None

    def read(self, names: Sequence[str], spans: Spans) -> dict[str, Array]:
        view = self._data if self.own_name else self._data.fields(list(names))
        try:
            parts = [view[first:end] for first, end in spans]
        except OSError as error:
            raise SdsError(
                f"HDF5 cannot read {name_text(variable_name(self.dataset.name))} ({error}); "
                "check the file with h5dump"
            ) from error
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=parts[0].dtype)
        return {name: values if self.own_name else values[name] for name in names}


def open_file(path: bytes) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        cause = f"HDF5 cannot open it ({error})" if h5py.is_hdf5(path) else "it is not an HDF5 file"
        raise SdsError(f"cannot query {name_text(path)}: {cause}") from error


def open_table(
    file: h5py.File, name: bytes, mentioned: Collection[str]
) -> tuple[Dataset, dict[str, OriginalColumns]]:
    """The table, and who has each column. One that is `mentioned` by its stored name has that too."""
    found, columns = None, {}
    with suppress(KeyError, ValueError):
        found = find_variable(file.get, name)
    if isinstance(found, h5py.Group):
        children = {child: found.get(child) for child in found.id}
        datasets = {
            child: data for child, data in children.items() if isinstance(data, h5py.Dataset) and data.shape
        }
        for child, stored in variables_among(datasets).items():
            column = os.fsdecode(child)
            columns[column] = OriginalColumns(datasets[stored], column)
            if (alias := os.fsdecode(stored)) in mentioned and alias != column:
                columns[alias] = OriginalColumns(datasets[stored], alias)
    elif isinstance(found, h5py.Dataset) and found.ndim == 1:
        holder = OriginalColumns(
            found, "" if found.dtype.names else os.fsdecode(name.rstrip(b"/").rpartition(b"/")[2])
        )
        columns = dict.fromkeys(holder.names, holder)
    if found is None or not columns:
        where = f"{name_text(file.id.name)}:{name_text(name)}"
        what = "does not exist" if found is None else "is not a table"
        with suppress(KeyError, ValueError):
            if found is None and file.get(name) is not None:
                what = "is only a dimension, with no values"
        raise SdsError(
            f"{where} {what}; name a one-dimensional dataset, or a group of datasets of one length"
        )
    return identify(h5py, found.id), columns
