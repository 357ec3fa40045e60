"""Who holds a home, as any host can read it. server/daemon/lease.py takes and renews the lease.

The lease is one empty file, and its name is its whole state. Each change is a rename, which every shared file
system makes atomic: of all who rename the same name, one succeeds. No name is used twice.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import astuple, dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote

from sds.core.home.lease_clock import elapsed_seconds, time_of_day_ns
from sds.core.home.paths import Home

RENEWAL_SECONDS = 2
TRUSTED_SECONDS = 5  # after the start of a renewal, for which the holder acts on it
WATCHED_SECONDS = 8  # for which another has to see no renewal. So safety rests on no time of day.
LAPSE_SECONDS = 20

# What the holder is doing.
BUSY, SERVING, LISTENING, GONE = "busy", "serving", "listening", "gone"


@cache
def _this_kernel() -> str:
    """Equal where a process id means the same."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot}{Path('/proc/self/ns/pid').readlink()}".encode()).hexdigest()[:16]


def _start_of(pid: int) -> int | None:
    """In ticks since the boot. None for a zombie, once its last other thread has ended too."""
    state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return None if state == b"Z" and int(fields[16]) <= 1 else int(fields[18])


@dataclass(frozen=True)
class Holder:
    state: str
    transient: bool
    host: str
    pid: int
    started: int
    kernel: str
    device: int  # of the home, as it is mounted there
    renewed_ns: int

    @classmethod
    def this_process(cls, home: Home, transient: bool) -> "Holder":
        pid, device = os.getpid(), home.run.stat().st_dev
        host, started = os.uname().nodename, _start_of(pid) or 0
        return cls(BUSY, transient, host, pid, started, _this_kernel(), device, time_of_day_ns())

    @classmethod
    def named(cls, name: str) -> "Holder | None":
        with suppress(ValueError):
            version, state, transient, host, pid, started, kernel, device, renewed = name.split(",")
            if version == "1":
                process = unquote(host), int(pid), int(started), kernel
                return cls(state, transient == "True", *process, int(device), int(renewed))
        return None

    @property
    def name(self) -> str:
        return ",".join(quote(str(part), safe="") for part in (1, *astuple(self)))

    @property
    def is_on_this_kernel(self) -> bool:
        return self.kernel == _this_kernel()

    def has_ended(self) -> bool:
        """For certain."""
        if self.state == GONE or not self.is_on_this_kernel:
            return self.state == GONE
        try:
            with suppress(PermissionError):
                os.kill(self.pid, 0)
            return _start_of(self.pid) != self.started
        except OSError as error:  # /proc may hide another user's processes
            return isinstance(error, ProcessLookupError)

    def endpoint(self, home: Home) -> Path:
        """While it is listening, this has its addresses, its certificate and its token."""
        return home.run / f"endpoint-{self.kernel}-{self.pid}-{self.started}.json"


def holder_of(home: Home) -> Holder | None:
    """The last one. A listing that is stale, or crosses a rename, only makes a rename fail."""
    with suppress(FileNotFoundError):
        found = filter(None, (Holder.named(path.name) for path in home.lease.iterdir()))
        return max(found, key=lambda holder: holder.renewed_ns, default=None)
    return None


class Standing(Enum):
    FREE = auto()
    HELD = auto()
    OVERDUE = auto()  # its holder has died, or has a wrong clock
    LAPSED = auto()


class Watch:
    """Tells a holder that lives from one whose host has died."""

    def __init__(self, home: Home) -> None:
        self._home, self._since, self._seen_to_change = home, 0.0, False
        self.holder: Holder | None = None

    def poll(self) -> Standing:
        began, holder = elapsed_seconds(), holder_of(self._home)
        if holder != self.holder:
            self._seen_to_change = self.holder is not None
            self.holder, self._since = holder, elapsed_seconds()
        if holder is None or holder.has_ended():
            return Standing.FREE
        watched = began - self._since
        is_recent = self._seen_to_change or abs(time_of_day_ns() - holder.renewed_ns) / 1e9 < LAPSE_SECONDS
        if watched >= (LAPSE_SECONDS if is_recent else WATCHED_SECONDS):
            return Standing.LAPSED
        return Standing.HELD if is_recent else Standing.OVERDUE
