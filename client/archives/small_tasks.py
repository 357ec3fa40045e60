"""Reads a slice of a netCDF variable at once, where dask would make a tiny task of each chunk.

A task costs dask about half a millisecond, which for a point's series is most of the time. The arrays stay
dask's own, with their graphs and chunks, since xarray refuses to mix a subclass with them. Each is marked
with the lazy Variable that it equals. Slicing passes the mark on, and any other operation drops it.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from itertools import accumulate, pairwise, product
from typing import Any

import dask
import dask.array
import xarray as xr
from dask.core import flatten
from dask.task_spec import DataNode
from xarray.core.indexing import DaskIndexingAdapter

from sds.client.archives.versions import is_known

_FEWEST_TASKS = 16
_MOST_TASK_BYTES = 64 << 10
_MOST_BYTES = 256 << 20
_MARK = "_sds_equals"


def _has_workers() -> bool:
    """Then the reads are theirs to make."""
    client = getattr(sys.modules.get("distributed"), "Client", None)
    scheduler = dask.config.get("scheduler", None)
    return bool(client and client._instances) or scheduler not in (None, "threads", "sync", "synchronous")


def _optimize(
    name: str, chunks: tuple[tuple[int, ...], ...], lazy: xr.Variable, graph: Any, keys: Any, **options: Any
) -> Any:
    """Gives a graph that holds the values. After a failure, dask's own tasks raise it."""
    with suppress(Exception):
        if not _has_workers() and all(key[0] == name for key in flatten(keys)):
            values = lazy.copy(deep=False).to_numpy()
            cuts = [[slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))] for sizes in chunks]
            places = product([name], *(range(len(sizes)) for sizes in chunks))
            if values.dtype == lazy.dtype:
                return {
                    key: DataNode(key, values[cut]) for key, cut in zip(places, product(*cuts), strict=True)
                }
    return dask.array.Array.__dask_optimize__(graph, keys, **options)


def _mark(array: Any, lazy: xr.Variable) -> None:
    if (array.shape, array.dtype) != (lazy.shape, lazy.dtype) or array.npartitions < _FEWEST_TASKS:
        return
    vars(array)[_MARK] = array.name, lazy  # an assignment to the array changes its name
    if array.nbytes <= min(_MOST_BYTES, _MOST_TASK_BYTES * array.npartitions):
        vars(array)["__dask_optimize__"] = partial(_optimize, array.name, array.chunks, lazy)


@cache
def _pass_marks_on() -> None:
    original: Callable[..., Any] = DaskIndexingAdapter.__getitem__  # for numbers and slices alone

    @wraps(original)
    def sliced(adapter: Any, indexer: Any) -> Any:
        array = original(adapter, indexer)
        name, lazy = getattr(adapter.array, _MARK, (None, None))
        if lazy is not None and name == adapter.array.name:
            with suppress(Exception):
                _mark(array, lazy[indexer.tuple])
        return array

    DaskIndexingAdapter.__getitem__ = sliced  # type: ignore[method-assign, assignment]


def note_source(array: Any, lazy: xr.Variable) -> None:
    """`array` was just made of `lazy`, which nothing else has."""
    if (
        type(array) is dask.array.Array
        and array.npartitions >= _FEWEST_TASKS
        and lazy.dtype.kind in "iuf"  # dates may decode differently chunk by chunk
        and "chunksizes" in lazy.encoding
        and os.path.isfile(lazy.encoding.get("source", ""))  # noqa: PTH113  (a server may limit a request)
        and os.environ.get("SDS_ROUTE") != "never"
        and is_known(xr)
        and is_known(dask)
    ):
        _pass_marks_on()
        _mark(array, lazy)
