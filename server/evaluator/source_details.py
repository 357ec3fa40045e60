"""Opens the sources about which a draft had to guess, once for each version."""

from sds.core.errors import SdsError
from sds.models.compression import SMALL_BYTES, SourceDetails, plain_bytes
from sds.models.layouts import Layout
from sds.models.plan import Draft
from sds.models.targets import dataset_key
from sds.models.time_steps import step_identity
from sds.proto.array_pb2 import Dataset

_MAX_REMEMBERED = 10_000


def inspected(traced: Dataset) -> Dataset:
    from sds.server.inspection import inspect  # most commands need no HDF5

    return inspect(traced.source.path, traced.name, traced.address, folders=traced.mapped.folders)


def sampled(dataset: Dataset, storage_bytes_per_second: float, layout: Layout | None = None) -> SourceDetails:
    from sds.server.evaluator.sampling import sample

    return SourceDetails(dataset, sample(dataset, storage_bytes_per_second, layout))


class OpenedSources:
    """What it remembers saves time, and never changes an answer."""

    def __init__(self) -> None:
        self._known: dict[tuple[bytes, int, Layout], SourceDetails] = {}

    def details_for(self, draft: Draft) -> dict[bytes, SourceDetails]:
        if len(self._known) > _MAX_REMEMBERED:
            self._known.clear()
        found = {}
        for key, (traced, lacks_room, layout) in draft.sources_to_open():
            identity = *step_identity(traced), layout
            try:
                details = self._known.get(identity) or SourceDetails(inspected(traced))
            except SdsError:
                continue  # a build will tell why
            is_step = key != dataset_key(traced)
            needs_samples = lacks_room or is_step or plain_bytes(details.dataset) > SMALL_BYTES
            if needs_samples and not details.samples:
                details = sampled(details.dataset, draft.conditions.calibration.bytes_per_second, layout)
            self._known[identity] = details
            found[key] = details if needs_samples else SourceDetails(details.dataset)
        return found
