"""Reads a source as netCDF sees it: variables, their dimensions, and the variables that describe them."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (coordinates may need its filters)
import numpy as np

from sds.core import native
from sds.core.arrays.columns import Array, Dtype
from sds.core.arrays.hdf5 import origin_of
from sds.core.arrays.netcdf import (
    attribute_text,
    find_variable,
    is_bare_dimension,
    is_dimension,
    variable_name,
    variables_among,
)
from sds.core.arrays.source import source_of
from sds.core.errors import SdsError
from sds.core.remote.urls import is_url
from sds.core.text.wording import dataset_text, name_text
from sds.proto.array_pb2 import Dataset

_NAMING_ATTRIBUTES = (
    "coordinates",
    "bounds",
    "climatology",
    "grid_mapping",
    "cell_measures",
    "formula_terms",
)


@dataclass(frozen=True)
class Dimension:
    path: bytes
    unlimited: bool = False


@dataclass
class Variable:
    """As it is to be written."""

    path: bytes  # as netCDF shows it
    original: h5py.Dataset  # gives the type and the attributes
    dimensions: list[Dimension]
    values: Array | None = None  # None if the replica has them
    dtype: Dtype | None = None  # if it is not the original's
    changed: dict[str, Any] = field(default_factory=dict)  # attributes; None leaves one out


class MisfitError(SdsError):
    """Variables do not go together. The data may still be written alone."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause or message


def _stale(dataset: Dataset) -> SdsError:
    return SdsError(f"{dataset_text(dataset)} has changed, so its replica is stale; build another")


def check_source(dataset: Dataset) -> None:
    for source in (dataset.source, *dataset.mapped.sources):
        if is_url(source.path):
            continue  # opening it will tell
        try:
            status = os.stat(source.path)  # noqa: PTH116
        except OSError as error:
            raise SdsError(
                f"cannot access the source {dataset_text(dataset)} ({error.strerror}); "
                "an export needs its attributes, so bring it back"
            ) from error
        if source_of(source.path, status) != source:
            raise _stale(dataset)
    mapped = dataset.mapped
    if mapped.folders and native.mapped_digest(mapped.SerializeToString()) != mapped.digest:
        raise _stale(dataset)


def _remote(url: bytes) -> h5py.File:
    from sds.core.remote import opening

    return opening.hdf5_file(h5py, opening.opened(url))


@contextmanager
def opened(dataset: Dataset) -> Iterator[h5py.File]:
    if dataset.format:
        raise SdsError(
            f"cannot export {dataset_text(dataset)}: it is netCDF-3; convert it with nccopy -k nc4"
        )
    try:
        file = _remote(path) if is_url(path := dataset.source.path) else h5py.File(path, "r", locking=False)
    except OSError as error:
        raise SdsError(
            f"cannot open {dataset_text(dataset)} ({error}); an export needs the source for its attributes"
        ) from error
    with file:
        if origin_of(file.id)[0] != dataset.source:
            raise _stale(dataset)
        yield file


def path_of(stored: h5py.HLObject) -> bytes:
    return variable_name(h5py.h5i.get_name(stored.id) or b"")


def dtype_of(data: h5py.Dataset) -> Dtype:
    """Plain bytes if NumPy has no such type."""
    try:
        stored: Dtype = data.dtype
    except (TypeError, ValueError):
        stored = np.dtype(f"V{data.id.get_type().get_size()}")
    return stored


def groups_above(path: bytes) -> list[bytes]:
    """The nearest comes first."""
    parent = posixpath.dirname(path)
    return [] if parent == path else [parent, *groups_above(parent)]


def variables_in(group: h5py.Group) -> dict[bytes, h5py.Dataset]:
    """By stored name."""
    children = {name: group.get(name) for name in group.id}
    datasets = {name: child for name, child in children.items() if isinstance(child, h5py.Dataset)}
    return {stored: datasets[stored] for stored in variables_among(datasets).values()}


def variable_at(file: h5py.File, path: bytes) -> h5py.Dataset | None:
    found = find_variable(file.get, path)
    return found if isinstance(found, h5py.Dataset) and found.shape is not None else None


def find_named(user: h5py.Dataset, name: bytes) -> h5py.Dataset | None:
    """As CF does: from the user's group upward."""
    paths = (posixpath.normpath(posixpath.join(group, name)) for group in groups_above(path_of(user)))
    return next((found for path in paths if (found := variable_at(user.file, path)) is not None), None)


def is_netcdf(data: h5py.Dataset) -> bool:
    """Whether it is written as netCDF. Early versions left no mark on the file, and a scalar has none."""
    if is_dimension(data) or "_NCProperties" in data.file.attrs:
        return True
    users = [data] if data.shape else variables_in(data.parent).values()
    return any(scale is not None for user in users for scale in _scales(user))


def written_by_netcdf(data: h5py.Dataset) -> bool:
    """Only then do netCDF's rules on padding and default fill values hold. Plain HDF5 has scales too."""
    if "_NCProperties" in data.file.attrs or "_nc3_strict" in data.file.attrs:
        return True
    scales = (scale for scale in _scales(data) if scale is not None)
    return any("_Netcdf4Dimid" in scale.attrs or is_bare_dimension(scale) for scale in scales)


