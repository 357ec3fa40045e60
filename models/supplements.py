"""Plans the small replicas that hold what was added or edited since an array's replica was built."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import prod

from sds.models.layouts import Layout, grown
from sds.proto.array_pb2 import Box
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Replica

_GROWTH = 2  # as for the levels of an archive
_MOST_WASTE = 4  # a supplement is one box, which may be so many times what it is for

Spans = tuple[tuple[int, int], ...]  # the start and the end on each axis


@dataclass(frozen=True)
class Supplement:
    of: Replica
    layout: Layout
    generation: int
    replaces: Sequence[int]  # with the id of that replica if it is to take its place

    @property
    def size(self) -> int:
        dataset = self.of.manifest.dataset
        return self.layout.held(dataset).stored_bytes(dataset.element_bytes)


def _spans(box: Box) -> Spans:
    return tuple((start, start + size) for start, size in zip(box.start, box.size, strict=True))


def _volume(spans: Spans) -> int:
    return prod(max(0, end - start) for start, end in spans)


def _hull(boxes: Iterable[Spans]) -> Spans:
    return tuple((min(s for s, _ in axis), max(e for _, e in axis)) for axis in zip(*boxes, strict=True))


def _without(box: Spans, other: Spans) -> Iterator[Spans]:
    common = tuple((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(box, other, strict=True))
    if not _volume(common):
        yield box
        return
    for axis, ((start, end), (low, high)) in enumerate(zip(box, common, strict=True)):
        parts = [(*common[:axis], span, *box[axis + 1 :]) for span in ((start, low), (high, end))]
        yield from filter(_volume, parts)


def _families(replicas: Iterable[Replica]) -> Iterator[tuple[Replica, list[Replica]]]:
    """Each with its supplements, oldest first."""
    members = defaultdict(list)
    for replica in sorted(replicas, key=lambda replica: replica.manifest.generation):
        members[replica.manifest.supplements or replica.manifest.id].append(replica)
    return ((first, others) for first, *others in members.values() if not first.manifest.supplements)


def as_families(replicas: Iterable[Replica]) -> list[Replica]:
    """As a plan compares them: each with the region and the bytes of its supplements, which are left out."""
    families = []
    for replica, supplements in _families(replicas):
        if replica.manifest.HasField("covered_region"):
            replica = deepcopy(replica)
            replica.manifest.layout.region.CopyFrom(replica.manifest.covered_region)
            replica.bytes += sum(each.bytes for each in supplements)
        families.append(replica)
    return families


def _worth_holding(manifest: Manifest) -> Spans:
    covered = manifest.covered_region
    held = Layout.of(manifest.layout)._replace(start=tuple(covered.start), size=tuple(covered.size))
    return _spans(held.held(manifest.dataset).message().region)


def _lacking(family: Sequence[Manifest]) -> list[Spans]:
    """What the original has to supply. Edits count only if they lie close together, and to what is new."""
    new, edited = [_worth_holding(family[0])], list[Spans]()
    for manifest in family:
        held = _spans(manifest.layout.region)
        new, edited = ([rest for box in boxes for rest in _without(box, held)] for boxes in (new, edited))
        edited += map(_spans, manifest.layout.outdated)
    for boxes in (new + edited, new):
        if boxes and _volume(_hull(boxes)) <= _MOST_WASTE * sum(map(_volume, boxes)):
            return boxes
    return [max(new, key=_volume)] if new else []


def supplements_due(replicas: Iterable[Replica]) -> Iterator[Supplement]:
    """A new one takes in its smaller neighbours, so that their number grows with the logarithm."""
    for replica, supplements in _families(replicas):
        family = [each.manifest for each in (replica, *supplements)]
        if not replica.manifest.HasField("covered_region") or not (lacking := _lacking(family)):
            continue
        region, replaces = _hull(lacking), []
        for manifest in reversed(family):
            held = _spans(manifest.layout.region)
            adjoins = _volume(_hull([held, region])) <= _volume(held) + _volume(region)
            if adjoins and _volume(held) < _GROWTH * _volume(region):
                region = _hull([held, region])
                replaces.append(manifest.id)
        if replica.manifest.id in replaces:
            region, replaces = _spans(replica.manifest.covered_region), [manifest.id for manifest in family]
        start, size = tuple(start for start, _ in region), tuple(end - start for start, end in region)
        layout = Layout.of(replica.manifest.layout)
        tile = grown(list(map(min, layout.tile, size)), size, layout.order, prod(layout.tile))
        yield Supplement(
            replica, layout._replace(start=start, size=size, tile=tile), family[-1].generation + 1, replaces
        )
