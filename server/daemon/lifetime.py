"""Keeps a home to one server, which ends with its lease or, if transient, when the last command has left."""

import fcntl
import os
import threading

from sds.core.home.paths import Home
from sds.server.daemon.lease import Lease

_HANDOVER_SECONDS = 1  # a server that is just stopping needs no longer


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Lifetime:
    def __init__(self, home: Home, transient: bool) -> None:
        self.transient, self.over = transient, threading.Event()
        self._commands_lock = home.open_shared(home.commands_lock, os.O_RDWR)
        self._common_lock = home.open_shared(home.common_commands_lock, os.O_RDWR)
        self.lease = Lease(home, transient, 0 if transient else _HANDOVER_SECONDS)
        home.is_lost = self.lease.is_lost

    def is_unused(self) -> bool:
        """Once it is, it stays so: new commands wait until this process has gone."""
        if not self.transient or not _try_lock(self._commands_lock):
            return False
        if _try_lock(self._common_lock):
            return True
        fcntl.flock(self._commands_lock, fcntl.LOCK_UN)
        return False

    def wait(self) -> None:
        while not self.over.wait(0.2):
            if self.lease.is_lost() or self.is_unused():
                self.over.set()
