"""Describes a dataset that h5py has open. The caller passes its h5py, since the core depends on no HDF5."""

from types import ModuleType
from typing import Any

import numpy as np

from sds.core.arrays.columns import Dtype, dtype_text
from sds.core.arrays.source import source_behind, source_read_by
from sds.core.remote.urls import is_url
from sds.proto.array_pb2 import Dataset, Link, Source


def exact_dtype(h5py: ModuleType, stored_type: Any) -> Dtype | None:
    """None unless the stored bytes are what h5py would give."""
    try:
        dtype: Dtype = stored_type.dtype
        return dtype if h5py.h5t.py_create(dtype, logical=True).equal(stored_type) else None
    except (TypeError, ValueError, KeyError, RuntimeError):  # NumPy has no such type
        return None


def has_fill_value(h5py: ModuleType, creation: Any) -> bool:
    """Otherwise HDF5 leaves the reader's buffer alone where nothing was written."""
    is_defined = creation.fill_value_defined() != h5py.h5d.FILL_VALUE_UNDEFINED
    return bool(is_defined and creation.get_fill_time() != h5py.h5d.FILL_TIME_NEVER)


def origin_of(file: Any) -> tuple[Source, Link | None]:
    """Takes the identifier of a file."""
    if is_url(file.name):
        from sds.core.remote.opening import reader_behind

        if reader := reader_behind(file):
            return source_read_by(reader), Link(round_trip_seconds=reader.round_trip_seconds)
    return source_behind(file.get_vfd_handle()), None


def address_of(h5py: ModuleType, opened: Any) -> int:
    """`h5o.get_info` would go through all of its chunk index."""
    return int(h5py.h5g.get_objinfo(opened).objno[0])


def identify(h5py: ModuleType, opened: Any) -> Dataset:
    """Only which one it is. Takes the identifier of a dataset or a group."""
    source, link = origin_of(h5py.h5i.get_file_id(opened))
    return Dataset(
        source=source,
        link=link,
        address=address_of(h5py, opened),
        name=h5py.h5i.get_name(opened),
        group=isinstance(opened, h5py.h5g.GroupID),
    )


def describe(h5py: ModuleType, data: Any) -> Dataset:
    """All that it takes to read it. Takes a dataset's identifier."""
    dataset, h5d = identify(h5py, data), h5py.h5d
    creation, stored_type, space = data.get_create_plist(), data.get_type(), data.get_space()
    dataset.shape[:], dataset.max_shape[:] = (space.get_simple_extent_dims(most) or (1,) for most in (0, 1))
    dataset.element_bytes = stored_type.get_size()
    dataset.chunk_cache_bytes = data.get_access_plist().get_chunk_cache()[1]
    if (dtype := exact_dtype(h5py, stored_type)) is not None and not dtype.shape:
        dataset.dtype = dtype_text(dtype)
    if creation.get_layout() != h5d.CHUNKED:
        dataset.needs_library = creation.get_layout() != h5d.CONTIGUOUS or creation.get_external_count() > 0
        return dataset
    dataset.chunk[:] = creation.get_chunk()
    for number, _, parameters, _ in map(creation.get_filter, range(creation.get_nfilters())):
        dataset.filters.append(number)
        dataset.filter_parameters.extend([len(parameters), *parameters])
    if has_fill_value(h5py, creation):
        if creation.fill_value_defined() == h5d.FILL_VALUE_DEFAULT:
            dataset.fill_value = bytes(dataset.element_bytes)
        elif dtype is not None and dtype.kind in "biufc":  # of other types, h5py may not give the very bytes
            creation.get_fill_value(fill := np.zeros(1, dtype))
            dataset.fill_value = fill.tobytes()
    return dataset
