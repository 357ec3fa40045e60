"""The time for the lease. A test sets it ahead by the seconds in the file that SDS_TEST_CLOCK names."""

import os
import time
from pathlib import Path


def _seconds_ahead() -> int:
    path = os.environ.get("SDS_TEST_CLOCK")
    return int(Path(path).read_text()) if path else 0


def elapsed_seconds() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) + _seconds_ahead()  # it goes on while the host sleeps


def time_of_day_ns() -> int:
    return time.time_ns() + _seconds_ahead() * 10**9
