"""Runs dask's own tasks on selections that were read at once, without its optimizer and its scheduler.

Those two cost about ten times what a small task does. Each task still gets the chunk that it would have got,
so sums are rounded as they are by dask.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.array.core import slices_from_chunks
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph

from sds.client.archives.graphs import bytes_in, is_mostly_dropped, tasks_in, upstream
from sds.core.arrays.columns import Array

_MOST_BYTES = 256 << 20  # of all selections
_MOST_TASK_BYTES = 256 << 10  # larger tasks repay dask's threads
# The layers of dask's own quick operations. A program's function may be slow, or may change its input.
_QUICK = re.compile(
    r"(?:nan)?(?:sum|prod|min|max|mean|moment|any|all|arg|cumsum)(?:_chunk|_combine|_agg|-reduce)?"
    r"(?:-partial|-aggregate)?|_?nan(?:min|max)_skip(?:-partial|-aggregate)?|_sqrt|array|astype|broadcast_to"
    r"|chunk_(?:min|max|einsum)|concatenate|getitem|overlap|rechunk-merge|reshape|sliding_window_view|stack"
    r"|clip|round|transpose|where|(?:zeros|ones|full)_like"
)


class Selection(NamedTuple):
    chunks: Sequence[Sequence[int]]
    read: Callable[[], Array | None]


class Calculation(NamedTuple):
    arrays: Sequence[Any]
    tasks: dict[Any, Any]
    done: dict[Any, Any]


def _is_quick(name: str) -> bool:
    operation = re.sub(r"-[0-9a-f]{32}$", "", name)
    is_elementwise = isinstance(vars(np).get(operation), np.ufunc) or operation in operator.__all__
    return is_elementwise or _QUICK.fullmatch(operation) is not None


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
    if not (selections and steps and all(map(_is_quick, steps))) or bytes_in(graph, selections) > _MOST_BYTES:
        return None
    if bytes_in(graph, steps) > _MOST_TASK_BYTES * tasks_in(graph, steps):
        return None
    if any(is_mostly_dropped(graph, name, users[name] & needed) for name in needed):
        return None
    done: dict[Any, Any] = {}
    for name, selection in selections.items():
        if (values := selection.read()) is None:
            return None
        places = zip(_keys_of(name, selection), slices_from_chunks(selection.chunks), strict=True)
        done |= {key: values[place].copy() for key, place in places}
    tasks = {key: task for name in steps for key, task in graph.layers[name].items()}
    return Calculation(arrays, convert_legacy_graph(tasks, {*tasks, *done}), done)


def _in_order(wanted: Iterable[Any], tasks: Mapping[Any, Any]) -> list[Any]:
    """The keys of the tasks that are needed, each after those that it needs and soon after them."""
    order: dict[Any, None] = {}
    pending = list(wanted)
    while pending:
        if (key := pending[-1]) in order or key not in tasks:
            pending.pop()
        elif lacking := [each for each in tasks[key].dependencies if each in tasks and each not in order]:
            pending += lacking
        else:
            order[key] = None
    return list(order)


def _nested(keys: Any, done: Mapping[Any, Any]) -> Any:
    return [_nested(each, done) for each in keys] if isinstance(keys, list) else done[keys]


def results_of(calculation: Calculation) -> list[Any]:
    """It raises what a task raises."""
    arrays, tasks, done = calculation
    wanted = list(flatten([each.__dask_keys__() for each in arrays]))
    order = _in_order(wanted, tasks)
    uses = Counter([*wanted, *(each for key in order for each in tasks[key].dependencies)])
    for key in order:
        # A task looks at all that it is given.
        inputs = {each: done[each] for each in tasks[key].dependencies}
        done[key] = tasks[key](inputs)
        for each in inputs:
            uses[each] -= 1
            if not uses[each]:
                del done[each]
    finishing = [each.__dask_postcompute__() for each in arrays]
    return [
        finish(_nested(array.__dask_keys__(), done), *more)
        for array, (finish, more) in zip(arrays, finishing, strict=True)
    ]
