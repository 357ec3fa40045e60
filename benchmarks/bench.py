"""What all benchmarks share: a folder with inputs and a home, the `sds` command, and tables."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent


def evict(*paths: Path) -> None:
    """Drops files, or all that is in folders, from the page cache."""
    for path in paths:
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            descriptor = os.open(file, os.O_RDONLY)
            os.fsync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(descriptor)


def claim_memory(size: int = 1 << 30) -> None:
    """A hypervisor takes free pages back within seconds, and whoever touches them next would pay for it."""
    np.ones(size, np.uint8)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for line in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
    print(flush=True)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


class Bench:
    def __init__(self, folder: Path, repeats: int) -> None:
        self.folder, self.repeats = folder, repeats
        self.home = folder / "home"
        self._calibrated = folder / "calibrated"
        for home in (self.home, self._calibrated):
            shutil.rmtree(home, ignore_errors=True)
        self.sds("calibrate")
        shutil.copytree(self.home / "catalog", self._calibrated)

    def reset(self) -> None:
        """A home with a cost model, and nothing else."""
        shutil.rmtree(self.home)
        shutil.copytree(self._calibrated, self.home / "catalog")

    def input(self, make: Callable[[Path, np.random.Generator], None]) -> Path:
        path = self.folder / f"{make.__name__}.h5"
        if not path.exists():
            make(path.with_suffix(".new"), np.random.default_rng(0))
            path.with_suffix(".new").rename(path)
        return path

    def run(self, *command: str | Path, **environment: str) -> str:
        variables = os.environ | {"SDS_HOME": str(self.home)} | environment
        return subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout

    def compiled(self, name: str, package: str = "hdf5-serial") -> Path:
        """A C program, named from this folder."""
        program, flags = self.folder / Path(name).name, self.run("pkg-config", "--cflags", "--libs", package)
        self.run("gcc", "-O2", "-pthread", HERE / f"{name}.c", "-o", program, *flags.split())
        return program

    @contextmanager
    def slowfs(self, backing: Path, name: str = "slow") -> Iterator[Path]:
        mount = self.folder / name
        mount.mkdir(exist_ok=True)
        with subprocess.Popen([self.compiled("../tests/support/slowfs", "fuse3"), backing, mount]) as server:
            while server.poll() is None and not (mount / ".requests").exists():
                time.sleep(0.01)
            try:
                yield mount
            finally:
                server.terminate()

    def sds(self, *arguments: str | Path, **environment: str) -> str:
        return self.run(Path(sys.executable).with_name("sds"), *arguments, **environment)

    def listed(self, command: str) -> Any:
        return json.loads(self.sds(command, "--json"))
