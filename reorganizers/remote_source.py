"""A job's way to a source in an object store."""

from sds.core import native
from sds.core.arrays.source import source_read_by
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.planning.blocks import Box
from sds.core.remote.opening import failure_text, opened
from sds.core.remote.transports import ChangedError
from sds.proto.array_pb2 import Dataset, Source


class RemoteSource:
    def __init__(self, source: Source) -> None:
        self.opened = opened(source.path)
        self._reader = self.opened.reader
        if source_read_by(self._reader) != source:
            raise SdsError(SOURCE_CHANGED)
        self.storage: native.Storage = native.RemoteObject(self._reader)
        self._reader.add_user()

    def check_unchanged(self) -> None:
        """Every request was for one version, so only a failure can have brought in other bytes."""
        if failure := self._reader.failure:
            is_changed = isinstance(failure, ChangedError)
            raise SdsError(SOURCE_CHANGED if is_changed else failure_text(self._reader.url, failure))

    def close(self) -> None:
        self._reader.drop_user()


def start_download(dataset: Dataset, box: Box) -> object:
    """What arrives is kept for as long as the result is."""
    remote = opened(dataset.source.path)
    if source_read_by(remote.reader) == dataset.source:
        storage = native.RemoteObject(remote.reader)
        native.BlockReader(dataset.SerializeToString(), storage).start_reading(box.hyperslab)
        storage.send_hints()
    return remote
