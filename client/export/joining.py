"""Joins the dimensions and coordinates of a merged replica's steps."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any

import h5py
import numpy as np

from sds.client.export.masking import default_fill
from sds.client.export.output import is_bookkeeping
from sds.client.export.recoding import Piece, Recoding, refusal, same_values
from sds.client.export.variables import (
    Dimension,
    Variable,
    dimensions_of,
    dtype_of,
    find_named,
    names_in,
    opened,
    values_of,
    variable_at,
    with_companions,
)
from sds.core.arrays.columns import Array
from sds.core.arrays.netcdf import attribute_text
from sds.core.text.wording import dataset_text, name_text
from sds.proto.replica_pb2 import Step


@dataclass
class Joined:
    recoding: Recoding  # of the replica's values
    folded: bool  # the replica has a new axis, but the steps' first axis is time, so the two become one
    notes: list[str]


def _attributes(data: h5py.Dataset) -> dict[str, Any]:
    found = {}
    for key in data.attrs:
        with suppress(OSError, TypeError):  # NumPy has no such type
            if not is_bookkeeping(data, key):
                found[key] = data.attrs[key]
    return found


def _is_time(variable: Variable) -> bool:
    attributes = variable.original.attrs
    return (
        posixpath.basename(variable.path).lower() == b"time"
        or " since " in attribute_text(attributes.get("units"))
        or attribute_text(attributes.get("axis")) == "T"
    )


def _bounds_of(variable: Variable, variables: dict[bytes, Variable]) -> list[Variable]:
    data = variable.original
    found = [find_named(data, name) for key in ("bounds", "climatology") for name in names_in(data, key)]
    return [other for other in variables.values() if any(other.original == each for each in found)]


def _sources(steps: Sequence[Step], first: h5py.File) -> Iterator[tuple[Step, h5py.File]]:
    """`first` is not opened again: HDF5 crashes on strings that were read through a handle since closed."""
    for path, run in groupby(steps, key=lambda step: step.dataset.source.path):
        in_file = list(run)
        with (
            nullcontext(first) if path == steps[0].dataset.source.path else opened(in_file[0].dataset) as file
        ):
            yield from ((step, file) for step in in_file)


def _pieces(
    steps: Sequence[Step], main: Variable, variables: dict[bytes, Variable], netcdf: bool
) -> dict[bytes, list[Piece]]:
    """A step in another group has its coordinates at the same place, as seen from that group."""
    pieces: dict[bytes, list[Piece]] = {path: [] for path in variables}
    parents = {b.path: each.path for each in variables.values() for b in _bounds_of(each, variables)}
    for step, file in _sources(steps, main.original.file):
        where, own = dataset_text(step.dataset), file[step.dataset.name]
        lengths = dict(zip(main.dimensions, own.shape, strict=False))
        for path, variable in variables.items():
            relative = posixpath.relpath(path, posixpath.dirname(main.path))
            moved = posixpath.normpath(posixpath.join(posixpath.dirname(step.dataset.name), relative))
            data = own if variable is main else variable_at(file, moved)
            if data is None:
                raise refusal(f"{where} lacks the first step's {name_text(path)}")
            if netcdf and _names(dimensions_of(data), data) != _names(variable.dimensions, variable.original):
                raise refusal(f"{name_text(path)} has other dimensions in {where} than in the first step")
            piece = Piece(where, dtype_of(data), _attributes(data), default_fill(data))
            if variable is not main:
                piece.values = values_of(data, list(map(lengths.get, variable.dimensions, data.shape)))
                before = pieces[path][-1].values if pieces[path] else None
                if before is not None and before.dtype == data.dtype and same_values(before, piece.values):
                    piece.values = before  # a grid is held once, and not for each step
            pieces[path].append(piece)
    for bounds, parent in parents.items():
        for piece, outer in zip(pieces[bounds], pieces[parent], strict=True):
            inherited = {
                key: outer.attributes[key] for key in ("units", "calendar") if key in outer.attributes
            }
            piece.attributes = {**inherited, **piece.attributes}
    return pieces


def _names(dimensions: Sequence[Dimension], data: h5py.Dataset) -> list[bytes]:
    """Without the variable's own name, which is in those of axes that have no scale."""
    own = posixpath.basename(h5py.h5i.get_name(data.id)) + b"_axis_"
    return [posixpath.basename(dimension.path).removeprefix(own) for dimension in dimensions]


