"""Opens the sources about which a plan had to guess, once for each version."""

from collections.abc import Mapping

from sds.core.errors import SdsError
from sds.models.compression import SMALL_BYTES, Look, plain_bytes
from sds.models.plan import Doubt
from sds.models.targets import dataset_key
from sds.models.time_steps import step_identity
from sds.proto.array_pb2 import Dataset

_MAX_REMEMBERED = 10_000


def inspected(traced: Dataset) -> Dataset:
    from sds.server.inspection import inspect  # most commands need no HDF5

    return inspect(
        traced.source.path, traced.name, traced.address, classic=True, folders=traced.mapped.folders
    )


def sampled(dataset: Dataset, storage_bytes_per_second: float) -> Look:
    from sds.server.evaluator.sampling import sample

    return Look(dataset, sample(dataset, storage_bytes_per_second))


class Looks:
    def __init__(self) -> None:
        self._known: dict[tuple[bytes, int], Look] = {}

    def _at(self, doubt: Doubt, is_step: bool, storage_bytes_per_second: float) -> Look | None:
        if len(self._known) > _MAX_REMEMBERED:
            self._known.clear()
        key = step_identity(doubt.dataset)
        try:
            look = self._known.get(key) or Look(inspected(doubt.dataset))
        except SdsError:
            return None  # a build will tell why
        if not look.samples and (doubt.lacks_room or is_step or plain_bytes(look.dataset) > SMALL_BYTES):
            look = sampled(look.dataset, storage_bytes_per_second)
        self._known[key] = look
        return look

    def take(self, doubtful: Mapping[bytes, Doubt], storage_bytes_per_second: float) -> dict[bytes, Look]:
        looks = {
            key: self._at(doubt, key != dataset_key(doubt.dataset), storage_bytes_per_second)
            for key, doubt in doubtful.items()
        }
        return {key: look for key, look in looks.items() if look}
