"""The benchmarks' simulated file system, with delays that suit a test."""

import os
import signal

import pytest
import slowfs

needs_fuse = pytest.mark.skipif(not os.access("/dev/fuse", os.R_OK | os.W_OK), reason="needs FUSE")


def mounted(backing, mount, request_microseconds=100, **storage):
    return slowfs.mounted(backing, mount, slowfs.Storage(request_microseconds * 1e-6, **storage))


def stop(slow):
    """From now on every request hangs."""
    slow.process.send_signal(signal.SIGSTOP)
    os.waitpid(slow.process.pid, os.WUNTRACED)


def resume(slow):
    slow.process.send_signal(signal.SIGCONT)
