"""Reads a slice of a netCDF variable at once, where dask would make a tiny task of each chunk.

A task costs dask about half a millisecond, which for a point's series is most of the time. The arrays stay
dask's own, with their graphs and chunks, since xarray refuses to mix a subclass with them. Each is marked
with the lazy Variable that it equals. Slicing passes the mark on, and any other operation drops it. A
calculation finds the marks again by the layers of its graph.
"""

import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial, wraps
from math import prod
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np
import xarray as xr
from dask.callbacks import Callback
from xarray.core.indexing import DaskIndexingAdapter, ImplicitToExplicitIndexingAdapter
from xarray.namedarray.daskmanager import DaskManager

from sds.client.archives.cache_order import CacheOrder
from sds.client.archives.calculations import Selection, prepared, results_of
from sds.client.archives.errors import LeftToXarrayError, library_may_refuse
from sds.client.archives.hook import record_bug
from sds.client.archives.task_timing import note_quick_to_load
from sds.client.archives.verdicts import is_proven
from sds.core.arrays.columns import Array
from sds.core.remote.urls import is_url

_FEWEST_TASKS = 16
_MOST_TASK_BYTES = 64 << 10
_MOST_BYTES = 256 << 20
_MARK = "_sds_equals"


class _Mark(NamedTuple):
    name: str
    lazy: xr.Variable
    order: CacheOrder | None
    is_packed: bool  # dask's chunks are no strided views, over which NumPy would add up in another order


# By the id of the layer. On the layer itself, it would go to workers that may not have SDS.
_selections: dict[int, Selection] = {}


@contextmanager
def _or_left_to_dask() -> Iterator[None]:
    try:
        with library_may_refuse():
            yield
    except LeftToXarrayError:
        pass
    except Exception as error:
        record_bug(error)


def are_tasks_wanted() -> bool:
    """By workers, or by a progress bar or a profiler."""
    client = getattr(sys.modules.get("distributed"), "Client", None)
    scheduler = dask.config.get("scheduler", None)
    is_local = scheduler in (None, "threads", "sync", "synchronous") and not (client and client._instances)
    return not is_local or bool(Callback.active)


def _mark_of(array: Any) -> _Mark | None:
    mark = getattr(array, _MARK, None)
    return mark if mark is not None and mark.name == array.name else None  # an assignment changes the name


def _is_small(array: Any) -> bool:
    return bool(array.nbytes <= min(_MOST_BYTES, _MOST_TASK_BYTES * array.npartitions))


def _read(mark: _Mark, chunks: Sequence[Sequence[int]]) -> Array | None:
    with _or_left_to_dask():
        with mark.order.as_for_tasks(chunks) if mark.order else nullcontext():
            values = mark.lazy[...].to_numpy()  # a new view, since with `cache` it keeps the values
        if values.dtype == mark.lazy.dtype:
            return np.require(values, requirements=["C", "W"])
    return None


def read_at_once(array: Any) -> Array | None:
    """None if it is for dask's tasks to read, and to raise what goes wrong."""
    mark = _mark_of(array)
    return _read(mark, array.chunks) if mark and _is_small(array) and not are_tasks_wanted() else None


def calculated(arrays: Sequence[Any]) -> list[Any] | None:
    """None if it is for dask's scheduler."""
    calculation = None
    if _selections and all(type(each) is dask.array.Array for each in arrays) and not are_tasks_wanted():
        with _or_left_to_dask():
            calculation = prepared(arrays, lambda layer: _selections.get(id(layer)))
    return calculation and results_of(calculation)


def _mark(array: Any, lazy: xr.Variable, order: CacheOrder | None, is_packed: bool = True) -> None:
    """An optimizer of its own will not do: `dask.compute` then mixes up the order of its results."""
    if (array.shape, array.dtype) != (lazy.shape, lazy.dtype) or array.npartitions < _FEWEST_TASKS:
        return
    setattr(array, _MARK, mark := _Mark(array.name, lazy, order, is_packed))
    if _is_small(array):
        note_quick_to_load(array)
        if is_packed and is_proven("calculations"):
            layer = array.dask.layers[array.name]
            _selections[id(layer)] = Selection(array.chunks, partial(_read, mark, array.chunks))
            weakref.finalize(layer, _selections.pop, id(layer), None)


