from copy import deepcopy
from dataclasses import replace

import pytest

from sds.models.compression import SourceDetails
from sds.models.layouts import completed
from sds.models.plan import Snapshot, make_agenda, make_draft, make_plan
from sds.models.recommender import Conditions
from sds.models.scope import Scope
from sds.models.targets import Array, ColumnGroup, Series, dataset_key
from sds.proto.array_pb2 import Box, Dataset, Layout, Member, Source
from sds.proto.model_pb2 import Striping
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Replica, Usage
from support.model import CALIBRATION, pattern

SHAPE, ROWS = (40, 200, 300), 10_000_000


def maps(path, address=1, version=0):
    source = Source(path=path, size=1 << 30, ctime_ns=version)
    return Dataset(
        source=source,
        address=address,
        name=b"/v",
        shape=SHAPE,
        element_bytes=4,
        chunk=(1, 200, 300),
        filters=[1],
    )


def read_through_time(dataset):
    return Usage(dataset=dataset, patterns=[pattern((40, 1, 1), SHAPE, seconds=5)])


@pytest.fixture
def snapshot():
    """A changed file, a run of steps, a column whose rows another chose, and a replica that nobody reads."""
    source = Source(path=b"/table.h5", size=1 << 30)
    column = Dataset(source=source, address=2, name=b"/g/x", shape=[ROWS], element_bytes=8)
    members = [
        Member(name=name, address=n, offset=8 * (n - 2), bytes=8, dtype="'<f8'")
        for n, name in [(2, b"x"), (3, b"e")]
    ]
    group = Dataset(
        source=source, address=1, name=b"/g", shape=[ROWS], element_bytes=16, members=members, group=True
    )
    chosen = pattern([1], [ROWS], seconds=50, key_dataset=b"/g/e")
    chosen.pieces = 1000
    unread = Manifest(id=7, dataset=maps(b"/unread.h5"), layout=completed(Layout(), maps(b"")).message())
    return Snapshot(
        scope=Scope(),
        usages=[
            *(read_through_time(maps(path)) for path in (b"/changed.h5", b"/1.h5", b"/2.h5", b"/3.h5")),
            Usage(dataset=column, patterns=[chosen]),
        ],
        replicas=[Replica(manifest=unread, bytes=1000)],
        building=frozenset(),
        successors={dataset_key(maps(b"/changed.h5")): maps(b"/changed.h5", address=9, version=1)},
        groups={(b"/table.h5", b"/g"): ColumnGroup(group)},
        failed_builds={},
    )


def conditions_for(agenda):
    stripings = dict.fromkeys(agenda.source_paths(), Striping(count=1, bytes=1 << 20))
    return Conditions(
        CALIBRATION,
        CALIBRATION.models[0],
        Striping(count=1, bytes=1 << 20),
        stripings,
        1 << 40,
        256 << 20,
        10,
    )


def outcome(plan):
    builds = [(target, [option.layout for option in each.to_build]) for target, each in plan.builds]
    return plan.assessments, builds, plan.drops


def test_planning_changes_none_of_its_inputs_and_two_runs_agree(snapshot):
    untouched = deepcopy(snapshot)
    agenda = make_agenda(snapshot)
    conditions = conditions_for(agenda)
    inputs = deepcopy((agenda, conditions))
    plan = make_plan(make_draft(agenda, conditions), {}, in_detail=True)
    assert [(type(target), target.dataset.source.path) for target, _ in plan.builds] == [
        (Array, b"/changed.h5"),
        (ColumnGroup, b"/table.h5"),
        (Series, b"/*.h5"),
    ]
    assert list(plan.drops) == [7]
    assert (snapshot, (agenda, conditions)) == (untouched, inputs)
    again = make_plan(make_draft(make_agenda(snapshot), conditions), {}, in_detail=True)
    assert outcome(again) == outcome(plan)


@pytest.mark.parametrize("budget", [1 << 40, 30 << 20])
def test_a_plan_that_reuses_its_draft_is_as_one_made_afresh_and_leaves_the_draft_alone(snapshot, budget):
    agenda = make_agenda(snapshot)
    draft = make_draft(agenda, replace(conditions_for(agenda), budget=budget))
    before = outcome(make_plan(draft, {}))
    key, source = next(draft.sources_to_open())
    mostly_unwritten = deepcopy(source.dataset)
    mostly_unwritten.written_chunks = 1
    mostly_unwritten.written.CopyFrom(Box(start=(0, 0, 0), size=(1, 200, 300)))
    details = {key: SourceDetails(mostly_unwritten)}
    afresh = outcome(make_plan(replace(draft, recommendations={}), details))
    assert before != outcome(make_plan(draft, details)) == afresh
    assert outcome(make_plan(draft, {})) == before


@pytest.mark.parametrize("order", [1, -1])
def test_reads_from_before_and_after_a_change_add_up(snapshot, order):
    (successor,) = snapshot.successors.values()
    usages = [snapshot.usages[0], read_through_time(successor)][::order]
    (usage,) = make_agenda(replace(snapshot, usages=usages)).usages
    assert (usage.dataset, [each.reads for each in usage.patterns]) == (successor, [20])
