"""Finds out where a file's variables are stored, so that later reads need not open it with a library."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import h5py

from sds.client.archives.errors import ScatteredError
from sds.client.archives.messages import pack_dtype, unpack_dtype
from sds.client.archives.scattering import is_self_contained
from sds.client.archives.sources import Source
from sds.core.arrays.columns import dtype_of
from sds.core.arrays.hdf5 import describe
from sds.core.arrays.netcdf import find_variable, prefixed
from sds.core.arrays.parsers import arrays_in
from sds.core.errors import SdsError
from sds.proto.archive_pb2 import Storage, Variable
from sds.proto.array_pb2 import Dataset, Datasets


def _in_hdf5(file: h5py.File, name: bytes) -> Dataset | None:
    if file.id.links.exists(prefixed(name)):
        found = getattr(find_variable(file.get, name), "id", None)
    else:  # which is quicker
        found = h5py.h5o.open(file.id, name)
    dataset = describe(h5py, found) if isinstance(found, h5py.h5d.DatasetID) else None
    return dataset if dataset and dataset.dtype and not dataset.needs_library else None


def _found_in(source: Source, names: list[bytes], is_checked: bool) -> Mapping[bytes, Dataset | None]:
    if not source.remote:
        with Path(source.path).open("rb") as raw:
            try:
                if (listed := arrays_in(raw.fileno())) is not None:
                    return listed
            except SdsError:
                return {}
    with h5py.File(source.remote.in_hdf5(h5py) if source.remote else source.path, "r") as file:
        if not is_checked and not is_self_contained(file):
            raise ScatteredError
        with suppress(OSError, RuntimeError, ValueError, TypeError, KeyError, SdsError):
            return {name: _in_hdf5(file, name) for name in names}
    return {}


def describe_storage(source: Source, variables: Sequence[Variable], is_checked: bool) -> dict[str, Storage]:
    """The engine will read those that are not found. Raises ScatteredError, unless the file `is_checked`."""
    prefix = "".join(f"/{part}" for part in (source.group or "").split("/") if part)
    names = [f"{prefix}/{each.name}".encode() for each in variables]
    found, described = _found_in(source, names, is_checked), {}
    for name, variable in zip(names, variables, strict=True):
        stored, dtype = found.get(name) or Dataset(), unpack_dtype(variable.dtype)
        # netCDF pads a variable that is shorter than its unlimited dimension.
        fits = stored.shape[:] == variable.shape[:]
        fits = fits and dtype_of(stored.dtype).newbyteorder("=") == dtype.newbyteorder("=")
        described[variable.name] = Storage(
            descriptions=Datasets(encoded=[stored.SerializeToString() * fits]).SerializeToString(),
            dtype=pack_dtype(dtype_of(stored.dtype) if fits else dtype),
            filters=stored.filters,
        )
    return described
