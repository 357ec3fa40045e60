"""Arrays that note how xarray joins them, in place of doing it. A comparison loads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin

from sds.client.archives.errors import TooIntricateError
from sds.core.arrays.columns import Array, Dtype

_MAX_LOADED_BYTES = 256 << 20
_MAX_REINDEXED_ELEMENTS = 1 << 29  # xarray makes a mask of that size


@dataclass(frozen=True)
class Stored:
    file: int
    name: str
    repeats: int = 0  # along a new first axis


@dataclass(frozen=True)
class Joined:
    axis: int
    parts: Sequence["Symbol | Array"]


@dataclass(frozen=True)
class Repeated:
    part: "Symbol"  # along a new first axis


@dataclass(frozen=True)
class Taken:
    axis: int
    indices: Array  # -1 where the part has none
    part: "Symbol"
    fill: Any = None


@dataclass(frozen=True)
class Patched:
    values: Array
    parts: Sequence["Symbol | Array"]  # which fill its gaps, in turn


@dataclass(frozen=True, eq=False)
class Symbol(NDArrayOperatorsMixin):
    origin: Stored | Joined | Repeated | Taken | Patched
    shape: tuple[int, ...]
    dtype: Dtype
    load: Callable[[], Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.size * self.dtype.itemsize > _MAX_LOADED_BYTES:
            raise TooIntricateError
        return np.asarray(self.load(), dtype or self.dtype)

    def __deepcopy__(self, memo: object) -> "Symbol":
        return self

    def astype(self, dtype: Any, **_: Any) -> "Symbol":
        if not np.can_cast(self.dtype, dtype) or np.dtype(dtype).hasobject != self.dtype.hasobject:
            raise TooIntricateError
        return replace(self, dtype=np.empty(0, self.dtype).astype(dtype).dtype)  # text may have no length

    def _repeated(self, shape: tuple[int, ...]) -> "Symbol":
        if shape == self.shape:
            return self
        origin = self.origin
        was_repeated = isinstance(origin, Repeated) or (isinstance(origin, Stored) and origin.repeats > 0)
        has_new_axis = shape[1:] == self.shape
        if not shape[0] or not (has_new_axis or (was_repeated and shape[1:] == self.shape[1:])):
            raise TooIntricateError
        if isinstance(origin, Stored) and has_new_axis != was_repeated:
            origin = replace(origin, repeats=shape[0])
        elif has_new_axis:
            origin = Repeated(self)
        return Symbol(origin, shape, self.dtype, lambda: np.broadcast_to(self.load(), shape))

    def transpose(self, order: Sequence[int]) -> "Symbol":
        if list(order) != list(range(self.ndim)):
            raise TooIntricateError
        return self

    def __getitem__(self, key: tuple[Any, ...]) -> "Symbol":
        given = {
            axis: each
            for axis, each in enumerate(key)
            if each is not Ellipsis and not (isinstance(each, slice) and each == slice(None))
        }
        if not given:
            return self
        (axis, indices), *others = given.items()
        if not others and axis == 0 and indices is None:
            return self._repeated((1, *self.shape))
        if others or np.ndim(indices) != 1:
            raise TooIntricateError
        shape = (*self.shape[:axis], len(indices), *self.shape[axis + 1 :])
        if not self.size or prod(shape) > _MAX_REINDEXED_ELEMENTS:
            raise TooIntricateError
        return Symbol(
            Taken(axis, indices, self), shape, self.dtype, lambda: np.take(np.asarray(self), indices, axis)
        )

    def __array_ufunc__(self, function: Any, method: str, *arguments: Any, **options: Any) -> Any:
        return _comparison(getattr(function, method), arguments, options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function is np.concatenate:
            return _concatenate(*arguments, **options)
        if function is np.broadcast_to:
            return self._repeated(tuple(options.get("shape", arguments[-1])))
        if function is np.result_type:
            return _by_numpy(
                function, [each.dtype if isinstance(each, Symbol) else each for each in arguments]
            )
        if function is np.ndim:
            return self.ndim
        if function is np.where:
            return _patched(*arguments) if np.ndim(arguments[2]) else _filled(*arguments)
        return _comparison(function, arguments, options)


def _loaded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_loaded, value))
    return np.asarray(value) if isinstance(value, Symbol) else value


def _by_numpy(function: Any, arguments: Sequence[Any], **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except (TypeError, ValueError) as error:  # the call is xarray's, so this is for it to raise or to handle
        raise TooIntricateError from error


def _comparison(function: Any, arguments: Any, options: Any) -> Any:
    """Any other result would be fixed now, where dask's follows later writes."""
    result = _by_numpy(function, _loaded(arguments), **options)
    if not isinstance(result, int | tuple) and np.asarray(result).dtype != bool:
        raise TooIntricateError
    return result


def _members_of(part: Symbol | Array) -> list[Symbol]:
    """The stored variables that it stacks on a new first axis. Empty if it is anything else."""
    if not isinstance(part, Symbol) or not isinstance(part.origin, Joined) or part.origin.axis:
        return []
    members = []
    for each in part.origin.parts:
        if not isinstance(each, Symbol) or not isinstance(each.origin, Stored) or each.origin.repeats != 1:
            return []
        origin = replace(each.origin, repeats=0)
        members.append(Symbol(origin, each.shape[1:], each.dtype, partial(_first_of, each)))
    return members


def _first_of(symbol: Symbol) -> Any:
    return symbol.load()[0]


def _concatenate(parts: Sequence[Symbol | Array], axis: int = 0) -> Symbol:
    others = {(*part.shape[:axis], 0, *part.shape[axis + 1 :]) for part in parts}
    if len(others) > 1:
        raise TooIntricateError  # for xarray to refuse in its own words
    # An ensemble that was stacked step by step is read member by member, as each member is one series.
    if axis == 1 and len(parts) > 1 and all(steps := list(map(_members_of, parts))):
        return _concatenate([_concatenate(series)[None, ...] for series in zip(*steps, strict=True)])
    shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
    dtype = np.result_type(*{part.dtype for part in parts})
    return Symbol(Joined(axis, parts), shape, dtype, lambda: np.concatenate(_loaded(parts), axis))


def _patched(present: Any, first: Symbol | Array, second: Symbol | Array) -> Symbol | Array:
    """Of a variable that several files have, xarray loads the first. The others fill its gaps at a read."""
    present, loaded = np.asarray(present), np.asarray(first)
    if first.shape != second.shape or not np.array_equal(present, pd.notna(loaded)):
        raise TooIntricateError
    values = np.where(present, loaded, np.zeros((), second.dtype) if present.all() else np.asarray(second))
    if isinstance(first, Symbol) and isinstance(earlier := first.origin, Patched):
        origin = Patched(earlier.values, [*earlier.parts, second])
    elif present.all():
        return values
    else:
        origin = Patched(loaded, [second])
    return Symbol(origin, values.shape, values.dtype, lambda: values)


def _filled(present: Any, values: Any, fill: Any) -> Symbol:
    """How a reindexing ends."""
    if not isinstance(values, Symbol) or not isinstance(taken := values.origin, Taken):
        raise TooIntricateError
    found = np.expand_dims(taken.indices >= 0, [axis for axis in range(values.ndim) if axis != taken.axis])
    if taken.fill is not None or np.shape(present) != values.shape or not (present == found).all():
        raise TooIntricateError
    return replace(
        values, origin=replace(taken, fill=fill), load=lambda: np.where(found, values.load(), fill)
    )
