"""Writes a replica as an ordinary HDF5 file, which is netCDF-4 if the source is."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import h5py
import numpy as np

from sds.client.export.copying import copy_array, copy_column, copy_steps, row_numbers
from sds.client.export.joining import join
from sds.client.export.output import Output
from sds.client.export.variables import (
    Dimension,
    MisfitError,
    Variable,
    check_source,
    dtype_of,
    is_netcdf,
    names_in,
    opened,
    path_of,
    shared_coordinates,
    unlimited_length,
    values_of,
    variables_in,
    with_companions,
)
from sds.core import native
from sds.core.arrays.columns import Array
from sds.core.arrays.netcdf import is_bare_dimension, variable_name
from sds.core.errors import SdsError
from sds.core.home.paths import replica_name
from sds.core.text.wording import name_text
from sds.proto.replica_pb2 import Manifest


class _Export:
    def __init__(
        self, manifest: Manifest, replica: native.Replica, named: h5py.HLObject, alone: bool
    ) -> None:
        self._manifest, self._replica, self._source = manifest, replica, named.file
        self._group = path_of(named) if manifest.dataset.group else posixpath.dirname(path_of(named))
        self._columns = variables_in(named) if manifest.dataset.group else {}
        self._members = {m.stored_name or m.name: m for m in manifest.dataset.members if m.bytes}
        wanted = [data for name, data in self._columns.items() if name in self._members] or [named]
        self._netcdf = not alone and any(map(is_netcdf, wanted))
        self._shared: dict[bytes, h5py.Dataset] = {}
        if self._netcdf:
            # Columns that no replica can hold, such as strings, come from the source.
            wanted += [data for data in self._columns.values() if data.shape]
            self._shared = shared_coordinates(wanted[0])
            self._variables = with_companions([*wanted, *self._shared.values()])
        else:
            self._variables = {
                path_of(data): Variable(path_of(data), data, [Dimension(b"%d" % n) for n in range(data.ndim)])
                for data in wanted
            }
        self._lengths: dict[Dimension, int] = {}
        self._row_numbers = cache(lambda: row_numbers(manifest, replica))

    def _output(self, file: h5py.File) -> Output:
        compress = bool(self._manifest.layout.codec)
        return Output(file, self._source, self._variables.values(), self._netcdf, compress)

    def _full_shape(self, variable: Variable) -> list[int]:
        for dimension in variable.dimensions:
            if dimension.unlimited and dimension not in self._lengths:
                # The scale does not list a variable that was copied within the file.
                own = (
                    length
                    for each in self._variables.values()
                    for its, length in zip(each.dimensions[::-1], each.original.shape[::-1], strict=False)
                    if its == dimension
                )
                self._lengths[dimension] = max(unlimited_length(self._source, dimension), *own, 0)
        return list(map(self._lengths.get, variable.dimensions, variable.original.shape))

    def _finish(
        self, output: Output, rest: Sequence[Variable], taken: Mapping[Dimension, Callable[[], Array]]
    ) -> None:
        """Writes what the replica does not hold. `taken` gives the indices of cut or sorted dimensions."""
        for variable in rest:
            if variable.values is None:
                variable.values = values_of(variable.original, self._full_shape(variable))
            values, variable.values = variable.values, None
            for axis, dimension in enumerate(variable.dimensions):
                if dimension in taken:
                    values = values.take(taken[dimension](), axis)
            output.write(variable, values)
        output.attach_dimensions()
        group = output.group(self._group)
        named = {name for each in self._variables.values() for name in names_in(each.original, "coordinates")}
        listed = [*names_in(group, "coordinates"), *(name for name in self._shared if name not in named)]
        if self._netcdf and listed:
            group.attrs.pop("coordinates", None)
            written = [name for name in listed if posixpath.join(self._group, name) in self._variables]
            if written:
                group.attrs["coordinates"] = np.bytes_(b" ".join(dict.fromkeys(written)))

    def write_table(self, file: h5py.File) -> list[str]:
        output, layout, rest = self._output(file), self._manifest.layout, dict(self._variables)
        columns = {
            name: rest[path] for name, data in self._columns.items() if (path := path_of(data)) in rest
        }
        rows = {each.dimensions[0] for each in columns.values() if each.dimensions}
        self._lengths = dict.fromkeys(rows, self._manifest.dataset.shape[0])
        for name, variable in columns.items():
            shape = variable.original.shape
            # The replica has reordered only the first axis, and padded none.
            as_held = not rows.intersection(variable.dimensions[1:]) and self._full_shape(variable) == list(
                shape
            )
            if name in self._members and as_held:
                target = output.create(rest.pop(variable.path), shape, (layout.tile[0], *shape[1:]))
                copy_column(self._manifest, self._replica, target, self._members[name])
        self._finish(output, list(rest.values()), dict.fromkeys(rows, self._row_numbers))
        output.group(self._group).attrs["sds_sorted_by"] = np.bytes_(variable_name(layout.sort_by))
        return []

    def write_array(self, file: h5py.File) -> list[str]:
        manifest, layout = self._manifest, self._manifest.layout
        main, joined = next(iter(self._variables.values())), None
        whole, start, chunk = list(manifest.dataset.shape), list(layout.region.start), list(layout.tile)
        indices = [
            np.arange(low, low + n) if n < full else None
            for low, n, full in zip(start, layout.region.size, whole, strict=True)
        ]
        shape = list(layout.region.size)
        if manifest.steps:
            joined = join(
                manifest.steps, main, self._variables, len(whole) > main.original.ndim, self._netcdf
            )
        elif layout.sort_by:
            self._lengths = {main.dimensions[0]: whole[0]}
        else:
            shape = [
                full if cut is None else len(cut)
                for full, cut in zip(self._full_shape(main), indices, strict=False)
            ]
        if joined and joined.folded:
            steps, within = (np.arange(start[axis], start[axis] + shape[axis]) for axis in (0, 1))
            indices[:2] = [(steps[:, None] * whole[1] + within).ravel()]
            chunk[:2] = [chunk[0] * shape[1] if chunk[1] >= shape[1] else chunk[1]]
            start[:2], shape[:2] = [start[0] * whole[1] + start[1]], [shape[0] * shape[1]]
        _check_repeated_dimensions(main, start, shape)
        output = self._output(file)
        if layout.region.size != manifest.dataset.shape:
            main.changed["sds_region_start"] = start
        if layout.sort_by:
            main.changed["sds_sorted_by"] = np.bytes_(layout.sort_by)
        target = output.create(main, shape, chunk)
        if joined:
            copy_steps(manifest, self._replica, target, joined, dtype_of(main.original))
        else:
            copy_array(manifest, self._replica, target)
        taken = {d: cut.view for d, cut in zip(main.dimensions, indices, strict=False) if cut is not None}
        rest = [variable for variable in self._variables.values() if variable is not main]
        self._finish(output, rest, {main.dimensions[0]: self._row_numbers} if layout.sort_by else taken)
        return joined.notes if joined else []


def _check_repeated_dimensions(variable: Variable, start: Sequence[int], shape: Sequence[int]) -> None:
    if len(set(zip(variable.dimensions, start, shape, strict=False))) > len(set(variable.dimensions)):
        raise MisfitError(
            f"two axes of {name_text(variable.path)} share a dimension, but are cut differently"
        )


def _write(manifest: Manifest, folder: Path, named: h5py.HLObject, path: Path, alone: bool) -> list[str]:
    with h5py.File(path, "w", track_order=True) as file:
        try:
            job = _Export(manifest, native.Replica(folder), named, alone)
            return job.write_table(file) if manifest.dataset.group else job.write_array(file)
        except (native.DamagedError, FileNotFoundError) as error:
            raise SdsError(
                f"replica {replica_name(manifest.id)} is damaged ({error}); `sds verify` retires it"
            ) from error


def export(manifest: Manifest, folder: Path, path: Path) -> list[str]:
    """The data keeps its name, type and axes, and the tiles become chunks.

    The source gives type, attributes and coordinates. Returns sentences on what had to be changed.
    """
    if manifest.layout.outdated:
        raise SdsError(
            f"parts of the source of {replica_name(manifest.id)} were edited since it was built; "
            "build it again with `sds reorganize`"
        )
    datasets = [step.dataset for step in manifest.steps] or [manifest.dataset]
    for dataset in datasets:
        check_source(dataset)
    with opened(datasets[0]) as source:
        named = source[datasets[0].name]
        if not datasets[0].group and is_bare_dimension(named):
            cause = f"{name_text(datasets[0].name)} is a dimension with no values, and not a variable"
        else:
            try:
                return _write(manifest, folder, named, path, alone=False)
            except MisfitError as misfit:
                cause = misfit.cause
        notes = _write(manifest, folder, named, path, alone=True)
        return [f"Left out the dimensions and coordinates, as {cause}.", *notes]
