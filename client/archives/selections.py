"""Turns xarray's keys into ascending ones, and those into the blocks that the read path takes. Pure."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from sds.core.arrays.columns import Array

# Ascending indices, each once. The last of a key may be a table of points, with a column for each axis.
Indices = range | Array
Key = Sequence[Indices]

_MAX_RUNS = 1 << 14  # for more, reading through the gaps is quicker


def as_array(indices: Indices) -> Array:
    return np.arange(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices


def distinct(wanted: Array) -> tuple[Indices, Array]:
    """And where each of `wanted` is among them."""
    found, places = np.unique(wanted, return_inverse=True)
    gaps, places = np.diff(found), places.reshape(wanted.shape)
    if len(found) == 0 or (gaps != gaps[:1]).any():
        return found, places
    return range(int(found[0]), int(found[-1]) + 1, int(gaps[0]) if len(gaps) else 1), places


def ascending(key: int | slice | Array, side: int) -> tuple[Indices, Any]:
    """And the index that turns their values into what was asked for."""
    if isinstance(key, slice):
        taken = range(side)[key]
        return (taken, slice(None)) if taken.step > 0 else (taken[::-1], slice(None, None, -1))
    if not isinstance(key, np.ndarray):
        return range(first := range(side)[key], first + 1), 0
    if key.size and not -side <= key.min() <= key.max() < side:
        raise IndexError(f"an index is out of bounds for an axis with size {side}")
    found, places = distinct(key % max(side, 1))
    return found, slice(None) if np.array_equal(places, np.arange(len(found))) else places


def count_below(indices: Indices, limits: Array) -> Array:
    if isinstance(indices, range):
        counts: Array = np.maximum(-((indices.start - limits) // indices.step), 0)
        return np.minimum(counts, len(indices), out=counts)
    return np.searchsorted(indices, limits)


def shifted(indices: Indices, by: int) -> Indices:
    return (
        range(indices.start + by, indices.stop + by, indices.step)
        if isinstance(indices, range)
        else indices + by
    )


def runs(indices: Indices, breaks: Array | None = None) -> Array:
    """Rows of start, count and a stride of 1. None goes on past one of `breaks`."""
    if breaks is None and isinstance(indices, range) and (indices.step == 1 or len(indices) == 1):
        return np.array([[indices.start, len(indices), 1]])
    indices = as_array(indices)
    firsts = np.flatnonzero(np.diff(indices, prepend=-2) != 1)
    if breaks is not None:
        firsts = np.union1d(firsts, np.minimum(np.searchsorted(indices, breaks), len(indices) - 1))
    return np.stack([indices[firsts], np.diff(firsts, append=len(indices)), np.ones_like(firsts)], 1)


def blocks(key: Key) -> Array:
    """The start, count and stride of each block on each axis."""
    if all(isinstance(each, range) for each in key):
        return np.array([[each.start, len(each), each.step] for each in key], np.int64).reshape(1, -1, 3)  # type: ignore[union-attr]
    by_axis = [
        np.stack(np.broadcast_arrays(each, 1, 1), -1) if np.ndim(each[:1]) == 2 else runs(each)[:, None]
        for each in key
    ]
    choices = np.indices(list(map(len, by_axis))).reshape(len(key), -1)
    return np.concatenate([each[chosen] for each, chosen in zip(by_axis, choices, strict=True)], 1)


def coarser(key: Key) -> tuple[Key, list[Array | None]]:
    """A key with few enough blocks, and on each axis where to find the wanted indices in it."""
    result, picks = list(key), list[Array | None]([None] * len(key))
    if all(isinstance(each, range) for each in key):
        return result, picks
    lists = [axis for axis, each in enumerate(key) if np.ndim(each[:1]) == 1]
    counts = {axis: len(runs(key[axis])) for axis in lists}
    for axis in reversed(lists):
        if counts[axis] > 1 and prod(counts.values()) > _MAX_RUNS:
            first, last = int(key[axis][0]), int(key[axis][-1])
            result[axis], picks[axis], counts[axis] = range(first, last + 1), as_array(key[axis]) - first, 1
    return result, picks


def _without_repeats(indices: Array) -> Array:
    """xarray hands over index arrays that are broadcast to the whole result."""
    for axis in range(indices.ndim):
        if (indices == (first := indices.take([0], axis))).all():
            indices = first
    return indices


def pointwise(
    arrays: Sequence[Array], shape: Sequence[int], least_axis: int
) -> tuple[Key, tuple[Array, ...]]:
    """A key that covers the points, and the index that finds them in its values.

    Axes from `least_axis` on become a table of points, where that takes fewer elements.
    """
    arrays = [_without_repeats(each) % side for each, side in zip(arrays, shape, strict=True)]
    apart = list(map(distinct, arrays))
    best = apart
    for axis in reversed(range(least_axis, len(shape) - 1)):
        flat, places = distinct(np.ravel_multi_index(np.broadcast_arrays(*arrays[axis:]), shape[axis:]))
        joint = [*apart[:axis], (np.stack(np.unravel_index(as_array(flat), shape[axis:]), 1), places)]
        if prod(len(each) for each, _ in joint) < prod(len(each) for each, _ in best):
            best = joint
    return [each for each, _ in best], tuple(places for _, places in best)
