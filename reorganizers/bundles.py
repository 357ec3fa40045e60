"""Deals the tasks of a job to groups of ranks that work at the same time (BPAR, Wang et al.).

Pure functions.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Group(NamedTuple):
    ranks: list[int]
    tasks: list[int]


def shares(sizes: Sequence[int], units: int) -> list[int]:
    """One unit for each, and the rest by size. The largest remainders are rounded up."""
    spare, total = units - len(sizes), sum(sizes)
    counts = [1 + spare * size // total for size in sizes]
    for task in sorted(range(len(sizes)), key=lambda t: -(spare * sizes[t] % total))[: units - sum(counts)]:
        counts[task] += 1
    return counts


def _groups_of(units: Sequence[list[int]], sizes: Sequence[int]) -> list[Group]:
    if len(units) <= len(sizes):
        largest_first = sorted(range(len(sizes)), key=lambda task: -sizes[task])
        return [Group(unit, largest_first[number :: len(units)]) for number, unit in enumerate(units)]
    groups, taken = [], 0
    for task, count in enumerate(shares(sizes, len(units))):
        groups.append(Group([rank for unit in units[taken : taken + count] for rank in unit], [task]))
        taken += count
    return groups


def partition(scheme: str, sizes: Sequence[int], nodes: Sequence[Hashable]) -> list[Group]:
    """`sizes` has each task's bytes, and `nodes` each rank's node.

    IPS has the groups of BPS. It differs in the way that the data takes to them.
    """
    by_node = defaultdict(list)
    for rank, node in enumerate(nodes):
        by_node[node].append(rank)
    if scheme == "serial" or not sizes:
        return [Group(list(range(len(nodes))), list(range(len(sizes))))]
    units = (
        list(by_node.values()) if scheme == "lps" else [[rank] for node in by_node.values() for rank in node]
    )
    return _groups_of(units, sizes)
