"""Runs dask's own tasks on selections that were read at once, without its optimizer and its scheduler.

Those two cost about ten times what a small task does. Each task still gets the chunk that it would have got,
so sums are rounded as they are by dask.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from dask._task_spec import DataNode, convert_legacy_graph
from dask.array.core import slices_from_chunks
from dask.base import get_scheduler
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph

from sds.client.archives.graphs import SOURCE, bytes_in, is_mostly_dropped, upstream
from sds.core.arrays.columns import Array

_MOST_BYTES = 256 << 20  # of all steps, as their results are all kept
_SECONDS_PER_TASK = 3e-4  # tasks that take longer repay dask's threads
_GRACE_SECONDS = 0.05


class Selection(NamedTuple):
    chunks: Sequence[Sequence[int]]
    read: Callable[[], Array | None]


class Calculation(NamedTuple):
    arrays: Sequence[Any]
    tasks: dict[Any, Any]
    done: dict[Any, Any]


def _keys_of(name: str, selection: Selection) -> Iterator[tuple[Any, ...]]:
    return product([name], *(range(len(sizes)) for sizes in selection.chunks))


def prepared(arrays: Sequence[Any], selection_of: Callable[[Any], Selection | None]) -> Calculation | None:
    """None unless all that they need from files is in selections. `selection_of` is given a layer."""
    graph = HighLevelGraph.merge(*(each.dask for each in arrays))
    needed = upstream(
        graph, [each.name for each in arrays], lambda name: bool(selection_of(graph.layers[name]))
    )
    selections = {name: found for name in needed if (found := selection_of(graph.layers[name]))}
    steps, users = needed - selections.keys(), graph.dependents
    if (
        not selections
        or any(name.startswith(SOURCE) for name in steps)
        or bytes_in(graph, needed) > _MOST_BYTES
    ):
        return None
    if any(is_mostly_dropped(graph, name, users[name] & needed) for name in needed):
        return None
    done = {}
    for name, selection in selections.items():
        if (values := selection.read()) is None:
            return None
        places = zip(_keys_of(name, selection), slices_from_chunks(selection.chunks), strict=True)
        done |= {key: values[place].copy() for key, place in places}
    tasks = {key: task for name in steps for key, task in graph.layers[name].items()}
    return Calculation(arrays, convert_legacy_graph(tasks, {*tasks, *done}), done)


def _in_order(wanted: Iterable[Any], tasks: Mapping[Any, Any], done: Mapping[Any, Any]) -> Iterator[Any]:
    """Each key once all that it needs is done. The caller does it before it asks for the next."""
    pending = list(wanted)
    while pending:
        if (key := pending[-1]) in done:
            pending.pop()
        elif lacking := [each for each in tasks[key].dependencies if each not in done]:
            pending += lacking
        else:
            yield key


def _nested(keys: Any, done: Mapping[Any, Any]) -> Any:
    return [_nested(each, done) for each in keys] if isinstance(keys, list) else done[keys]


def results_of(calculation: Calculation) -> list[Any]:
    """It raises what a task raises."""
    arrays, tasks, done = calculation
    wanted = list(flatten([each.__dask_keys__() for each in arrays]))
    deadline = time.monotonic() + _GRACE_SECONDS
    for key in _in_order(wanted, tasks, done):
        done[key] = tasks[key](done)
        if time.monotonic() > (deadline := deadline + _SECONDS_PER_TASK):
            rest = tasks | {each: DataNode(each, value) for each, value in done.items()}
            done |= zip(wanted, get_scheduler(collections=arrays)(rest, wanted), strict=True)
            break
    finishing = [each.__dask_postcompute__() for each in arrays]
    return [
        finish(_nested(array.__dask_keys__(), done), *more)
        for array, (finish, more) in zip(arrays, finishing, strict=True)
    ]
