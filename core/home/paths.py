"""Where everything in SDS_HOME lives. core/src/reading knows `spool`, `routes` and `replicas` too."""

import os
import pwd
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sds.core.errors import SdsError
from sds.core.text.user_input import typed_path

if TYPE_CHECKING:
    from sds.proto.service_pb2 import Replica

JOB_LAUNCHER = "SDS_JOB_LAUNCHER"  # tells the ranks which one their script has found


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.settings = self.root / "config.toml"
        self.spool = self.root / "spool"
        self.routes = self.root / "routes"
        # This name and "weighed" are fixed, as released clients use them.
        self.earlier_replicas = self.root / "leads"
        self.replicas = self.root / "replicas"
        self.archives = self.root / "archives"
        self.catalog = self.root / "catalog"
        self.seen_patterns = self.root / "weighed"
        self.jobs = self.root / "jobs"
        self.run = self.root / "run"
        self.server_log = self.run / "server.log"
        self.lease = self.run / "lease"
        # Shared by commands while they use the server. A host's own cannot be left locked by another's death.
        # The common one is for containers that share the socket under other names.
        self.commands_lock = self.run / f"commands-{os.uname().nodename.replace('/', '-')}.lock"
        self.common_commands_lock = self.run / "commands.lock"
        # Whether a server has lost it, so that its paths are another's.
        self.is_lost: Callable[[], bool] = lambda: False

    @classmethod
    def from_environment(cls) -> "Home":
        if home := os.environ.get("SDS_HOME"):
            return cls(typed_path(home))
        state = Path(os.environ.get("XDG_STATE_HOME", ""))
        return cls((state if state.is_absolute() else Path.home() / ".local" / "state") / "sds")

    @property
    def group(self) -> int | None:
        """The group that shares it, if an admin has opened it to one."""
        try:
            status = self.root.stat()
        except OSError:
            return None
        meant = bool(status.st_mode & stat.S_ISGID)
        with suppress(KeyError):
            meant = meant or (
                bool(status.st_mode & stat.S_IWGRP) and status.st_gid != pwd.getpwuid(status.st_uid).pw_gid
            )
        return status.st_gid if meant and status.st_mode & stat.S_IXGRP else None

    @property
    def umask(self) -> int:
        """The group gets the rights that it has in the home itself."""
        return 0o077 if self.group is None else 0o007 if self.root.stat().st_mode & stat.S_IWGRP else 0o027

    def create(self) -> None:
        try:
            # Private: a replica holds its source's data.
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            written_by_readers = (self.spool, self.archives)
            others = (self.routes, self.earlier_replicas, self.replicas, self.catalog, self.jobs, self.run)
            there = {entry.name for entry in self.root.iterdir()}  # on shared storage, each try is a request
            for folder in (each for each in (*written_by_readers, *others) if each.name not in there):
                with suppress(FileExistsError):
                    folder.mkdir(mode=0o700)
                    if (group := self.group) is not None:
                        os.chown(folder, -1, group)
                        folder.chmod(0o2770 if folder in written_by_readers else 0o2777 & ~self.umask)
        except OSError as error:
            raise self.unusable(error) from error

    def open_shared(self, path: Path, flags: int = os.O_RDONLY) -> int:
        """A lock or a log, created for all who may use the home."""
        with suppress(FileExistsError, PermissionError):
            path.touch(exist_ok=False)
            path.chmod(0o666 & ~self.umask)
        return os.open(path, flags)

    def lost_error(self) -> SdsError:
        return SdsError(
            f"{self.root} was deleted, moved or taken over by another server; run the command again"
        )

    def unusable(self, error: OSError) -> SdsError:
        return SdsError(f"cannot use {self.root}: {error.strerror}; set SDS_HOME to a folder you can write")

    def replica(self, replica_id: int) -> Path:
        return self.replicas / replica_name(replica_id)

    @contextmanager
    def socket(self) -> Iterator[str]:
        """The server's socket, by a path short enough for a socket address however long the home's is."""
        folder = os.open(self.run, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/server.sock"
        finally:
            os.close(folder)

    def is_listening(self) -> bool:
        """Whether a server on this host answers at the socket."""
        import socket  # `sds run` does without

        try:
            with self.socket() as path, socket.socket(socket.AF_UNIX) as probe:
                probe.connect(path)
        except OSError:
            return False
        return True


def replica_name(replica_id: int) -> str:
    return f"{replica_id:016x}"


def find_replicas(replicas: Iterable["Replica"], ids: Iterable[str]) -> list["Replica"]:
    """By their names, or unique beginnings of those."""
    named = {replica_name(replica.manifest.id): replica for replica in replicas}
    found = {}
    for wanted in ids:
        matches = [name for name in named if wanted and name.startswith(wanted.lower())]
        if len(matches) != 1:
            problem = "more than one replica's id begins with" if matches else "no replica has the id"
            raise SdsError(f"{problem} {wanted!r}; `sds replicas` lists them")
        found[matches[0]] = named[matches[0]]
    return list(found.values())


class JobFolder:
    """The files through which the server and a job's ranks talk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.spec = root / "spec"
        self.result = root / "result"
        self.progress = root / "progress"
        self.script = root / "run"
        self.ended = root / "ended"  # has the launcher's exit status, sooner than the scheduler is asked
        self.roll_calls = root / "roll-calls"  # what the launchers that were tried have printed
        self.log = root / "log"
        self.work = root / "work"  # removed when the job is over

    def replica(self, replica_id: int) -> Path:
        return self.work / replica_name(replica_id)
