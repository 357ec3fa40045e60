"""A source's identity, as src/formats/source.h defines it."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from sds.core import native
from sds.core.remote.urls import is_glob, is_url, public_url
from sds.proto.array_pb2 import Source
from sds.proto.replica_pb2 import Manifest

if TYPE_CHECKING:
    from sds.core.remote.reader import Reader


def source_of(real_path: bytes, status: os.stat_result) -> Source:
    return Source(
        path=real_path,
        inode=status.st_ino,
        size=status.st_size,
        mtime_ns=status.st_mtime_ns,
        ctime_ns=status.st_ctime_ns,
    )


def source_behind(descriptor: int) -> Source:
    return source_of(os.readlink(b"/proc/self/fd/%d" % descriptor), os.fstat(descriptor))  # noqa: PTH115


def source_read_by(reader: "Reader") -> Source:
    return Source(path=os.fsencode(reader.url), inode=reader.digest, size=reader.size)


def resolved(path: bytes) -> bytes:
    """As a source would have it."""
    return os.fsencode(public_url(os.fsdecode(path))) if is_url(path) else os.path.realpath(path)


def will_show_changes(source: Source, descriptor: int) -> bool:
    """Whether the open file is that version, and any write from now on will make it another.

    It has to be asked before the bytes are read, and once the source has settled.
    """
    return native.LocalFile(descriptor).expose_writes() and source_behind(descriptor) == source


def is_current(source: Source) -> bool:
    """No store is asked: a remote source is current until someone has opened another version."""
    if is_url(source.path):
        from sds.core.remote.remembered import last_sighting

        seen = last_sighting(os.fsdecode(source.path))
        return seen is None or (seen.digest, seen.size) == (source.inode, source.size)
    try:
        return source == source_of(source.path, os.stat(source.path))  # noqa: PTH116
    except OSError:
        return False


def sources_of(manifest: Manifest) -> list[Source]:
    own = [step.dataset.source for step in manifest.steps] or [manifest.dataset.source]
    return list({source.path: source for source in [*own, *manifest.dataset.mapped.sources]}.values())


def _is_among(url: bytes, named: bytes) -> bool:
    """A glob stands for what it matches, as a store may have no listing."""
    return url == named or (is_glob(os.fsdecode(named)) and fnmatchcase(url, named))


def is_below(path: bytes, folders: Iterable[bytes]) -> bool:
    return any(
        path == folder
        or path.startswith(folder.rstrip(b"/") + b"/")
        or (not folder.startswith(b"/") and _is_among(path.partition(b"?")[0], folder))
        for folder in folders
    )
