"""Keeps Python's garbage collector from running where it could deadlock.

A read holds h5py's lock while it waits for other threads. If the collector ran on one of those and found an
object of h5py's, it would wait for that lock.
"""

import gc
import os

_MOST_UNCOLLECTED = 200_000  # objects
_NEVER = (1 << 30) + 1


class _Pause:
    """It takes no lock, since the collector might run while that is held.

    It raises the threshold, which leaves `gc.enable` and `gc.disable` to the program.
    """

    def __init__(self) -> None:
        self._holders: list[None] = []
        self._threshold = 0

    def begin(self) -> None:
        self._holders.append(None)
        if (threshold := gc.get_threshold()[0]) != _NEVER:
            self._threshold = threshold
            gc.set_threshold(_NEVER)

    def end(self, *_: object) -> None:
        del self._holders[-1:]
        if not self._holders and gc.get_threshold()[0] == _NEVER:
            gc.set_threshold(self._threshold)

    __enter__, __exit__ = begin, end

    def catch_up(self) -> None:
        """On a program's own thread. A long scan has a request on its way at all times."""
        if self._holders and self._threshold and gc.isenabled() and gc.get_count()[0] > _MOST_UNCOLLECTED:
            gc.collect()

    def end_all(self) -> None:
        self._holders.clear()
        self.end()


COLLECTOR_PAUSE = _Pause()
os.register_at_fork(after_in_child=COLLECTOR_PAUSE.end_all)
