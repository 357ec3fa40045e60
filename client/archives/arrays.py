"""The lazily indexed arrays of an archive's variables, made from their plans."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any, Protocol

import numpy as np
import pandas as pd
from xarray.backends import BackendArray
from xarray.core import indexing

from sds.client.archives import selections
from sds.client.archives.decoding import placed
from sds.client.archives.messages import unpack, unpack_array, unpack_dtype
from sds.client.archives.selections import Key
from sds.client.archives.sources import Source, are_unchanged, open_in_turn
from sds.client.archives.steps import Steps
from sds.core.arrays.columns import Array, Dtype
from sds.proto import archive_pb2 as pb

_MAX_SURPLUS_ELEMENTS = 1 << 24  # that a read of scattered points takes at once and does not need

Sources = Mapping[int, Source]
Decoders = Mapping[str, Any]


class Part(Protocol):
    joined_axis: int  # the last one along which it is made of pieces

    def read(self, key: Key, dtype: Dtype) -> Array: ...


def _replaced(key: Key, axis: int, indices: Any) -> list[Any]:
    return [*key[:axis], indices, *key[axis + 1 :]]


def _selected(values: Array, key: Key, dtype: Dtype) -> Array:
    index: Any = (*np.ix_(*map(selections.as_array, key)), ...)
    return np.array(values[index], dtype)


class _Values:
    def __init__(self, plan: pb.Plan, sources: Sources, decoders: Decoders) -> None:
        self._values, self.joined_axis = unpack_array(plan.values), len(plan.values.shape)
        self._parts = [_part(each, sources, decoders) for each in plan.parts]

    def read(self, key: Key, dtype: Dtype) -> Array:
        values = _selected(self._values, key, dtype)
        for part in self._parts:
            values = np.where(pd.notna(values), values, part.read(key, dtype))
        return values


class _Remembered:
    """One file's variable of a kind that the read path does not take, such as text or a single number."""

    def __init__(self, plan: pb.Plan, sources: Sources, decoders: Decoders) -> None:
        self._plan, self._source, self._decoders = plan.remembered, sources[plan.files[0]], decoders
        self._values, self.joined_axis = unpack_array(self._plan.values), len(self._plan.shape)

    def read(self, key: Key, dtype: Dtype) -> Array:
        values = self._values
        if open_in_turn([self._source]) or not are_unchanged([self._source]):
            values = self._source.read_decoded(self._plan.name, self._decoders, values.shape)
        return _selected(np.broadcast_to(values, self._plan.shape[:]), key, dtype)


class _Joined:
    def __init__(self, plan: pb.Plan, sources: Sources, decoders: Decoders) -> None:
        self._axis, self._bounds = plan.joined.axis, np.cumsum([0, *plan.joined.lengths])
        self._parts = [_part(each, sources, decoders) for each in plan.parts]
        self.joined_axis = max(self._axis, *(part.joined_axis for part in self._parts))

    def read(self, key: Key, dtype: Dtype) -> Array:
        indices, result = key[self._axis], np.empty(tuple(map(len, key)), dtype)
        below = selections.count_below(indices, self._bounds)
        for number in np.flatnonzero(np.diff(below)):
            place = slice(below[number], below[number + 1])
            own = selections.shifted(indices[place], -int(self._bounds[number]))
            values = self._parts[number].read(_replaced(key, self._axis, own), dtype)
            result = placed(values, result, (slice(None),) * self._axis + (place,))
        return result


class _Taken:
    def __init__(self, plan: pb.Plan, sources: Sources, decoders: Decoders) -> None:
        self._axis, self._indices = plan.taken.axis, unpack_array(plan.taken.indices)
        self._part, self._fill = _part(plan.parts[0], sources, decoders), unpack(plan.taken.fill)
        self.joined_axis = max(self._axis, self._part.joined_axis)

    def read(self, key: Key, dtype: Dtype) -> Array:
        wanted = self._indices[selections.as_array(key[self._axis])]
        result, before = np.empty(tuple(map(len, key)), dtype), (slice(None),) * self._axis
        if (wanted < 0).any():
            np.moveaxis(result, self._axis, 0)[wanted < 0] = self._fill
        if (wanted >= 0).any():
            own, places = selections.distinct(wanted[wanted >= 0])
            values = self._part.read(_replaced(key, self._axis, own), dtype)
            result = placed(values.take(places, self._axis), result, (*before, wanted >= 0))
        return result


