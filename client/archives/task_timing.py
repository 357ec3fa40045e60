"""Finds the computations whose time goes into dask's tasks themselves, and the change that would spare them.

The thread that asks for a result only optimizes the graph and deals out tasks, while others read and
calculate. So its share of the processor time tells how small the tasks are, at any speed or load.
It is measured only while `sds run` or `sds doctor` is counting.
"""

import os
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache, wraps
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import dask.base
import dask.threaded
from dask.callbacks import Callback
from dask.highlevelgraph import HighLevelGraph

from sds.client.archives.graphs import SOURCE, bytes_in, is_mostly_dropped, tasks_in, upstream

_LEAST_SCHEDULING_SHARE = 1 / 8  # the workers lose about twice as much again
_SHARE_OF_MEMORY = 1 / 8  # NumPy makes copies
_MOST_LOADED_BYTES = 256 << 20
_SHORT_SECONDS = 0.1
_SELECTING = ("getitem-", "concatenate-", "transpose-")  # which stay lazy without dask

_quick_to_load = WeakValueDictionary[str, Any]()  # layers, by name
_backend_fits = True
_last_change = "none", 0.0
_computations = count()


def note_quick_to_load(array: Any) -> None:
    """SDS would read this dask array without tasks."""
    _quick_to_load[array.name] = array.dask.layers[array.name]


def _selections(graph: HighLevelGraph, users: Mapping[str, set[str]]) -> set[str]:
    """The layers that only pick values from the files."""
    found = {name for name in graph.layers if name.startswith(SOURCE)}
    pending = list(found)
    while pending:
        for name in users[pending.pop()] - found:
            if name.startswith(_SELECTING) and graph.dependencies[name] <= found:
                found.add(name)
                pending.append(name)
    return found


def _is_mostly_from_files(graph: HighLevelGraph) -> bool:
    roots = (name for name, inputs in graph.dependencies.items() if not inputs)
    others = tasks_in(graph, (name for name in roots if not name.startswith((SOURCE, "original-"))))
    return others < tasks_in(graph, (name for name in graph.layers if name.startswith(SOURCE)))


def _change_for(collections: Collection[Any]) -> tuple[str, float]:
    """Its name in `sds.core.text.causes`, and the bytes that it would have the program hold."""
    graphs = [each.__dask_graph__() for each in collections]
    if not all(isinstance(each, HighLevelGraph) for each in graphs):
        return "none", 0
    results = [name for each in collections for name in each.__dask_layers__()]
    if not _is_mostly_from_files(graph := HighLevelGraph.merge(*graphs)):
        return "none", 0
    users = graph.dependents  # which dask works out anew at each use
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    changes = [
        ("load", set() if Callback.active else set(_quick_to_load), _MOST_LOADED_BYTES),
        ("backend", _selections(graph, users) if _backend_fits else set(), _SHARE_OF_MEMORY * memory),
    ]
    for change, loadable, most_bytes in changes:
        needed = upstream(graph, results, loadable.__contains__)
        if any(name.startswith(SOURCE) for name in needed - loadable):
            continue
        size = bytes_in(graph, needed & loadable)
        if size <= most_bytes and not any(is_mostly_dropped(graph, name, users[name]) for name in needed):
            return change, size
    return "none", 0


def _record(folder: str, collections: Collection[Any], seconds: float) -> None:
    """Most short computations are taken to be like the one before, since examining a graph takes time too."""
    global _last_change
    if next(_computations) % 32 == 0 or seconds >= _SHORT_SECONDS:
        _last_change = _change_for(collections)
    with open(f"{folder}/{os.uname().nodename}-{os.getpid()}.dask", "a") as file:  # noqa: PTH123
        file.write(f"{_last_change[0]} {seconds} {_last_change[1]}\n")


@cache
def _step_into_dask(folder: str) -> None:
    """`compute` and `persist` begin by unpacking their arguments, and end by packing the results.

    Timing from one to the other leaves both functions, their tracebacks and dask's callbacks as they are.
    """
    unpack_by_dask: Callable[..., Any] = dask.base.unpack_collections

    @wraps(unpack_by_dask)
    def unpack(*arguments: Any, **options: Any) -> Any:
        collections, pack_by_dask = unpack_by_dask(*arguments, **options)
        own_before, all_before = time.thread_time(), time.process_time()

        def pack(results: Any) -> Any:
            scheduling, seconds = time.thread_time() - own_before, time.process_time() - all_before
            with suppress(Exception):  # advice is not worth an error
                is_threaded = sys._getframe(1).f_locals.get("schedule") is dask.threaded.get
                if is_threaded and scheduling >= _LEAST_SCHEDULING_SHARE * seconds:
                    _record(folder, collections, seconds)
            return pack_by_dask(results)

        return collections, pack

    dask.base.unpack_collections = unpack


def time_tasks(folder: str, backend_fits: bool) -> None:
    """After xarray has opened files with dask. `backend_fits` if `engine="sds"` could have opened them."""
    global _backend_fits
    _backend_fits &= backend_fits
    _step_into_dask(folder)
