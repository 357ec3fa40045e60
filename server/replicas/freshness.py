"""Tells a source that has changed from one that is unreachable just now."""

import os
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from sds.core import native
from sds.core.arrays.source import is_current, source_of
from sds.core.remote.urls import is_url
from sds.proto.array_pb2 import Dataset, Source
from sds.proto.service_pb2 import Folder

# A younger file may still be in its writer's hands, and a job that reads it would fail.
_QUIET_SECONDS = float(os.environ.get("SDS_TEST_SETTLE_SECONDS", 2))
# A network file system may correct the timestamps of a fresh file, so one move does not prove a writer.
SETTLING_WAITS = 2


class State(Enum):
    SAME = auto()
    CHANGED = auto()
    UNKNOWN = auto()


def state_of(source: Source, folders: dict[bytes, Folder]) -> State:
    """`folders` are those in which sources were last seen, by path. It is brought up to date.

    Only that very folder proves that a missing file was deleted: another may be a bare mount point.
    """
    if is_url(source.path):
        return State.SAME if is_current(source) else State.CHANGED
    parent, name = os.path.split(source.path)
    try:
        descriptor = os.open(parent, os.O_PATH | os.O_DIRECTORY)  # so that both calls are about one folder
    except OSError:
        return State.UNKNOWN
    folder = None
    try:
        status = os.fstat(descriptor)
        folder = Folder(path=parent, device=status.st_dev, inode=status.st_ino)
        found = source_of(source.path, os.stat(name, dir_fd=descriptor))
    except FileNotFoundError:
        return State.CHANGED if folder is not None and folders.get(parent) == folder else State.UNKNOWN
    except OSError:
        return State.UNKNOWN
    finally:
        os.close(descriptor)
    if found != source:
        return State.CHANGED
    folders[parent] = folder
    return State.SAME


def by_path(folders: Iterable[Folder]) -> dict[bytes, Folder]:
    return {folder.path: folder for folder in folders}


def seconds_until_settled(datasets: Sequence[Dataset]) -> float:
    """What was learnt of a source before it settled has to be asked again."""
    sources = (source for each in datasets for source in [each.source, *each.mapped.sources])
    return max((native.seconds_until_settled(each.ctime_ns, _QUIET_SECONDS) for each in sources), default=0)
