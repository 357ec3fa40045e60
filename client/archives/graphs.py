"""What dask's layers tell of a computation, before any task is made."""

from collections.abc import Callable, Iterable
from math import prod

from dask.highlevelgraph import HighLevelGraph

SOURCE = "open_dataset-"
_PICKING = ("getitem-", "vindex-", "blocks-")
_MOST = 0.8


def bytes_in(graph: HighLevelGraph, names: Iterable[str]) -> float:
    described = (graph.layers[name].collection_annotations for name in names)
    return sum(prod(each["shape"]) * each["dtype"].itemsize if each else float("inf") for each in described)


def upstream(graph: HighLevelGraph, results: Iterable[str], is_last: Callable[[str], bool]) -> set[str]:
    """The layers that the results depend on, as far as those for which `is_last` holds."""
    found, pending = set(), list(results)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += () if is_last(name) else graph.dependencies[name]
    return found


def tasks_in(graph: HighLevelGraph, names: Iterable[str]) -> int:
    return sum(len(graph.layers[name]) for name in names)


def is_mostly_dropped(graph: HighLevelGraph, name: str, users: set[str]) -> bool:
    """By later selections. dask then skips its other chunks, which NumPy would read and calculate."""
    return (
        bool(users)
        and all(user.startswith(_PICKING) for user in users)
        and tasks_in(graph, users) < _MOST * tasks_in(graph, [name])
        and bytes_in(graph, users) < _MOST * bytes_in(graph, [name])
    )
