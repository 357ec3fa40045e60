"""Mounts slowfs.c, which stands in for a shared file system."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.site import wait_for

needs_fuse = pytest.mark.skipif(not os.access("/dev/fuse", os.R_OK | os.W_OK), reason="needs FUSE")


class SlowFs:
    def __init__(self, mount, process):
        self.mount, self.process = mount, process

    def requests(self):
        return json.loads((self.mount / ".requests").read_text())

    def stop(self):
        """From now on every request hangs."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


@contextmanager
def mounted(backing, mount, request_microseconds=100, negative_seconds=0):
    program = mount.with_name(f"slowfs-{mount.name}")
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "fuse3"], text=True).split()
    subprocess.run(["gcc", "-O2", Path(__file__).with_suffix(".c"), "-o", program, *flags], check=True)
    mount.mkdir()
    speeds = map(str, (request_microseconds, 500, negative_seconds))
    with subprocess.Popen([program, backing, mount, *speeds]) as process:
        slow = SlowFs(mount, process)
        try:
            wait_for((mount / ".requests").exists)
            yield slow
        finally:
            slow.resume()
            subprocess.run(["fusermount3", "-uz", mount])
            process.kill()
