"""How much room on disk a build needs."""

from dataclasses import replace
from math import prod

from sds.core.planning.plan import Passes, make_plan
from sds.core.planning.shapes import Means
from sds.core.planning.sort_plan import make_sort_plan
from sds.proto.array_pb2 import Dataset, Layout

_ROW_NUMBER_BYTES = 8  # at most
_SKEW = 2  # a rank's rows over the mean, at most


def peak_bytes(dataset: Dataset, layout: Layout, stored_bytes: int, means: Means) -> int:
    """The replica and its scratch files. A stage's files are removed once the next stage's are complete."""
    means, elements = replace(means, firm=False), prod(layout.region.size)  # a job says if memory is short
    if layout.sort_by:
        width = dataset.element_bytes + _ROW_NUMBER_BYTES
        held = make_sort_plan(elements, width, layout.tile[0], means).held_rows
        spills = held < min(elements, _SKEW * elements / means.ranks)
        return stored_bytes + spills * elements * width
    plan, plain = make_plan(dataset, layout, means), elements * dataset.element_bytes
    stages = len(plan.spills) if isinstance(plan, Passes) else 0
    return max(stored_bytes + min(stages, 1) * plain, min(stages, 2) * plain)
