"""Merges a variable that several files have, for which xarray would run one graph of dask's for each file.

Reading and comparing raise what they would under xarray, and the program gets that.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache, reduce
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import duck_array_ops
from xarray.core.indexing import BasicIndexer
from xarray.structure import merge

from sds.client.archives.equalities import Equalities, digest_of
from sds.client.archives.hook import as_xarrays, record_bug
from sds.client.archives.small_tasks import are_tasks_wanted, lazy_array_behind

_MAX_BYTES = 64 << 20  # of one file's variable, and of all that one task takes
_FEWEST_REMEMBERED = 8  # files. Fewer are read sooner than h5py is imported to check them
_COMPARISONS = ("broadcast_equals", "equals", "no_conflicts")


def _are_alike(variables: Sequence[xr.Variable]) -> bool:
    """Arrays of one name xarray takes as equal unread. Dates may decode differently chunk by chunk."""
    first, arrays = variables[0], list[Any](each._data for each in variables)
    return (
        all(type(each) is dask.array.Array and type(each._meta) is np.ndarray for each in arrays)
        and len({each.name for each in arrays}) == len(arrays) > 1
        and len({(each.dims, each.dtype, each.chunks) for each in variables}) == 1
        and first.dtype.kind in "biuf"
        and 0 < first.nbytes <= _MAX_BYTES
    )


def _loaded(variable: xr.Variable) -> xr.Variable:
    if (lazy := lazy_array_behind(variable.data)) is None:
        return variable.compute()
    values = lazy[BasicIndexer((slice(None),) * variable.ndim)].get_duck_array()
    return variable.copy(deep=False, data=np.array(values))


def _store_behind(variable: xr.Variable) -> Any:
    """The engine's or a stand-in's. None unless it is a stored variable, just as xarray has opened it."""
    array = lazy_array_behind(variable.data) if variable.data.name.startswith("open_dataset-") else None
    while array is not None and not isinstance(array, BackendArray):
        array = getattr(array, "array", None)
    store = getattr(array, "datastore", None)
    return store if hasattr(store, "_filename") else None


def _filled_in_turn(*blocks: Any) -> Any:
    return reduce(duck_array_ops.fillna, blocks)


def _filled(merged: xr.Variable, others: Sequence[xr.Variable]) -> xr.Variable:
    """As `fillna` with each in turn, which would add three layers to the graph for each."""
    array, axes, at_once = merged.data, tuple(range(merged.ndim)), _MAX_BYTES // merged.nbytes
    for start in range(0, len(others), at_once):
        arrays = array, *(each.data for each in others[start : start + at_once])
        pairs = (item for each in arrays for item in (each, axes))
        array = dask.array.blockwise(_filled_in_turn, axes, *pairs, meta=array._meta)
    return merged.copy(deep=False, data=array)


def _or_false(function: Callable[..., Any], *arguments: Any) -> Any:
    """It is too late to leave the call to xarray, as `preprocess` has run."""
    try:
        return function(*arguments)
    except Exception as error:
        record_bug(error)
        return False


class Merger:
    """For one call of `open_mfdataset`. What the program has made of a variable is always calculated."""

    def __init__(self, paths: Sequence[str], engine: str) -> None:
        self.equalities, self.has_merged = Equalities(paths, engine), False

    def are_equal(self, first: xr.Variable, others: Sequence[xr.Variable], comparison: str) -> bool:
        """`first` is loaded."""
        self.has_merged, digest = True, digest_of(first.data)
        first_left_open = len(others) - xr.get_options()["file_cache_maxsize"]
        for number, other in enumerate(others):
            store: Any = _store_behind(other) if len(others) >= _FEWEST_REMEMBERED - 1 else None
            if store and _or_false(self.equalities.is_known, store._filename, other.data.name, digest):
                if number >= first_left_open:
                    store._acquire()  # as a read would, for its place in xarray's file cache
                continue
            can_learn = store and _or_false(self.equalities.can_learn, store._filename)
            loaded = _loaded(other)
            if not getattr(first, comparison)(loaded):
                return False
            if can_learn and first.data.tobytes() == loaded.data.tobytes():
                _or_false(self.equalities.learn, store._filename, other.data.name, digest)
        return True


_merger: ContextVar[Merger | None] = ContextVar("merger", default=None)


@cache
def _step_into_xarray() -> None:
    original: Callable[..., Any] = merge.unique_variable

    def unique_variable(
        name: Hashable,
        variables: list[xr.Variable],
        compat: Any = "broadcast_equals",
        equals: bool | None = None,
    ) -> Any:
        merger, comparison = _merger.get(), getattr(compat, "_value", compat)
        is_wanted = equals is None and comparison in _COMPARISONS
        if merger is None or not is_wanted or not _are_alike(variables) or are_tasks_wanted():
            return original(name, variables, compat, equals)
        first = _loaded(variables[0])
        are_equal = merger.are_equal(first, variables[1:], comparison)
        merged = original(name, [first, variables[1]], compat, are_equal)[1]
        return None, _filled(merged, variables[2:]) if comparison == "no_conflicts" else merged

    merge.unique_variable = as_xarrays(unique_variable, original)


def merge_with(merger: Merger, call: ExitStack) -> None:
    """Until `call` is closed."""
    _step_into_xarray()
    call.callback(_merger.reset, _merger.set(merger))