def _stays_packed(whole: Any, key: Sequence[Any], part: Any, was_packed: bool) -> bool:
    """dask copies a slice of up to half a chunk. One along the first axis alone is in one piece anyway."""
    steps = [
        each.indices(size)[2] for each, size in zip(key, whole.shape, strict=True) if type(each) is slice
    ]
    is_copied = 2 * prod(map(max, part.chunks)) <= prod(map(min, whole.chunks))
    is_one_piece = was_packed and set(steps) <= {1} and part.shape[1:] == whole.shape[1:]
    return min(steps, default=1) > 0 and (is_copied or is_one_piece)


@cache
def _step_into_xarray() -> None:
    slice_by_dask: Callable[..., Any] = DaskIndexingAdapter.__getitem__  # for numbers and slices alone
    compute_by_dask: Callable[..., Any] = DaskManager.compute
    compute_array: Callable[..., Any] = dask.array.Array.compute

    @wraps(slice_by_dask)
    def sliced(adapter: Any, indexer: Any) -> Any:
        array = slice_by_dask(adapter, indexer)
        if (mark := _mark_of(adapter.array)) is not None:
            with _or_left_to_dask():
                key = indexer.tuple
                is_packed = _stays_packed(adapter.array, key, array, mark.is_packed)
                _mark(array, mark.lazy[key], mark.order and mark.order[key], is_packed)
        return array

    @wraps(compute_by_dask)
    def computed(manager: Any, *arrays: Any, **options: Any) -> Any:
        read = [None if options else read_at_once(array) for array in arrays]
        rest = [array for array, values in zip(arrays, read, strict=True) if values is None]
        results = calculated(rest) if rest and not options else None
        others = iter(results or (compute_by_dask(manager, *rest, **options) if rest else ()))
        return tuple(next(others) if values is None else values for values in read)

    # On the class: a method of the array's own would be a cycle, which keeps its files open.
    @wraps(compute_array)
    def computed_alone(array: Any, **options: Any) -> Any:
        if not options and (values := read_at_once(array)) is not None:
            return values
        results = None if options else calculated([array])
        return results[0] if results else compute_array(array, **options)

    dask.array.Array.compute = computed_alone  # type: ignore[method-assign, assignment]
    DaskIndexingAdapter.__getitem__ = sliced  # type: ignore[method-assign]
    DaskManager.compute = computed  # type: ignore[method-assign, assignment]


def _has_no_request_limit(source: str) -> bool:
    """An OPeNDAP server may have one."""
    if not is_url(source):
        return os.path.isfile(source)  # noqa: PTH113
    from sds.core.remote.opening import latest

    return latest(source) is not None


def note_source(array: Any, lazy: xr.Variable, order: CacheOrder | None = None) -> None:
    """`array` was just made of `lazy`, which nothing else has."""
    if (
        type(array) is dask.array.Array
        and array.npartitions >= _FEWEST_TASKS
        and lazy.dtype.kind in "iuf"  # dates may decode differently chunk by chunk
        and "chunksizes" in lazy.encoding
        and _has_no_request_limit(lazy.encoding.get("source", ""))
    ):
        _step_into_xarray()
        _mark(array, lazy, order)


def lazy_array_behind(array: Any) -> Any:
    """`open_dataset` leaves it in dask's graph. None for an array that was loaded or calculated since."""
    name = f"original-{array.name}"
    original = array.dask.layers[name].get(name) if name in array.dask.layers else None
    return original.array if isinstance(original, ImplicitToExplicitIndexingAdapter) else None


def note_sources(dataset: xr.Dataset) -> None:
    """`dataset` has just come from `open_dataset`."""
    for variable in dataset.variables.values():
        if variable.chunks and (lazy := lazy_array_behind(variable.data)) is not None:
            note_source(variable.data, xr.Variable(variable.dims, lazy, encoding=variable.encoding))