class _Repeated:
    def __init__(self, plan: pb.Plan, sources: Sources, decoders: Decoders) -> None:
        self._part = _part(plan.parts[0], sources, decoders)
        self.joined_axis = self._part.joined_axis + 1

    def read(self, key: Key, dtype: Dtype) -> Array:
        values = self._part.read(key[1:], dtype)[None]
        return values if len(key[0]) == 1 else values.repeat(len(key[0]), 0)


_KINDS: dict[str | None, Callable[[pb.Plan, Sources, Decoders], Part]] = {
    "steps": Steps,
    "joined": _Joined,
    "repeated": _Repeated,
    "taken": _Taken,
    "values": _Values,
    "remembered": _Remembered,
}


def _part(plan: pb.Plan, sources: Sources, decoders: Decoders) -> Part:
    return _KINDS[plan.WhichOneof("kind")](plan, sources, decoders)


class ArchiveArray(BackendArray):
    def __init__(self, combined: pb.Recipe.Combined, sources: Sources, decoders: Decoders) -> None:
        self.shape, self.dtype = tuple(combined.variable.shape), unpack_dtype(combined.variable.dtype)
        self._arguments = combined.plan, sources, decoders

    @cached_property
    def _whole(self) -> Part:
        return _part(*self._arguments)

    def _read(self, key: Key) -> Array:
        if not all(map(len, key)):
            return np.empty(tuple(map(len, key)), self.dtype)
        key, picks = selections.coarser(key)
        values = self._whole.read(key, self.dtype)
        for axis, pick in enumerate(picks):
            values = values if pick is None else values.take(pick, axis)
        return values

    def read_outer(self, wanted: Sequence[Any]) -> Array:
        if not self.shape:
            return self._whole.read((), self.dtype)
        key, picks = zip(*map(selections.ascending, wanted, self.shape), strict=True)
        values = self._read(key)
        for axis, pick in reversed(list(enumerate(picks))):
            values = values[(slice(None),) * axis + (pick, ...)]
        return values

    def _read_points(self, arrays: Sequence[Array]) -> Array:
        arrays = np.broadcast_arrays(*arrays)
        if arrays[0].size == 0:
            return np.empty(arrays[0].shape, self.dtype)
        key, places = selections.pointwise(arrays, self.shape, self._whole.joined_axis + 1)
        if prod(map(len, key)) - arrays[0].size < _MAX_SURPLUS_ELEMENTS:
            return np.array(np.broadcast_to(self._read(key)[places], arrays[0].shape))
        axis = next(axis for axis, each in enumerate(key) if len(each) > 1)
        early, result = (
            arrays[axis] % self.shape[axis] < key[axis][len(key[axis]) // 2],
            np.empty(arrays[0].shape, self.dtype),
        )
        for half in early, ~early:
            result = placed(self._read_points([each[half] for each in arrays]), result, half)
        return result

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if not isinstance(key, indexing.VectorizedIndexer) or not self.shape:
            return self.read_outer(key.tuple)
        if all(isinstance(each, np.ndarray) for each in key.tuple):
            return self._read_points(key.tuple)
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self.read_outer
        )


class DaskSource:
    """The same for `dask.array.from_array`, without xarray's adapters, which would double a task's time."""

    def __init__(self, array: ArchiveArray) -> None:
        self._array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, key: Any) -> Array:
        given = [np.asarray(each) if isinstance(each, list) else each for each in np.index_exp[key]]
        return self._array.read_outer(given + [slice(None)] * (self.ndim - len(given)))
