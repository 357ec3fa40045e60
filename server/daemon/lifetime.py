"""Keeps a home to one server, which ends with the home or, if transient, when the last command has left."""

import fcntl
import os
import threading
import time

from sds.core.errors import SdsError
from sds.core.home import Home

_HANDOVER_SECONDS = 1  # a server that is just stopping needs no longer


class Lifetime:
    """Both locks are flocks, which go with their process however it ends."""

    def __init__(self, home: Home, transient: bool) -> None:
        self._home, self.transient = home, transient
        self.over = threading.Event()
        self._server_lock = home.open_shared(home.server_lock, os.O_RDWR)
        self._commands_lock = home.open_shared(home.commands_lock, os.O_RDWR)
        deadline = time.monotonic() + (0 if transient else _HANDOVER_SECONDS)
        while not _try_lock(self._server_lock):
            if time.monotonic() >= deadline:
                raise AlreadyServedError(
                    f"a server is already running on {home.root}; `sds server stop` ends it"
                )
            time.sleep(0.05)
        home.hold(self._server_lock)

    def is_unused(self) -> bool:
        """Once it is, it stays so: new commands wait until this process has gone."""
        return self.transient and _try_lock(self._commands_lock)

    def wait(self) -> None:
        while not self.over.wait(0.2):
            if self._home.is_lost() or self.is_unused():
                self.over.set()


class AlreadyServedError(SdsError):
    pass


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
