"""`sds verify`: reads replicas whole."""

from collections.abc import Generator, Sequence

from sds.core.errors import SdsError
from sds.core.home import replica_name
from sds.core.wording import dataset_text, name_text
from sds.proto.service_pb2 import Event, Job
from sds.server.replicas.carrier import Carrier
from sds.server.replicas.replica_store import ReplicaStore
from sds.server.replicas.status import idle_notes


def verify(
    store: ReplicaStore, ids: Sequence[str], carrier: Carrier | None = None
) -> Generator[Event, None, None]:
    """Retires what is damaged or stale, and mends routes."""
    replicas = store.review(store.find(ids) if ids else store.replicas())
    if carrier:
        replicas = yield from carrier.carry(replicas)
    progress, total = Job(title="Verifying"), sum(replica.bytes for replica in replicas)
    sound, drops, outcomes = [], [], []
    try:
        for replica in replicas:
            yield Event(job=progress)
            dataset, name = replica.manifest.dataset, replica_name(replica.manifest.id)
            try:
                if store.is_in_place(replica) and (reason := store.reason_to_drop(replica)):
                    drops.append(Event(dropped=replica, reason=reason))
                    outcomes.append(drops[-1])
                elif damage := store.damage(replica):
                    drops.append(Event(dropped=replica, reason=f"it was damaged ({damage})"))
                    problem = (
                        f"replica {name} of {dataset_text(dataset)} was damaged ({damage}) and is "
                        "retired; `sds optimize` or `sds reorganize` builds it again"
                    )
                    outcomes.append(Event(problem=problem))
                else:
                    sound.append(replica.manifest)
                    outcomes += idle_notes([replica])
            except SdsError as error:
                outcomes.append(Event(problem=str(error)))
            progress.progress += replica.bytes / total
    finally:
        store.drop(drops)
    yield from outcomes
    for source in store.routes.write(sound):
        yield Event(
            problem=(
                f"the route of {name_text(source.path)} was damaged or missing, and has been written again"
            )
        )
    yield Event(note=f"{len(sound)} of {len(replicas)} replicas are sound.")