def _new_dimension(
    main: Variable, variables: dict[bytes, Variable], varying: Sequence[Variable]
) -> Dimension:
    """A single time in each step becomes its coordinate."""
    group = posixpath.commonpath([posixpath.dirname(each.path) for each in (main, *varying)])
    taken = {dimension.path for each in variables.values() for dimension in each.dimensions}
    times = [each for each in varying if not each.dimensions and _is_time(each) and each.path not in taken]
    if times:
        best = min(times, key=lambda each: posixpath.basename(each.path).lower() != b"time")
        return Dimension(posixpath.join(group, posixpath.basename(best.path)))
    names = {posixpath.basename(path) for path in (*taken, *variables)}
    name = next(name for n in count() if (name := b"step" + b"_" * n) not in names)
    return Dimension(posixpath.join(group, name))


def _add_lone_time(main: Variable, variables: dict[bytes, Variable]) -> None:
    """A file of one step often has a time that its variables do not name."""
    time = find_named(main.original, b"time")
    if time is not None and time.size == 1:
        for path, variable in with_companions([time]).items():
            variables.setdefault(path, variable)


def _recoded(recoding: Recoding, pieces: Sequence[Piece]) -> list[Array]:
    return [recoding.apply(n, piece.values) for n, piece in enumerate(pieces) if piece.values is not None]


def join(
    steps: Sequence[Step], main: Variable, variables: dict[bytes, Variable], new_axis: bool, netcdf: bool
) -> Joined:
    """Takes the variables of the first step, and makes them those of all steps."""
    named = set(variables)
    if netcdf and new_axis:
        _add_lone_time(main, variables)
    pieces = _pieces(steps, main, variables, netcdf)
    recodings = {path: Recoding(name_text(path), pieces[path]) for path in variables}
    for path, recoding in recodings.items():
        variables[path].dtype, variables[path].changed = recoding.dtype, recoding.changed
    values = {path: _recoded(recodings[path], pieces[path]) for path in variables if path != main.path}
    differing = {
        path
        for path, parts in values.items()
        if not all(p is parts[0] or same_values(p, parts[0]) for p in parts)
    }
    # A grid mapping's one value means nothing.
    differing -= {path for path in differing if "grid_mapping_name" in variables[path].original.attrs}
    first = main.dimensions[0] if main.dimensions else None
    folded = new_axis and first is not None and _runs_on(first, main, variables, differing)
    if first is not None and (folded or not new_axis):
        time, lengths = first, [step.dataset.shape[0] for step in steps]
    else:
        _drop_single_time_axes(main, variables, values, set(variables) - named)
        time = _new_dimension(main, variables, [variables[path] for path in values if path in differing])
        lengths = [1] * len(steps)
        main.dimensions.insert(0, time)
    for path, parts in values.items():
        variable = variables[path]
        if time not in variable.dimensions and path not in differing:
            variable.values = parts[0]
            continue
        if time not in variable.dimensions:
            if any(dimension.path == path for dimension in variable.dimensions):
                other = next(n for n, part in enumerate(parts) if not same_values(part, parts[0]))
                found = f"{pieces[path][0].step} and {pieces[path][other].step}"
                raise refusal(f"the coordinate {name_text(path)} differs between {found}")
            variable.dimensions.insert(0, time)
            parts = [np.broadcast_to(part, (n, *part.shape)) for part, n in zip(parts, lengths, strict=True)]
        axis = variable.dimensions.index(time)
        if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
            raise refusal(f"the shape of {name_text(path)} differs between them")
        variable.values = np.concatenate(parts, axis, dtype=parts[0].dtype)
    notes = [note for recoding in recodings.values() for note in recoding.notes]
    if folded:
        notes.append(
            f"Joined the steps along {name_text(time.path)}, so there is one axis fewer than in the replica."
        )
    return Joined(recodings[main.path], folded, notes)


def _runs_on(
    first: Dimension, main: Variable, variables: dict[bytes, Variable], differing: set[bytes]
) -> bool:
    """Whether each step continues the dimension. The members of an ensemble repeat it."""
    if first.path not in variables:
        return first.unlimited or posixpath.basename(first.path).lower() == b"time"
    return first.path in {*differing, main.path} and (first.unlimited or _is_time(variables[first.path]))


def _drop_single_time_axes(
    main: Variable, variables: dict[bytes, Variable], values: dict[bytes, list[Array]], added: set[bytes]
) -> None:
    """A lone time of length 1 is a scalar in all but shape."""
    single = {d for path in added if variables[path].original.size == 1 for d in variables[path].dimensions}
    for path, parts in values.items():
        dimensions = variables[path].dimensions
        axes = tuple(axis for axis, each in enumerate(dimensions) if each in single - set(main.dimensions))
        if any(part.shape[axis] != 1 for part in parts for axis in axes):
            raise refusal(f"the shape of {name_text(path)} differs between them")
        values[path] = [part.squeeze(axes) for part in parts]
        dimensions[:] = [each for axis, each in enumerate(dimensions) if axis not in axes]
