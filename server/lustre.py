"""Asks `lfs`, and reads its answers. On any other file system there are none."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

ALL_OSTS = -1
_PATHS_PER_CALL = 200


class Component(NamedTuple):
    """Of a layout. A plain one has one. A count or a size of 0 is the file system's default."""

    end: float
    stripe_count: int
    stripe_size: int


def parse_getstripe(output: str) -> list[Component]:
    """Of a file, or of a folder with -d."""
    components: list[Component] = []
    ends = re.findall(r"lcme_extent\.e_end:\s*(\w+)", output)
    parts = re.split(r"lcme_extent\.e_end:", output)[1:]
    for end, part in zip(ends, parts, strict=False) if ends else [("EOF", output)]:
        last = int(end) if end.isdecimal() else inf
        count, size = re.search(r"stripe_count:\s*(-?\d+)", part), re.search(r"stripe_size:\s*(\d+)", part)
        if "extension_size:" in part and components:  # room into which the one before it grows
            components[-1] = components[-1]._replace(end=last)
        elif count and size:
            on_metadata_server = re.search(r"pattern:\s*mdt", part)
            components.append(Component(last, 1 if on_metadata_server else int(count[1]), int(size[1])))
    return components


def covering(components: Sequence[Component], file_bytes: int) -> Component:
    """The one with the file's last byte, in its first mirror."""
    return next((each for each in components if each.end >= file_bytes), components[-1])


class Lustre:
    def __init__(self) -> None:
        self._lfs = shutil.which("lfs")

    def _ask(self, *arguments: str | bytes) -> str:
        if not self._lfs:
            return ""
        try:
            done = subprocess.run([self._lfs, *arguments], capture_output=True, timeout=30)
        except (OSError, subprocess.TimeoutExpired):
            return ""
        return done.stdout.decode(errors="replace")

    def layouts(self, paths: Sequence[bytes]) -> dict[bytes, list[Component]]:
        """Of several files, `lfs getstripe` prints each one's path on a line before its layout."""
        outputs = dict.fromkeys(paths, "")
        for first in range(0, len(paths), _PATHS_PER_CALL):
            batch = paths[first : first + _PATHS_PER_CALL]
            named, current = {path.decode(errors="replace"): path for path in batch}, batch[0]
            for line in self._ask("getstripe", *batch).splitlines(keepends=True):
                current = named.get(line.rstrip("\n"), current)
                outputs[current] += line
        return {path: parse_getstripe(output) if output else [] for path, output in outputs.items()}

    def layout_of_new_files(self, folder: bytes) -> list[Component]:
        return parse_getstripe(self._ask("getstripe", "-d", folder))

    def active_osts(self, path: bytes) -> int:
        return len(re.findall(r"^\d+: .* ACTIVE$", self._ask("osts", path), re.MULTILINE))

    def stripe_new_files(self, folders: Sequence[bytes], count: int, size: int = 0) -> None:
        options = "--stripe-count", str(count), "--stripe-size", str(size), "--stripe-index", "-1"
        for first in range(0, len(folders), _PATHS_PER_CALL):
            self._ask("setstripe", *options, *folders[first : first + _PATHS_PER_CALL])
