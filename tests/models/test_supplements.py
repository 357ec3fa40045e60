from math import log2, prod

from hypothesis import given
from hypothesis import strategies as st

from sds.models.supplements import supplements_due
from sds.proto.array_pb2 import Box, Layout
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Replica


def replica(number, start, steps, **parts):
    layout = Layout(order=(1, 0), tile=(steps, 4), region=Box(start=(start, 0), size=(steps, 100)))
    return Replica(manifest=Manifest(id=number, layout=layout, **parts))


@given(st.integers(1, 300), st.lists(st.integers(1, 9), min_size=1, max_size=120))
def test_appends_leave_few_supplements_that_cover_all_and_are_seldom_rewritten(length, appends):
    family, written = [replica(1, 0, length)], 0
    for number, steps in enumerate(appends, 2):
        length += steps
        family[0].manifest.covered_region.CopyFrom(Box(start=(0, 0), size=(length, 100)))
        (due,) = supplements_due(family)
        family = [each for each in family if each.manifest.id not in due.replaces]
        parts = {"supplements": family[0].manifest.id, "generation": due.generation} if family else {}
        family.append(replica(number, due.layout.start[0], due.layout.size[0], **parts))
        written += due.layout.size[0]
        assert sum(prod(each.manifest.layout.region.size) for each in family) == length * 100
        assert len(family) <= 1 + log2(length)
        assert not list(supplements_due(family))
    assert written <= sum(appends) * (3 + 2 * log2(length))


def test_scattered_edits_stay_with_the_original():
    edited = replica(1, 0, 1000, covered_region=Box(start=(0, 0), size=(1000, 100)))
    edited.manifest.layout.outdated.add(start=(5, 0), size=(1, 100))
    assert [due.layout.size for due in supplements_due([edited])] == [(1, 100)]
    edited.manifest.layout.outdated.add(start=(900, 0), size=(1, 100))
    assert not list(supplements_due([edited]))