def _referred_to(file: h5py.File, reference: object) -> h5py.Dataset | None:
    """Copying or deleting a dataset leaves references to nothing, or to something else."""
    try:
        found = file[reference] if isinstance(reference, h5py.Reference) else None
    except (KeyError, ValueError, OSError, RuntimeError):
        return None
    return found if isinstance(found, h5py.Dataset) and found.shape else None


def _attached(file: h5py.File, references: Any) -> h5py.Dataset | None:
    found = (_referred_to(file, reference) for reference in np.ravel(references)[::-1])
    return next((each for each in found if each is not None and is_dimension(each) and path_of(each)), None)


def _scales(data: h5py.Dataset) -> list[h5py.Dataset | None]:
    if not is_dimension(data):
        listed = data.attrs.get("DIMENSION_LIST")
        if np.shape(listed) != (data.ndim,):
            return [None] * data.ndim
        return [_attached(data.file, references) for references in listed]
    # HDF5 attaches no scale to a scale, so netCDF lists its dimensions by number.
    numbered = {
        int(child.attrs["_Netcdf4Dimid"]): child
        for group in (groups_above(path_of(data)) if data.ndim > 1 else [])
        for child in data.file[group].values()
        if isinstance(child, h5py.Dataset) and is_dimension(child) and "_Netcdf4Dimid" in child.attrs
    }
    numbers = [*np.ravel(data.attrs.get("_Netcdf4Coordinates", [])), *[-1] * data.ndim]
    return [data, *(numbered.get(int(number)) for number in numbers[1:])][: data.ndim]


def _pads(scale: h5py.Dataset) -> bool:
    return scale.maxshape[0] is None and written_by_netcdf(scale)


def dimensions_of(data: h5py.Dataset) -> list[Dimension]:
    """An axis with no scale that fits it gets a dimension of its own."""
    found = []
    for axis, (scale, length) in enumerate(zip(_scales(data), data.shape, strict=True)):
        named = scale is not None and scale.shape and path_of(scale)
        if scale is not None and named and (len(scale) == length or _pads(scale)):
            found.append(Dimension(named, unlimited=scale.maxshape[0] is None))
        else:
            found.append(Dimension(b"%s_axis_%d" % (path_of(data), axis)))
    return found


def unlimited_length(file: h5py.File, dimension: Dimension) -> int:
    """That of its longest variable. netCDF pads the others with their fill values."""
    scale = file[dimension.path]
    length = len(scale)
    for reference, axis in scale.attrs.get("REFERENCE_LIST", []) if _pads(scale) else []:
        user = _referred_to(file, reference)
        longer = user is not None and axis < user.ndim and user.shape[axis] > length
        if user is not None and longer and path_of(user) and dimensions_of(user)[axis] == dimension:
            length = user.shape[axis]
    return length


def fill_value(data: h5py.Dataset) -> Any:
    fill = np.ravel(data.attrs.get("_FillValue"))
    return fill[0] if fill.size == 1 and fill.dtype.kind == data.dtype.kind != "O" else data.fillvalue


def values_of(data: h5py.Dataset, shape: Sequence[int]) -> Array:
    """Cut or padded to the shape."""
    try:
        stored = np.asarray(data[...], data.dtype)
    except (OSError, TypeError, ValueError) as error:
        raise MisfitError(f"{name_text(path_of(data))} cannot be read ({error})") from error
    if tuple(shape) == data.shape:
        return stored
    values, common = np.empty(shape, data.dtype), tuple(map(slice, map(min, shape, data.shape)))
    values[...] = b"" if h5py.check_string_dtype(data.dtype) else fill_value(data)
    values[common] = stored[common]
    return values


def names_in(stored: h5py.HLObject, attribute: str) -> list[bytes]:
    """In "area: cell_area" the first word is a role, but in "crs: x y" it is a variable."""
    words = os.fsencode(attribute_text(stored.attrs.get(attribute))).split()
    return [word.rstrip(b":") for word in words if attribute == "grid_mapping" or not word.endswith(b":")]


def shared_coordinates(data: h5py.Dataset) -> dict[bytes, h5py.Dataset]:
    """By name. What is a coordinate anywhere in a group is, to xarray, one of each variable that it fits."""
    group, own, found = data.parent, set(dimensions_of(data)), {}
    siblings = variables_in(group)
    names = [name for user in (group, *siblings.values()) for name in names_in(user, "coordinates")]
    for name in (variable_name(stored) for stored in siblings if variable_name(stored) != stored):
        if name in group.id and len(group[name].attrs.get("REFERENCE_LIST", ())):  # a dimension in use
            names.append(name)
    for name in dict.fromkeys(names):
        if b"/" not in name and (other := variable_at(group, name)) is not None:
            dimensions = dimensions_of(other)
            if own.issuperset(dimensions[:-1] if dtype_of(other) == "S1" else dimensions):
                found[name] = other
    return found


def with_companions(wanted: Sequence[h5py.Dataset]) -> dict[bytes, Variable]:
    """Those variables, their coordinates, and what they name as bounds, grid mappings and the like."""
    found: dict[bytes, Variable] = {}
    waiting = list(wanted)
    while waiting:
        if (path := path_of(data := waiting.pop(0))) in found:
            continue
        found[path] = Variable(path, data, dimensions_of(data))
        others = [variable_at(data.file, dimension.path) for dimension in found[path].dimensions]
        others = [other for other in others if other is not None and is_dimension(other)]
        others += [find_named(data, name) for key in _NAMING_ATTRIBUTES for name in names_in(data, key)]
        waiting += [other for other in others if other is not None]
    return found
