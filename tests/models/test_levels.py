from math import log2

import pytest

from sds.models.levels import MERGED, with_reasons_to_drop
from sds.models.series import find_series
from sds.proto.array_pb2 import Dataset, Source
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Replica, Usage
from support.model import pattern

SHAPE = 4, 20, 30


def usage(day):
    dataset = Dataset(source=Source(path=b"/day_%d.nc" % day), name=b"/t", shape=SHAPE, element_bytes=2)
    return Usage(dataset=dataset, patterns=[pattern((4, 1, 1), SHAPE)])


def after_a_round(usages, replicas, spare_bytes=1 << 40):
    """And the steps that it built."""
    *_, new = find_series(usages, replicas, lambda _: True, spare_bytes)
    built = [
        Replica(
            manifest=Manifest(
                id=each.dataset.address, dataset=each.dataset, steps=each.steps, replaces=each.replaces
            ),
            bytes=4800 * len(each.steps),
        )
        for _, each in new
    ]
    kept = [each for each, reason in with_reasons_to_drop(replicas + built, lambda _: "") if reason != MERGED]
    return kept, sum(len(each.manifest.steps) for each in built)


def test_replicas_and_work_grow_with_the_logarithm():
    usages, replicas, work = [usage(0), usage(1)], [], 0
    for day in range(2, 200):
        usages.append(usage(day))
        replicas, built = after_a_round(usages, replicas)
        work += built
        assert len(replicas) <= log2(day + 1) + 1
        assert sum(len(each.manifest.steps) for each in replicas) == day + 1
    assert work < 200 * log2(200)
    assert after_a_round(usages, replicas) == (replicas, 0)


@pytest.mark.parametrize("obstacle", ["pinned", "no room"])
def test_what_cannot_be_absorbed_stays(obstacle):
    usages = list(map(usage, range(7)))
    (first,), _ = after_a_round(usages[:3], [])
    first.pinned = obstacle == "pinned"
    replicas, built = after_a_round(usages, [first], 1 << 40 if first.pinned else 5 * 4800)
    assert (replicas[0], built) == (first, 4)


@pytest.mark.parametrize(("dead", "rebuilt"), [(4, 0), (5, 3)])
def test_a_replica_is_built_again_once_most_of_its_steps_are_dead(dead, rebuilt):
    usages = list(map(usage, range(8)))
    (replica,), _ = after_a_round(usages, [])
    replica.changed_paths.extend(each.dataset.source.path for each in usages[:dead])
    (kept,), built = after_a_round(usages[dead:], [replica])
    assert (len(kept.manifest.steps), built) == (rebuilt or 8, rebuilt)
