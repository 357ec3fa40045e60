"""Where reads like the traced ones will fall next time."""

from copy import deepcopy
from math import log, prod

from sds.proto.array_pb2 import Dataset
from sds.proto.trace_pb2 import Axis, Pattern

_CONVINCING_POSITIONS = 16  # fewer can fall close together, or on round numbers, by chance
_CONVINCING_PLACES = 4  # on one axis
_HOT_SHARE = 0.25  # of a dataset; for more than this, a partial replica saves too little
_SKETCH_BITS = 64


def _places(axis: Axis) -> float:
    """At how many indices reads began, by linear counting."""
    unset = _SKETCH_BITS - axis.places.bit_count()
    return max(1, _SKETCH_BITS * log(_SKETCH_BITS / unset)) if unset else float("inf")


def _positions(pattern: Pattern, places: float) -> float:
    """A loop is at one position, and so are many reads of one place."""
    jumps = (pattern.moves - max(axis.steps for axis in pattern.axes)) / max(pattern.visitors, 1e-9)
    return min(1 + max(0, jumps), places)


def generalized(pattern: Pattern, dataset: Dataset, whole_fits: bool) -> Pattern:
    """Anywhere, unless many positions have kept to one region.

    If a replica of the whole dataset is out of the question, the region read so far is the best guess.
    """
    result, shape, places = deepcopy(pattern), tuple(dataset.shape), list(map(_places, pattern.axes))
    axes, positions = list(result.axes), _positions(pattern, prod(places))
    for axis, extent, count in zip(axes, shape, places, strict=True):
        if whole_fits and (positions < _CONVINCING_POSITIONS or count < _CONVINCING_PLACES):
            axis.low, axis.high = 0, extent
            continue
        # The extremes of n uniform draws fall short of the range by about 1/n of it at each end.
        slack = axis.high - axis.low - axis.length
        margin = round(slack * min(0.5, 6 / positions) + 0.49) if axis.stride == 1 else 0
        axis.low, axis.high = max(0, axis.low - margin), min(extent, axis.high + margin)
    is_hot = prod(axis.high - axis.low for axis in axes) <= _HOT_SHARE * prod(shape)
    is_seldom = min(pattern.moves, prod(places)) < _CONVINCING_POSITIONS
    for axis, extent in zip(axes, shape, strict=True):
        if whole_fits and not is_hot:
            axis.low, axis.high = 0, extent
        if is_seldom:
            axis.alignment = min(axis.alignment, 1)
    return result
