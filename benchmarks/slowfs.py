"""Mounts slowfs.c, the simulated shared file system, with or without stripes.

    with mounted(backing, mount, STRIPED) as slow:  # or `with bench.striped() as slow`, which moves the home
        write_input(slow.backing / "a.h5")          # behind the mount's back, so at full speed
        slow.stripe(slow.mount / "a.h5", count=16)  # a file, or a folder for what is made in it later
        slow.make_cold()
        before = slow.targets()
        subprocess.run([program, slow.mount / "a.h5"], env=os.environ | slow.environment)  # it has `lfs`
        loads = slow.targets(since=before)          # each target's requests, seeks, bytes and busy seconds

One mount is one node: its processes share a page cache. `STRIPED._replace(targets=8)` gives other storage.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import lfs

# Lustre's client reads tens of megabytes ahead. With FUSE's 128 KiB, a long read has one target at a time.
_STRIPED_READAHEAD_KB = 16 << 10


class Storage(NamedTuple):
    """In the order of slowfs.c's arguments. The seeks and a target's speed count only with targets."""

    request_seconds: float = 2e-3
    link_bytes_per_second: float = 500e6
    negative_seconds: float = 0
    targets: int = 0
    target_bytes_per_second: float = 250e6
    near_seek_seconds: float = 2e-3
    far_seek_seconds: float = 8e-3  # to another file, or over `far_bytes` and more
    far_bytes: int = 64 << 20

    def slowed(self, factor: float) -> "Storage":
        """Beside it, this machine's cores do the work of so many times as many."""
        return self._replace(
            request_seconds=self.request_seconds * factor,
            link_bytes_per_second=self.link_bytes_per_second / factor,
            target_bytes_per_second=self.target_bytes_per_second / factor,
            near_seek_seconds=self.near_seek_seconds * factor,
            far_seek_seconds=self.far_seek_seconds * factor,
        )


SLOW = Storage()
# Tian (chapter 5) gives 250 MB/s for a target, 8 ms for a seek and 1.9 ms for a request. Liu et al. give
# 35 GB/s for the whole. No paper says how a seek grows with the gap.
STRIPED = Storage(request_seconds=1.9e-3, link_bytes_per_second=35e9, targets=16)


class Load(NamedTuple):
    """Of one target, reads and writes together."""

    requests: int
    seeks: int
    bytes: int
    busy_seconds: float


@dataclass
class SlowFs:
    backing: Path
    mount: Path
    process: subprocess.Popen[bytes]
    environment: dict[str, str]
    storage: Storage
    programs: Path  # a folder with slowfs and the state of its targets

    def requests(self) -> dict[str, int]:
        return dict(json.loads((self.mount / ".requests").read_text()))

    def targets(self, since: Sequence[Load] = ()) -> list[Load]:
        loads = [Load(**json.loads(line)) for line in (self.mount / ".targets").read_text().splitlines()]
        for index, earlier in enumerate(since):
            loads[index] = Load._make(now - then for now, then in zip(loads[index], earlier, strict=True))
        return loads

    def stripe(self, path: Path, count: int, size: int = 1 << 20, first: int = -1) -> None:
        """A count of -1 is all targets. It changes a file's ctime, so do it before SDS sees the file."""
        lfs.set_striping(path, count, size, first)

    def another_node(self, mount: Path) -> AbstractContextManager["SlowFs"]:
        """A mount with caches and a link of its own, whose requests wait in the same targets' queues."""
        return _serving(self.backing, mount, self.storage, self.programs)

    def make_cold(self, *within: Path) -> None:
        """Empties the mount's page cache, or that of these files and folders in it.

        The backing folder stays cached, so no real disk adds its time.
        """
        roots = [self.backing / each.relative_to(self.mount) for each in within or [self.mount]]
        files = filter(Path.is_file, (path for root in roots for path in [root, *root.rglob("*")]))
        with ThreadPoolExecutor(32) as threads:
            list(threads.map(_evict, (self.mount / path.relative_to(self.backing) for path in files)))


def _evict(path: Path) -> None:
    with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
        os.fsync(file)  # which also waits for the targets to finish its writes
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _compile(folder: Path) -> None:
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "fuse3"], text=True).split()
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["gcc", "-O1", source, "-o", folder / "slowfs", "-lm", *flags], check=True)


def _install_lfs(folder: Path) -> None:
    command = shlex.join([sys.executable, "-IS", lfs.__file__])
    (folder / "lfs").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "lfs").chmod(0o755)


def _widen_readahead(mount: Path) -> None:
    device = mount.stat().st_dev
    setting = Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb")
    try:
        setting.write_text(str(_STRIPED_READAHEAD_KB))
    except OSError as error:
        print(f"{error}: only root can widen the readahead, so long reads will be slow", file=sys.stderr)


@contextmanager
def _serving(backing: Path, mount: Path, storage: Storage, programs: Path) -> Iterator[SlowFs]:
    mount.mkdir(exist_ok=True)
    arguments = [backing, mount, *storage, programs / "targets"]
    with subprocess.Popen([programs / "slowfs", *map(str, arguments)]) as process:
        try:
            while not (mount / ".requests").exists():
                if process.poll() is not None:
                    raise OSError(f"slowfs could not be mounted at {mount}")
                time.sleep(0.01)
            if storage.targets:
                _widen_readahead(mount)
            environment = {"PATH": f"{programs}:{os.environ['PATH']}"} if storage.targets else {}
            yield SlowFs(backing, mount, process, environment, storage, programs)
        finally:
            process.kill()
            subprocess.run(["fusermount3", "-uz", mount])


@contextmanager
def mounted(backing: Path, mount: Path, storage: Storage = SLOW) -> Iterator[SlowFs]:
    with tempfile.TemporaryDirectory(dir=mount.parent) as programs:
        _compile(Path(programs))
        _install_lfs(Path(programs))
        with _serving(backing, mount, storage, Path(programs)) as slow:
            yield slow
