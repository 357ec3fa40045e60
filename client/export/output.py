"""Writes groups, variables and dimensions as netCDF-4 lays them out in HDF5."""

import posixpath
from collections.abc import Collection, Sequence
from math import prod

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t

from sds.client.export.variables import Dimension, Variable, dtype_of, fill_value
from sds.core.arrays.columns import Array
from sds.core.arrays.netcdf import BARE_DIMENSION, is_dimension, prefixed

_CHUNK_ELEMENTS = 1 << 17
# The last would forbid the 64-bit integers that an export may add.
_BOOKKEEPING = ("DIMENSION_LIST", "REFERENCE_LIST", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict")


def is_bookkeeping(source: h5py.HLObject, key: str) -> bool:
    """Such attributes tie variables to dimensions, and hold only in their own file."""
    return key in _BOOKKEEPING or (key in ("CLASS", "NAME") and is_dimension(source))


def _copy_attributes(source: h5py.HLObject, target: h5py.HLObject, left_out: Collection[str] = ()) -> None:
    """References are left out: their targets are not in the new file."""
    for key in source.attrs:
        stored = source.attrs.get_id(key)
        kind, space = stored.get_type(), stored.get_space()
        if kind.detect_class(h5t.REFERENCE) or key in left_out or is_bookkeeping(source, key):
            continue
        copy = h5a.create(target.id, stored.name, kind.copy(), space)
        if space.get_simple_extent_type() != h5s.NULL:
            pointers = kind.detect_class(h5t.VLEN) or stored.dtype.hasobject
            memory = None if pointers else kind
            values = np.zeros(stored.shape, stored.dtype if pointers else f"V{kind.get_size()}")
            stored.read(values, mtype=memory)
            copy.write(values, mtype=memory)


def write_box(target: h5py.Dataset, start: Sequence[int], size: Sequence[int], data: Array) -> None:
    """`data` has the bytes of the target's own type."""
    space = target.id.get_space()
    if target.id.rank:
        space.select_hyperslab(tuple(start), tuple(size))
    target.id.write(h5s.create_simple(tuple(size)), space, data, mtype=target.id.get_type())


class Output:
    """Unless it is `netcdf`, dimensions are not written."""

    def __init__(
        self,
        file: h5py.File,
        source: h5py.File,
        variables: Collection[Variable],
        netcdf: bool,
        compress: bool,
    ) -> None:
        self._file, self._source, self._netcdf, self._compress = file, source, netcdf, compress
        self._dimensions = list(dict.fromkeys(d for each in variables for d in each.dimensions if netcdf))
        self._created: list[tuple[Variable, h5py.Dataset]] = []
        self._groups: dict[bytes, h5py.Group] = {}

    def group(self, path: bytes) -> h5py.Group:
        if path not in self._groups:
            above, name = posixpath.split(path)
            group = self.group(above).create_group(name, track_order=True) if name else self._file["/"]
            self._groups[path], original = group, self._source[path]
            for child in original if self._netcdf else ():  # netCDF knows only the types that have names
                if isinstance(kind := original.get(child), h5py.Datatype):
                    kind.id.copy().commit(group.id, posixpath.basename(h5py.h5i.get_name(kind.id)))
            _copy_attributes(original, group)
        return self._groups[path]

    def create(self, variable: Variable, shape: Sequence[int], chunk: Sequence[int]) -> h5py.Dataset:
        original, creation = variable.original, h5p.create(h5p.DATASET_CREATE)
        creation.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
        space = h5s.create(h5s.SCALAR)
        if shape:
            unlimited = [self._netcdf and dimension.unlimited for dimension in variable.dimensions]
            limits = [h5s.UNLIMITED if free or not n else n for free, n in zip(unlimited, shape, strict=True)]
            space = h5s.create_simple(tuple(shape), tuple(limits))
            creation.set_chunk(tuple(max(1, min(sides)) for sides in zip(chunk, shape, strict=True)))
        if shape and self._compress and not dtype_of(original).hasobject:  # the filters that every HDF5 has
            creation.set_shuffle()
            creation.set_deflate(1)
        if variable.dtype is not None and variable.dtype.kind == "f":
            creation.set_fill_value(np.array(np.nan, variable.dtype))
        elif self._netcdf and variable.dtype is None and dtype_of(original).kind in "iuf":
            creation.set_fill_value(np.array(fill_value(original), original.dtype))
        kind = original.id.get_type().copy() if variable.dtype is None else h5t.py_create(variable.dtype)
        makes_way = not _is_coordinate(variable) and any(d.path == variable.path for d in self._dimensions)
        above, name = posixpath.split(prefixed(variable.path) if makes_way else variable.path)
        created = h5py.Dataset(h5d.create(self.group(above).id, name, kind, space, dcpl=creation))
        _copy_attributes(original, created, variable.changed)
        created.attrs.update({key: value for key, value in variable.changed.items() if value is not None})
        self._created.append((variable, created))
        return created

    def write(self, variable: Variable, values: Array) -> None:
        chunk: list[int] = []
        for length in reversed(values.shape):
            chunk.insert(0, max(1, min(length, _CHUNK_ELEMENTS // prod(chunk))))
        target = self.create(variable, values.shape, chunk)
        if values.size and values.dtype.kind == "S":  # converting would cut netCDF's characters to nothing
            write_box(target, [0] * values.ndim, values.shape or (1,), np.ascontiguousarray(values))
        elif values.size:
            target.id.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(values, target.dtype))

    def _bare(self, dimension: Dimension) -> h5py.Dataset:
        length = next(
            created.shape[variable.dimensions.index(dimension)]
            for variable, created in self._created
            if dimension in variable.dimensions
        )
        above, name = posixpath.split(dimension.path)
        limit = (None,) if dimension.unlimited else None
        scale = self.group(above).create_dataset(name, (length,), ">f4", maxshape=limit, track_order=True)
        scale.make_scale(f"{BARE_DIMENSION}{length:10d}")
        return scale

    def attach_dimensions(self) -> None:
        """Once all variables are there."""
        if not self._netcdf:
            return
        scales = {each.dimensions[0]: created for each, created in self._created if _is_coordinate(each)}
        for number, dimension in enumerate(self._dimensions):
            if dimension in scales:
                h5py.h5ds.set_scale(scales[dimension].id, posixpath.basename(dimension.path))
            else:
                scales[dimension] = self._bare(dimension)
            scales[dimension].attrs["_Netcdf4Dimid"] = np.int32(number)
        for variable, created in self._created:
            if numbers := [self._dimensions.index(dimension) for dimension in variable.dimensions]:
                created.attrs["_Netcdf4Coordinates"] = np.array(numbers, "i4")
            for axis, dimension in enumerate([] if _is_coordinate(variable) else variable.dimensions):
                created.dims[axis].attach_scale(scales[dimension])


def _is_coordinate(variable: Variable) -> bool:
    return bool(variable.dimensions) and variable.dimensions[0].path == variable.path
