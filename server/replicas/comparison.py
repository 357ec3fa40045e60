"""Compares a replica's hashes with a file as it is now."""

import os
from pathlib import Path

from sds.core import native
from sds.core.arrays.source import source_behind, will_show_changes
from sds.core.errors import UnreadableError
from sds.proto.array_pb2 import Box, Dataset, Hashes


def changed_boxes(
    dataset: Dataset, hashes: Hashes, replica_id: int, folder: Path, trusted: bool = False
) -> list[Box] | None:
    """None if nothing is proven. Raises UnreadableError if that cannot be told just now."""
    try:
        with open(os.open(dataset.source.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:  # noqa: PTH123
            if not will_show_changes(dataset.source, file.fileno()):
                raise UnreadableError("it is being written")
            try:
                hasher = native.Hasher(
                    dataset.SerializeToString(), native.LocalFile(file.fileno()), replica_id
                )
                found = hasher.changed_boxes(hashes.SerializeToString(), folder, trusted)
            except (native.DamagedError, FileNotFoundError):
                found = None
            if source_behind(file.fileno()) != dataset.source:
                raise UnreadableError("it is being written")
    except OSError as error:
        raise UnreadableError(str(error)) from error
    return None if found is None else [Box(start=start, size=size) for start, size in found]
