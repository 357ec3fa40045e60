"""Finds netCDF-3 files, whose reads never come to HDF5 and so leave no trace."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sds.core import native
from sds.core.home.deadline import ask_home
from sds.core.home.paths import Home

_MOST_CHECKED = 200
_SIGNATURES = b"CDF\1", b"CDF\2", b"CDF\5"


def is_classic(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file() and not path.is_relative_to("/proc"):
            with path.open("rb") as file:
                return file.read(4) in _SIGNATURES
    return False


def first_classic(paths: Iterable[Path]) -> bytes | None:
    """A folder stands for the files in it that are named like netCDF."""
    for path in islice(paths, _MOST_CHECKED):
        inside = islice(path.glob("*.[nc][cd]*"), _MOST_CHECKED) if os.path.isdir(path) else [path]  # noqa: PTH112
        with suppress(OSError):
            if found := next(filter(is_classic, inside), None):
                return bytes(found.absolute())
    return None


def remember_classic(path: bytes, seconds: float) -> None:
    """Leaves a trace, so that later commands can name the cause too."""
    home = Home.from_environment()

    def write() -> None:
        home.create()
        if native.is_trusted_home(home.root):
            (file := home.spool / f"{os.urandom(8).hex()}.trace").touch(0o640, exist_ok=False)
            file.write_bytes(native.classic_trace(path, seconds))

    ask_home(write)


class OpenFiles:
    """Remembers what a command and its children were seen to have open."""

    def __init__(self) -> None:
        self.paths: dict[Path, None] = {}

    def scan(self, process: int) -> None:
        with suppress(OSError):
            for link in islice(Path(f"/proc/{process}/fd").iterdir(), _MOST_CHECKED):
                with suppress(OSError):
                    if (path := link.readlink()).is_absolute() and path.suffix not in (".py", ".pyc", ".so"):
                        self.paths[path] = None
            for child in Path(f"/proc/{process}/task/{process}/children").read_text().split():
                self.scan(int(child))
        while len(self.paths) > _MOST_CHECKED:
            del self.paths[next(iter(self.paths))]
