"""What a command is about."""

from dataclasses import dataclass

from sds.core.arrays.source import is_below
from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Manifest


@dataclass(frozen=True)
class Scope:
    roots: tuple[bytes, ...] = ()  # resolved files and folders; none means everything
    series_labels: frozenset[bytes] = frozenset()  # of the series that have a step in it

    def __contains__(self, dataset: Dataset) -> bool:
        path = dataset.source.path
        return not self.roots or path in self.series_labels or is_below(path, self.roots)

    def has(self, manifest: Manifest) -> bool:
        return manifest.dataset in self or any(step.dataset in self for step in manifest.steps)
