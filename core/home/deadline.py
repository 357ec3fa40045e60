"""For a program that must go on even if SDS_HOME hangs."""

import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from sds.core.errors import SdsError

_SECONDS = 2

Result = TypeVar("Result")

_hanging: list[threading.Thread] = []


def ask_home(work: Callable[[], Result]) -> Result | None:
    """None if it fails or takes too long, and at once while earlier work still hangs."""
    if any(thread.is_alive() for thread in _hanging):
        return None
    results: list[Result] = []

    def attempt() -> None:
        with suppress(OSError, SdsError):
            results.append(work())

    thread = threading.Thread(target=attempt, daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # it must not swallow any
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    thread.join(_SECONDS)
    _hanging[:] = [thread] * thread.is_alive()
    return results[0] if results else None
