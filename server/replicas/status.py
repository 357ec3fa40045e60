"""Whether a replica can serve, as its sources and the rules of access say."""

import time
from collections.abc import Iterable

from sds.core import native
from sds.core.arrays.source import sources_of
from sds.core.home.paths import replica_name
from sds.core.text.wording import dataset_text
from sds.proto.service_pb2 import Event, Replica
from sds.server.access import ACCESS
from sds.server.replicas.freshness import State, by_path, state_of


def with_status(replica: Replica) -> Replica:
    """What its sources say of it now, with no manifest. A merged replica is of use while one step is."""
    seen_in = by_path(replica.folders)
    states = {source.path: state_of(source, seen_in) for source in sources_of(replica.manifest)}
    found = set(states.values())
    unknowns = {
        path: ACCESS.refusal_if_unreachable(path) for path, state in states.items() if state is State.UNKNOWN
    }
    refusals = (ACCESS.refusal(path) or unknowns.get(path, "") for path in states)
    unreachable = State.UNKNOWN in found and (State.SAME not in found or any(unknowns.values()))
    stale, mapped = found == {State.CHANGED}, replica.manifest.dataset.mapped
    if mapped.folders:  # a virtual dataset needs all of its files, and that no missing one has come
        unreachable = State.UNKNOWN in found
        stale = State.CHANGED in found or (
            not unreachable and native.mapped_digest(mapped.SerializeToString()) != mapped.digest
        )
    return Replica(
        changed_paths=[path for path, state in states.items() if state is State.CHANGED],
        stale=stale,
        unreachable_since=(replica.unreachable_since or time.time()) if unreachable else 0,
        withdrawn=next(filter(None, refusals), ""),
        folders=seen_in.values(),
    )


def observed(replica: Replica) -> Replica:
    """As a review would leave it, but nothing is written."""
    seen = with_status(replica)
    seen.manifest.CopyFrom(replica.manifest)
    seen.bytes, seen.created, seen.pinned = replica.bytes, replica.created, replica.pinned
    return seen


def is_idle(reviewed: Replica) -> bool:
    """It serves no reads for now, so they cannot say what it is worth."""
    return bool(reviewed.withdrawn or reviewed.unreachable_since)


def idle_notes(reviewed: Iterable[Replica]) -> list[Event]:
    return [
        Event(
            note=f"Kept {replica_name(replica.manifest.id)} of {dataset_text(replica.manifest.dataset)}, "
            + (f"withdrawn: {replica.withdrawn}." if replica.withdrawn else "whose source is unreachable.")
        )
        for replica in filter(is_idle, reviewed)
    ]
