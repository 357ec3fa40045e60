"""What the file systems say about themselves: striping and free space."""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from sds.core.remote.urls import is_url
from sds.models import stripes
from sds.proto.model_pb2 import Striping
from sds.server.lustre import ALL_OSTS, Component, Lustre, covering
from sds.server.settings import Settings

_DEFAULT_BUDGET_SHARE = 4  # a quarter of the space that replicas could have
_MAX_REMEMBERED = 100_000
_MAX_SUBFILE_BYTES = 4 << 30


class FileSystem:
    def __init__(self, replicas: Path, settings: Settings) -> None:
        self._replicas, self._settings, self._lustre = replicas, settings, Lustre()
        self._known: dict[bytes, list[Component]] = {}
        self.osts = self._lustre.active_osts(os.fsencode(replicas))
        self._osts_of = cache(self._lustre.active_osts)
        # Where the search for a replica's striping starts. Its manifest has what its subfiles got.
        self.replica_striping = self.striping_of_new_files(replicas, _MAX_SUBFILE_BYTES)
        if self.osts:
            self.replica_striping.count = self._stripes_for(settings.usual_ranks)

    def _striping(self, path: bytes, layout: Sequence[Component], file_bytes: int) -> Striping:
        _, count, size = covering(layout, file_bytes) if layout else (0, 0, 0)
        return Striping(
            count=(self._osts_of(os.path.split(path)[0]) if count <= ALL_OSTS else count)
            or self._settings.stripe_count,
            bytes=size or self._settings.stripe_size,
        )

    def striping_of_new_files(self, folder: Path, file_bytes: int) -> Striping:
        layout = self._lustre.layout_of_new_files(os.fsencode(folder))
        return self._striping(os.fsencode(folder) + b"/", layout, min(file_bytes, _MAX_SUBFILE_BYTES))

    def stripings(self, paths: Iterable[bytes]) -> dict[bytes, Striping]:
        """Asks about many files in one call."""
        known, wanted = self._known, dict.fromkeys(paths, 0)
        missing = [path for path in wanted if path not in known]
        if missing and len(known) >= _MAX_REMEMBERED + len(wanted):
            known = self._known = {path: known[path] for path in wanted if path in known}
        known.update({path: [] for path in missing if is_url(path)})
        known.update(self._lustre.layouts([path for path in missing if not is_url(path)]))
        for path in (path for path in wanted if len(known[path]) > 1):
            with suppress(OSError):
                wanted[path] = os.stat(path).st_size  # noqa: PTH116
        return {path: self._striping(path, known[path], size) for path, size in wanted.items()}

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

    def _stripes_for(self, subfiles: int) -> int:
        return -(-self.osts // subfiles)

    def spread(self, folder: Path, subfiles: int) -> None:
        """Gives a folder's files narrow stripes. Lustre starts each on the next OST, so they cover all."""
        if self.osts:
            self._lustre.stripe_new_files([os.fsencode(folder)], self._stripes_for(subfiles))

    def make_striped(self, folders: Sequence[Path], striping: stripes.Striping) -> None:
        for folder in folders:
            folder.mkdir()
        self._lustre.stripe_new_files(list(map(os.fsencode, folders)), *striping)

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
