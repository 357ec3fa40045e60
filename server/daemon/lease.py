"""Takes a home's lease and keeps it. core/home/lease.py has the method."""

import errno
import os
import secrets
import shutil
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sds.core.errors import SdsError
from sds.core.home.lease import GONE, RENEWAL_SECONDS, TRUSTED_SECONDS, Holder, Standing, Watch, holder_of
from sds.core.home.lease_clock import elapsed_seconds, time_of_day_ns
from sds.core.home.paths import Home
from sds.server.replicas.folders import sync

_CACHED_SECONDS = 1.1  # FUSE file systems keep attributes for a second, even across an open
_TRIES = 100


class AlreadyServedError(SdsError):
    pass


def _forget_cached(folder: Path) -> None:
    time.sleep(_CACHED_SECONDS)
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Lease:
    """Thread-safe."""

    def __init__(self, home: Home, transient: bool, patience_seconds: float) -> None:
        self._home, self._lock, self._released = home, threading.RLock(), threading.Event()
        self._lost, self._trusted_until = False, 0.0
        self.holder = Holder.this_process(home, transient)
        before, lapsed = self._take(patience_seconds)
        threading.Thread(target=self._keep, daemon=True).start()
        if before and (before.kernel, before.device) != (self.holder.kernel, self.holder.device):
            _forget_cached(home.catalog)
        if lapsed:
            self._cut_off_writers(home.catalog)
        if before:
            before.endpoint(home).unlink(missing_ok=True)

    def _take(self, patience_seconds: float) -> tuple[Holder | None, bool]:
        """Returns the last holder, and whether it may still be running."""
        home, watch, deadline, tries = self._home, Watch(self._home), elapsed_seconds() + patience_seconds, 0
        while tries < _TRIES:
            standing, before = watch.poll(), watch.holder
            lapsed = standing is Standing.LAPSED
            if lapsed or standing is Standing.FREE:
                if self._rename(before) if before else self._create():
                    return before, lapsed
                tries += 1
            elif standing is not Standing.OVERDUE and elapsed_seconds() >= deadline:
                where = f", on {before.host}" if before else ""
                raise AlreadyServedError(
                    f"a server is already running on {home.root}{where}; `sds server stop` ends it"
                )
            time.sleep(0.05)
        raise SdsError(f"{home.lease} holds no lease that this release knows; stop any server, and remove it")

    def _cut_off_writers(self, folder: Path) -> None:
        """What a stalled host still writes to the files that it has open then goes nowhere.

        If this host stalls in turn, it finds its lease lost or its copy removed.
        """
        self.require()
        for leftover in folder.glob("*.copy"):
            leftover.unlink()
        for path in list(filter(Path.is_file, folder.iterdir())):
            copy = folder / f"{secrets.token_hex(8)}.copy"
            shutil.copyfile(path, copy)
            sync(copy)
            self.require()
            copy.replace(path)

    def _create(self) -> bool:
        """A folder can be renamed only over one that is empty."""
        began, draft = elapsed_seconds(), self._home.run / f"lease-{secrets.token_hex(8)}"
        try:
            draft.mkdir()
            (draft / self.holder.name).touch()
            draft.rename(self._home.lease)
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            return False
        self._trusted_until = began + TRUSTED_SECONDS
        return True

    def _rename(self, before: Holder, state: str = "") -> bool:
        """False if another was first."""
        began, folder = elapsed_seconds(), self._home.lease
        renewed_ns = max(time_of_day_ns(), self.holder.renewed_ns + 1)
        after = replace(self.holder, state=state or self.holder.state, renewed_ns=renewed_ns)
        try:
            (folder / before.name).rename(folder / after.name)
        except FileNotFoundError:
            # NFS repeats a rename whose answer was lost, and then it fails.
            found = holder_of(self._home)
            if found is None or replace(found, state=after.state, renewed_ns=renewed_ns) != after:
                return False
            if found != after:
                return found != before and self._rename(found, state)
        self.holder, self._trusted_until = after, began + TRUSTED_SECONDS
        return True

    def renew(self, state: str = "") -> None:
        with self._lock:
            if not self._lost and not self._released.is_set():
                self._lost = not self._rename(self.holder, state)

    def _keep(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            with suppress(OSError):  # an unreachable home may come back
                self.renew()

    def require(self) -> None:
        """Comes before each use of the catalog."""
        if elapsed_seconds() >= self._trusted_until:
            self.renew()
        if self._lost:
            raise self._home.lost_error()

    def is_lost(self) -> bool:
        with self._lock, suppress(OSError):
            if elapsed_seconds() >= self._trusted_until:
                self.renew()
            try:
                (self._home.lease / self.holder.name).stat()
            except FileNotFoundError:
                self.renew()
            except NotADirectoryError:
                self._lost = True
        return self._lost

    def close(self) -> None:
        with self._lock, suppress(OSError):  # then it lapses
            self.holder.endpoint(self._home).unlink(missing_ok=True)
            self.renew(GONE)
        self._released.set()
