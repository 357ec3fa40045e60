"""The server touches only sources below its roots and, in a shared home, those that the group can read.

It also leaves alone those that are only in memory, as it could not tell when they change.
"""

import errno
import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sds.core import native
from sds.core.arrays.source import resolved
from sds.core.errors import SdsError
from sds.core.remote.urls import is_url
from sds.core.text.causes import CAUSES
from sds.core.text.wording import name_text

_READ, _SEARCH = 4, 1
_NAMED_USER, _OWNING_GROUP, _NAMED_GROUP, _MASK, _OTHERS = 0x02, 0x04, 0x08, 0x10, 0x20  # tags of a POSIX ACL


def _entries(path: Path) -> list[tuple[int, int, int]]:
    """The tag, the rights and the id of each."""
    status = path.stat()
    entries = [(_OWNING_GROUP, status.st_mode >> 3 & 7, 0), (_OTHERS, status.st_mode & 7, 0)]
    try:
        entries = list(struct.iter_unpack("<HHI", os.getxattr(path, "system.posix_acl_access")[4:]))
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise
    mask = next((rights for tag, rights, _ in entries if tag == _MASK), 7)
    return [
        (tag, rights if tag == _OTHERS else rights & mask, status.st_gid if tag == _OWNING_GROUP else who)
        for tag, rights, who in entries
    ]


def _grants(path: Path, group: int, right: int) -> bool:
    """To every member, who may also be any named user, or in any other group."""
    entries = _entries(path)
    own = [rights for tag, rights, who in entries if tag in (_OWNING_GROUP, _NAMED_GROUP) and who == group]
    deciding = (_NAMED_USER,) if own else (_NAMED_USER, _OWNING_GROUP, _NAMED_GROUP, _OTHERS)
    return (not own or any(rights & right for rights in own)) and all(
        rights & right for tag, rights, _ in entries if tag in deciding
    )


@lru_cache(1024)
def _is_only_in_memory(folder: Path) -> bool:
    return native.is_only_in_memory(folder.stat().st_dev)


def _memory_refusal(path: bytes) -> str:
    """The folder is asked first, which spares a request for each file on shared storage."""
    file = Path(os.fsdecode(path))
    with suppress(OSError):
        if (
            _is_only_in_memory(file.parent)
            and file.is_file()
            and native.is_only_in_memory(file.stat().st_dev)
        ):
            return "{} gets no replica, because {}; {}".format(name_text(path), *CAUSES["file_in_memory"])
    return ""


@dataclass
class Access:
    roots: tuple[Path, ...] = ()  # resolved; none means anywhere
    group: int | None = None

    def refusal(self, path: bytes) -> str:
        """Empty if there is none. A file that is gone is no one's to refuse."""
        if is_url(path):
            return self._refusal_of_url(name_text(resolved(path)))
        return self._refusal_by_rights(path) or _memory_refusal(path)

    def _refusal_of_url(self, url: str) -> str:
        if self.group is not None:
            return "{} gets no replica, because {}; {}".format(url, *CAUSES["shared_home"])
        if self.roots:
            return (
                f"{url} is not below the server's roots, which allow no URL; use an SDS_HOME with no `roots`"
            )
        if not url.startswith(("http://", "https://", "s3://")):
            return f"{url} gets no replica, as only http, https and s3 let SDS fix a version; use one of them"
        return ""

    def _refusal_by_rights(self, path: bytes) -> str:
        if not self.roots and self.group is None:
            return ""
        real = Path(os.fsdecode(os.path.realpath(path)))
        if self.roots and not any(map(real.is_relative_to, self.roots)):
            return (
                f"{name_text(path)} is not below the server's roots; add its folder to `roots` in config.toml"
            )
        if self.group is None:
            return ""
        for part in [*reversed(real.parents), real]:
            try:
                if not _grants(part, self.group, _READ if part == real else _SEARCH):
                    return (
                        f"SDS_HOME is shared by group {self.group}, and not all of it can read "
                        f"{name_text(os.fsencode(part))}; "
                        "grant that, or use a private SDS_HOME"
                    )
            except (FileNotFoundError, NotADirectoryError):
                break
            except OSError:
                return self.refusal_if_unreachable(path)
        return ""

    def refusal_if_unreachable(self, path: bytes) -> str:
        """The source may have been moved to keep it private."""
        if self.group is None:
            return ""
        return (
            f"SDS_HOME is shared by group {self.group}, whose right to {name_text(path)} cannot be checked "
            "while that is unreachable; bring it back"
        )

    def require(self, path: bytes) -> None:
        if refusal := self.refusal(path):
            raise SdsError(refusal)


# Of the one home that this process serves. Every opening of a source asks it.
ACCESS = Access()
