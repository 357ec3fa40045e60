"""Requests decide what to build one at a time, so that each sees the jobs that the last one queued."""

from __future__ import annotations

import threading


class Turn:
    """One request's claim on the lock that they share. It is not for several threads."""

    def __init__(self, lock: threading.Lock) -> None:
        self._lock, self._held = lock, False

    def take(self, wait_seconds: float) -> bool:
        self._held = self._lock.acquire(timeout=wait_seconds)
        return self._held

    def end(self) -> None:
        """It may have ended already."""
        if self._held:
            self._held = False
            self._lock.release()
