"""What the file systems say about themselves: striping and free space."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from sds.proto.model_pb2 import Striping
from sds.server.settings import Settings

_DEFAULT_BUDGET_SHARE = 4  # a quarter of the space that replicas could have
_MAX_REMEMBERED = 100_000
_PATHS_PER_CALL = 200


def parse_getstripe(output: str) -> Striping | None:
    """From `lfs getstripe` of a file, or of a folder with -d. Of several components, the last counts."""
    counts = re.findall(r"stripe_count:\s*(-?\d+)", output)
    sizes = re.findall(r"stripe_size:\s*(\d+)", output)
    if not counts or not sizes:
        return None
    return Striping(count=max(int(counts[-1]), 0), bytes=int(sizes[-1]))  # -1, all OSTs, is left open


def _by_file(output: str, paths: Sequence[bytes]) -> dict[bytes, str]:
    """Of several files, `lfs getstripe` prints each one's path on a line before its layout."""
    named = {path.decode(errors="replace"): path for path in paths}
    parts, current = dict.fromkeys(paths, ""), paths[0]
    for line in output.splitlines(keepends=True):
        current = named.get(line.rstrip("\n"), current)
        parts[current] += line
    return parts


class FileSystem:
    def __init__(self, replicas: Path, settings: Settings) -> None:
        self._replicas, self._settings = replicas, settings
        self._lfs = shutil.which("lfs")
        self._known: dict[bytes, Striping] = {}
        self.replica_striping = self.striping(os.fsencode(replicas), "-d")

    def _ask_lustre(self, *arguments: str | bytes) -> str:
        if not self._lfs:
            return ""
        try:
            return subprocess.run([self._lfs, *arguments], capture_output=True, timeout=30).stdout.decode(
                errors="replace"
            )
        except (OSError, subprocess.TimeoutExpired):
            return ""

    def striping(self, path: bytes, *options: str) -> Striping:
        return self.stripings([path], *options)[path]

    def stripings(self, paths: Iterable[bytes], *options: str) -> dict[bytes, Striping]:
        """Asks about many files in one call."""
        known, wanted = self._known, dict.fromkeys(paths)
        missing = [path for path in wanted if path not in known]
        if missing and len(known) >= _MAX_REMEMBERED + len(wanted):
            known = self._known = {path: known[path] for path in wanted if path in known}
        for first in range(0, len(missing), _PATHS_PER_CALL):
            batch = missing[first : first + _PATHS_PER_CALL]
            for path, output in _by_file(self._ask_lustre("getstripe", *options, *batch), batch).items():
                found = parse_getstripe(output)
                if found is not None and found.count == 0:
                    found.count = self._active_osts(path)
                known[path] = Striping(
                    count=(found and found.count) or self._settings.stripe_count,
                    bytes=(found and found.bytes) or self._settings.stripe_size,
                )
        return {path: known[path] for path in wanted}

    def other_devices(self, paths: Iterable[bytes]) -> dict[bytes, int]:
        """Of those that are not on the home's. A series' path is a label, so the nearest folder counts."""

        @cache
        def device_of(folder: bytes) -> int:
            try:
                return os.stat(folder).st_dev  # noqa: PTH116
            except OSError:
                return device_of(parent) if (parent := os.path.split(folder)[0]) != folder else own

        own = self._replicas.stat().st_dev
        return {path: device for path in paths if (device := device_of(os.path.split(path)[0])) != own}

    def spread(self, folder: Path, subfiles: int) -> None:
        """Gives a folder's files narrow stripes. Lustre starts each on the next OST, so they cover all."""
        if self._lfs:
            osts = self._active_osts(os.fsencode(folder))
            self._ask_lustre(
                "setstripe",
                "--stripe-count",
                str(max(1, -(-osts // subfiles))),
                "--stripe-index",
                "-1",
                os.fsencode(folder),
            )

    def _active_osts(self, path: bytes) -> int:
        return len(re.findall(r"^\d+: .* ACTIVE$", self._ask_lustre("osts", path), re.MULTILINE))

    def room(self) -> int:
        """The bytes that SDS may still write."""
        disk = shutil.disk_usage(self._replicas)
        keep_free = self._settings.keep_free
        return max(0, disk.free - (min(disk.total // 20, 4 << 30) if keep_free is None else keep_free))

    def budget(self, used: int) -> int:
        """For all replicas together, of which `used` bytes exist."""
        available = self.room() + used
        return (
            available // _DEFAULT_BUDGET_SHARE
            if self._settings.budget is None
            else min(self._settings.budget, available)
        )
