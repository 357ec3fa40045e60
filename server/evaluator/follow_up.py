"""What follows once a job's replicas are published.

It runs on the job's thread and from the job's spec, so it needs no waiting command, nor even the same server.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from sds.models.compression import compression_of
from sds.models.levels import with_reasons_to_drop
from sds.models.plan import make_agenda, superseded
from sds.models.scope import Scope
from sds.models.targets import dataset_key, held_by
from sds.proto.job_pb2 import FollowUp, JobSpec
from sds.proto.service_pb2 import Event, Replica
from sds.server.evaluator.parts import Parts
from sds.server.evaluator.snapshot import bytes_of, conditions_for, take_snapshot


def drop_replaced(parts: Parts) -> Sequence[Event]:
    """Those that a larger replica has taken in, and the supplements of those that are gone."""
    found = with_reasons_to_drop(parts.store.replicas(), lambda _: "")
    return parts.store.drop([Event(dropped=replica, reason=reason) for replica, reason in found if reason])


def _source_of(replica: Replica) -> tuple[bytes, int]:
    return replica.manifest.dataset.source.path, replica.manifest.dataset.source.size


def _learn_sizes(parts: Parts, built: Sequence[Replica], follow_up: FollowUp) -> list[Event]:
    """A compressed replica's size was a guess. Returns the drops of those that break a limit."""
    replicas, drops = parts.store.replicas(), []
    staying = [each for each in replicas if each.manifest.id not in follow_up.unwanted]
    excess = bytes_of(staying) - parts.file_system.budget(bytes_of(replicas))
    allowances = {key: promise.allowance for promise in follow_up.promises for key in promise.datasets}
    by_source = Counter[tuple[bytes, int]]()
    for replica in staying:
        by_source[_source_of(replica)] += replica.bytes
    for replica in (each for each in built if each.manifest.layout.codec):
        first = held_by(replica.manifest)[0]
        parts.analyzer.note_stored_share(first, compression_of(replica.manifest).stored_share)
        is_too_large = 0 < allowances.get(dataset_key(first), 0) < by_source[_source_of(replica)]
        if excess > 0 or is_too_large:
            limit = (
                "the budget" if excess > 0 else "the size of its source; `sds optimize` now knows its size"
            )
            drops.append(Event(dropped=replica, reason=f"it did not shrink enough to fit in {limit}"))
            excess -= replica.bytes
            by_source[_source_of(replica)] -= replica.bytes
    return drops


def _losers(parts: Parts, spec: JobSpec, built: Sequence[Replica]) -> list[Event]:
    """The plan's drops are decided again, as not all that it counted on may have been built."""
    awaited = Counter(spec.follow_up.awaited) - Counter(dataset_key(each.manifest.dataset) for each in built)
    own = {task.id for task in spec.tasks}
    pending = [task for task in parts.organizer.pending() if task.id not in own]
    reviewed = parts.store.review(parts.store.replicas())
    agenda = make_agenda(take_snapshot(parts, Scope(), pending, reviewed, unattended=True))
    return superseded(agenda, conditions_for(parts, agenda), set(spec.follow_up.unwanted), awaited.keys())


def after_build(parts: Parts, spec: JobSpec, built: Sequence[Replica]) -> Iterator[Event]:
    follow_up = spec.follow_up
    served = {dataset_key(each): each for replica in built for each in held_by(replica.manifest)}
    for promise in follow_up.promises:
        parts.analyzer.begin_trials(
            [served[key] for key in promise.datasets if key in served], promise.speedups
        )
    if follow_up.planned:
        for key in served:
            parts.attempted.pop(key, None)
        yield from (too_large := parts.store.drop(_learn_sizes(parts, built, follow_up)))
        gone = {event.dropped.manifest.id for event in too_large}
        built = [replica for replica in built if replica.manifest.id not in gone]
    remade = [
        Event(dropped=each, reason=follow_up.remade[each.manifest.id])
        for each in parts.store.replicas()
        if each.manifest.id in follow_up.remade and dataset_key(each.manifest.dataset) in served
    ]
    yield from [*parts.store.drop(remade), *drop_replaced(parts)]
    if built and follow_up.unwanted:
        yield from [*parts.store.drop(_losers(parts, spec, built)), *drop_replaced(parts)]
