"""Has an idle job rest while other programs run. Priority spares them the cores, but not memory and disks."""

import os
import time
from pathlib import Path

_REST = 3  # times the processor time that the rank has used
_LEAST_SECONDS = 0.05  # of which the kernel's ticks tell enough
_BUSY_CORES = 0.25


def _seconds_of_others() -> float:
    """The kernel counts the time of niced processes, such as the ranks, apart."""
    return int(Path("/proc/stat").read_text().split(maxsplit=2)[1]) / os.sysconf("SC_CLK_TCK")


class Courtesy:
    def __init__(self) -> None:
        self._since = time.monotonic(), time.process_time(), _seconds_of_others()

    def rest_if_others_run(self) -> None:
        began, own_before, others_before = self._since
        if (seconds := time.monotonic() - began) < _LEAST_SECONDS:
            return
        self._since = time.monotonic(), time.process_time(), _seconds_of_others()
        if self._since[2] - others_before >= _BUSY_CORES * seconds:
            time.sleep(_REST * min(self._since[1] - own_before, seconds))
