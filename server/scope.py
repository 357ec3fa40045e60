import os
from collections.abc import Sequence
from pathlib import Path

from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Manifest


class Scope:
    """The files and folders that a command names. None means everything."""

    def __init__(self, paths: Sequence[bytes]) -> None:
        self._roots = [os.path.realpath(path) for path in paths]
        self.series: set[bytes] = set()  # the labels of those that have a step in it

    def __contains__(self, dataset: Dataset) -> bool:
        path = dataset.source.path
        return (
            not self._roots
            or path in self.series
            or any(path == root or path.startswith(root.rstrip(b"/") + b"/") for root in self._roots)
        )

    def has(self, manifest: Manifest) -> bool:
        return manifest.dataset in self or any(step.dataset in self for step in manifest.steps)

    def require_existing(self) -> None:
        from sds.server.inspection import require_hdf5

        for root in self._roots:
            if not Path(os.fsdecode(root)).is_dir():
                require_hdf5(root)
