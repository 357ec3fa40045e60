"""Opens an output that has to be added to."""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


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
