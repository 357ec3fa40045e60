"""Writes a file that a user asked for, whole or not at all, and adds to a stream."""

import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sds.core.errors import SdsError


def _inherited_output(status: os.stat_result) -> int | None:
    """The descriptor by which this process was handed that file to write to."""
    for descriptor in sorted(int(link.name) for link in Path("/proc/self/fd").iterdir()):
        with suppress(OSError):  # the listing's own descriptor is closed by now
            if (
                os.get_inheritable(descriptor)
                and os.path.samestat(status, os.fstat(descriptor))
                and fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            ):
                return descriptor
    return None


def open_stream(path: Path) -> BinaryIO | None:
    """Opens what must be neither emptied nor replaced: a pipe, a device, or a log that is being written.

    None for an ordinary file, or a new one.
    """
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if (descriptor := _inherited_output(status)) is not None:
        return os.fdopen(os.dup(descriptor), "ab")  # shares the offset, so later lines follow ours
    if not stat.S_ISREG(status.st_mode) or path.parent.resolve().match("/proc/*/fd"):
        return path.open("ab")
    return None


@contextmanager
def saving(path: Path, sources: Sequence[Path]) -> Iterator[Path]:
    """Yields a path to write to, which then replaces `path`, or is added to it if it is a stream."""
    try:
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise SdsError(f"{path} is the source, which SDS only reads; give another name")
        if stream := open_stream(path):
            with stream, tempfile.TemporaryDirectory(prefix="sds-") as folder:
                yield Path(folder, path.name)
                with Path(folder, path.name).open("rb") as whole:
                    shutil.copyfileobj(whole, stream)
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(prefix=".sds-", dir=target.parent) as folder:
            yield Path(folder, target.name)
            Path(folder, target.name).replace(target)
    except (OSError, ValueError, TypeError) as error:
        raise SdsError(
            f"cannot write {path}: {getattr(error, 'strerror', None) or error}; give another path or format"
        ) from error
