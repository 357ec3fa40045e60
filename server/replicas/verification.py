"""`sds verify`: reads replicas whole, and compares their hashes with their sources."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path

from sds.core.errors import SdsError, UnreadableError
from sds.core.home.paths import replica_name
from sds.core.text.wording import dataset_text, name_text
from sds.proto.array_pb2 import Box, Dataset, Hashes
from sds.proto.service_pb2 import Event, Job, Replica
from sds.server.access import ACCESS
from sds.server.replicas.carrier import Carrier
from sds.server.replicas.comparison import changed_boxes
from sds.server.replicas.replica_store import ReplicaStore
from sds.server.replicas.status import idle_notes


def _differs(dataset: Dataset, hashes: Hashes, replica: Replica, folder: Path) -> bool:
    """Whether hashes prove a change that the source's timestamps do not show."""
    if not hashes.encoding or ACCESS.refusal(dataset.source.path):
        return False
    with suppress(UnreadableError):
        changed = changed_boxes(dataset, hashes, replica.manifest.id, folder) or ()
        return not all(_is_covered(box, replica.manifest.layout.outdated) for box in changed)
    return False


def _is_covered(box: Box, by: Sequence[Box]) -> bool:
    return any(
        all(
            low <= at and at + length <= low + side
            for at, length, low, side in zip(box.start, box.size, each.start, each.size, strict=True)
        )
        for each in by
    )


def _hidden_change(store: ReplicaStore, replica: Replica) -> str:
    manifest = replica.manifest
    held = [(step.dataset, step.hashes) for step in manifest.steps] or [(manifest.dataset, manifest.hashes)]
    for dataset, hashes in held:
        if _differs(dataset, hashes, replica, store.folder_of(replica)):
            return f"its hashes differ from {name_text(dataset.source.path)}, whose timestamps are the same"
    return ""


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
                elif reason := _hidden_change(store, replica):
                    drops.append(Event(dropped=replica, reason=reason))
                    outcomes.append(drops[-1])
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
