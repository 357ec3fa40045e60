"""Keeps what was learnt of archives and remote objects in SDS_HOME. Whatever fails here costs only time."""

import os
import re
import time
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path

from sds.core import native
from sds.core.home.deadline import ask_home
from sds.core.home.paths import Home

_VERSION = 3  # of what the records and recipes hold. Those of earlier versions are removed
_DAY = 86400
_KEPT_DAYS = 30  # since the last use
_MOST_METADATA_BYTES = 256 << 20


def _path(home: Home, kind: str, key: bytes) -> Path:
    """Each user has their own: what they once could read tells them nothing new."""
    return home.archives / f"{os.geteuid()}-{blake2b(key, digest_size=16).hexdigest()}.{kind}{_VERSION}"


def recall(kind: str, key: bytes) -> bytes | None:
    """None if there is nothing, or if it is damaged."""
    home = Home.from_environment()

    def read() -> bytes:
        path = _path(home, kind, key)
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or not native.is_trusted_home(home.root):
                return b""
            if time.time() - status.st_mtime > _DAY:
                with suppress(OSError):
                    os.utime(path)
            return file.read()

    with suppress(native.DamagedError):
        if found := native.unseal(native.Format.ARCHIVE, ask_home(read) or b""):
            return found[0]
    return None


@cache
def _prepare(root: Path) -> None:
    home = Home(root)
    home.create()
    of_objects = []
    for path in home.archives.glob(f"{os.geteuid()}-*"):
        with suppress(OSError):
            version = re.fullmatch(r"\.(?:files|dataset|equal|groups|verdict|claim)(\d+)", path.suffix)
            is_retired = version is not None and int(version[1]) < _VERSION
            if is_retired or time.time() - (status := path.stat()).st_mtime > _KEPT_DAYS * _DAY:
                path.unlink()
            elif path.suffix.startswith(".metadata"):
                of_objects.append((status.st_mtime, status.st_size, path))
    room = _MOST_METADATA_BYTES
    for _, size, path in sorted(of_objects, reverse=True):
        if (room := room - size) < 0:
            path.unlink(missing_ok=True)


def remember(kind: str, key: bytes, message: bytes) -> None:
    home, sealed = Home.from_environment(), native.seal(native.Format.ARCHIVE, message)

    def write() -> None:
        _prepare(home.root)
        if not native.is_trusted_home(home.root):
            return
        path = _path(home, kind, key)
        partial = path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            partial.touch(0o600, exist_ok=False)
            partial.write_bytes(sealed)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    ask_home(write)


def claim(key: bytes) -> bool:
    """True for only one of the processes that ask, and for none if the home cannot be written."""
    home = Home.from_environment()

    def create() -> bool:
        _prepare(home.root)
        if is_trusted := native.is_trusted_home(home.root):
            _path(home, "claim", key).touch(0o600, exist_ok=False)
        return is_trusted

    return bool(ask_home(create))
