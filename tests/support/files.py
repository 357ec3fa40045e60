"""Watches what other processes do to files."""

import ctypes
import os
import struct
from contextlib import contextmanager, suppress

_IN_CLOSE_NOWRITE, _IN_OPEN = 0x10, 0x20


@contextmanager
def opened_among(paths):
    """Afterwards the list has a path for each time that it was opened."""
    libc, opened = ctypes.CDLL(None), []
    events = libc.inotify_init1(os.O_NONBLOCK)
    # Without the closings between them, the kernel would fold repeated openings into one.
    watched = {libc.inotify_add_watch(events, os.fsencode(p), _IN_OPEN | _IN_CLOSE_NOWRITE): p for p in paths}
    assert len(watched) == len(paths) and min(watched) >= 0
    try:
        yield opened
        with suppress(BlockingIOError):
            for watch, kind, _, _ in struct.iter_unpack("iIII", os.read(events, 1 << 20)):
                opened += [watched[watch]] * (kind == _IN_OPEN)
    finally:
        os.close(events)
