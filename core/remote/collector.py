"""Keeps Python's garbage collector from running where it could deadlock.

A read holds h5py's lock while it waits for other threads. If the collector ran on one of those and found an
object of h5py's, it would wait for that lock.
"""

import gc
import os

_MOST_UNCOLLECTED = 200_000  # objects


class _Pause:
    """It takes no lock, since the collector might run while that is held."""

    def __init__(self) -> None:
        self._holders: list[None] = []
        self._was_enabled = False

    def begin(self) -> None:
        self._holders.append(None)
        if gc.isenabled():
            gc.disable()
            self._was_enabled = True

    def end(self, *_: object) -> None:
        del self._holders[-1:]
        if not self._holders and self._was_enabled:
            self._was_enabled = False
            gc.enable()

    __enter__, __exit__ = begin, end

    def catch_up(self) -> None:
        """On a program's own thread. A long scan has a request on its way at all times."""
        if self._was_enabled and gc.get_count()[0] > _MOST_UNCOLLECTED:
            gc.collect()

    def end_all(self) -> None:
        self._holders.clear()
        self.end()


COLLECTOR_PAUSE = _Pause()
os.register_at_fork(after_in_child=COLLECTOR_PAUSE.end_all)
