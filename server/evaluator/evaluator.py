"""A round: a snapshot, a pure plan, and then its application, which alone changes anything.

Callers run one at a time.
"""

import os
from collections.abc import Callable, Generator, Iterable

from sds.core.arrays.source import is_current
from sds.core.remote.urls import is_url
from sds.core.text.wording import dataset_text, size_text
from sds.models.downloads import download_notes
from sds.models.plan import Agenda, Plan, make_agenda, make_draft, make_plan
from sds.models.scope import Scope
from sds.models.targets import in_files
from sds.proto.service_pb2 import AssessmentList, Event, JobOptions, Replica
from sds.server.evaluator import application
from sds.server.evaluator.obstacles import obstacle_notes
from sds.server.evaluator.parts import Parts
from sds.server.evaluator.snapshot import conditions_for, take_snapshot
from sds.server.organizer.jobs import Events
from sds.server.replicas.carrier import Carrying
from sds.server.replicas.status import idle_notes, observed


def _agenda(
    parts: Parts, scope: Scope, replicas: Iterable[Replica], unattended: bool = False
) -> tuple[Agenda, Carrying]:
    parts.analyzer.take_in()
    reviewed = {each.manifest.id: each for each in replicas}
    # An unreachable one may be of a file that has moved into the scope.
    due = [
        each
        for each in reviewed.values()
        if scope.has(each.manifest) or not any(map(os.path.lexists, each.changed_paths))
    ]
    carrying = parts.carrier.find(due, unattended)
    reviewed |= {each.manifest.id: each for each in carrying.replicas}
    snapshot = take_snapshot(
        parts, scope, parts.organizer.pending(), list(reviewed.values()), unattended, carrying.successors
    )
    return make_agenda(snapshot), carrying


def _plan(parts: Parts, agenda: Agenda, in_detail: bool = False) -> Generator[Event, None, Plan]:
    if not agenda.buildable and not agenda.replicas and not agenda.snapshot.building:
        return Plan()
    yield from parts.organizer.calibrate_if_needed()
    draft = make_draft(agenda, conditions_for(parts, agenda))
    return make_plan(draft, parts.opened_sources.details_for(draft), in_detail)


def _assessed(plan: Plan) -> Event:
    return Event(assessed=AssessmentList(assessments=plan.assessments))


def _notes(parts: Parts, agenda: Agenda) -> list[Event]:
    idle = (each for each in agenda.snapshot.idle if agenda.scope.has(each.manifest))
    return idle_notes(idle) + obstacle_notes(parts, agenda.snapshot)


def explain(parts: Parts, scope: Scope) -> Events:
    agenda, carrying = _agenda(parts, scope, map(observed, parts.store.replicas()))
    yield from carrying.notes() + obstacle_notes(parts, agenda.snapshot)
    if agenda.buildable or any(each.manifest.dataset in agenda.scope for each in agenda.replicas):
        yield _assessed((yield from _plan(parts, agenda, in_detail=True)))


def verdicts(parts: Parts, scope: Scope) -> Events:
    agenda, _ = _agenda(parts, scope, map(observed, parts.store.replicas()))
    yield _assessed((yield from _plan(parts, agenda)))


def dry_run(parts: Parts, scope: Scope) -> Events:
    agenda, carrying = _agenda(parts, scope, map(observed, parts.store.replicas()))
    yield from [*carrying.notes(), *agenda.snapshot.useless, *_notes(parts, agenda)]
    plan = yield from _plan(parts, agenda)
    yield from [_assessed(plan), *plan.drops.values()]
    builds = [(each.usage.dataset, option.layout) for _, each in plan.builds for option in each.to_build]
    yield from (Event(note=note) for note in download_notes(builds, "Would download"))
    for each in plan.supplements:
        what = dataset_text(each.of.manifest.dataset)
        yield Event(note=f"Would add what is new in {what}: {size_text(each.size)}.")


def optimize(
    parts: Parts, scope: Scope, options: JobOptions, end_turn: Callable[[], None], unattended: bool = False
) -> Events:
    """`end_turn` is called once the builds are queued, before any wait for them."""
    # These two decide nothing. They come first, so that no withdrawal waits for a plan, or fails with it.
    parts.store.tidy()
    reviewed = parts.store.review(parts.store.replicas())
    agenda, carrying = _agenda(parts, scope, reviewed, unattended)
    yield from [] if unattended else _notes(parts, agenda)
    plan = yield from _plan(parts, agenda)
    traced = [each.source for target, _ in plan.builds for each in in_files(target)]
    if remote := [source for source in traced if is_url(source.path)]:
        from sds.server.remote_sources import open_afresh

        _kept_open = open_afresh(source.path for source in remote)
        if not all(map(is_current, remote)):
            agenda, carrying = _agenda(parts, scope, parts.store.review(parts.store.replicas()))
            plan = yield from _plan(parts, agenda)
    earlier = list(parts.organizer.jobs.pending())
    if not unattended:
        parts.organizer.jobs.hurry()
    dropped = application.apply_at_once(parts, agenda.snapshot, carrying, plan)
    yield from [*carrying.notes(), *agenda.snapshot.useless, _assessed(plan), *dropped]
    yield from application.build(parts, plan, options, end_turn)
    end_turn()
    for number in [] if unattended else earlier:
        yield from parts.organizer.jobs.follow(number)
