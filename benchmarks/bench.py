"""What all benchmarks share: a folder with inputs and a home, the `sds` command, timing, and tables."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from slowfs import STRIPED, SlowFs, Storage, mounted

from sds.reorganizers.specimens import sync_and_evict

HERE = Path(__file__).parent


class Timing(NamedTuple):
    process_seconds: float
    seconds: float  # after the imports
    digest: str
    sizes: tuple[int, ...] = ()  # of the results


Reader = Callable[[int], Timing]  # takes the seed


def evict(*paths: Path) -> None:
    """Drops files, or all that is in folders, from the page cache."""
    for path in paths:
        sync_and_evict(list(filter(Path.is_file, [path, *path.rglob("*")])), sync=True)


def claim_memory(size: int = 1 << 30) -> None:
    """A hypervisor takes free pages back within seconds, and whoever touches them next would pay for it."""
    np.ones(size, np.uint8)


def seconds_of(function: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def side_by_side(
    name: str, readers: Sequence[Reader], seeds: Iterable[int], whole_process: bool = False
) -> list[float]:
    """Each reader's median seconds. They take turns, and have to get the same bytes."""
    rounds = []
    for seed in seeds:
        timings = [reader(seed) for reader in readers]
        if len({timing.digest for timing in timings}) > 1:
            sys.exit(f"{name}: the readers got different bytes, with seed {seed}")
        rounds.append([each.process_seconds if whole_process else each.seconds for each in timings])
    return [median(column) for column in zip(*rounds, strict=True)]


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for line in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
    print(flush=True)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def against_target(ratio: float, target: float) -> list[str]:
    """The last three cells of a row."""
    return [f"{ratio:.3g}x", f"{target:g}x", verdict(ratio >= target)]


class Bench:
    def __init__(self, folder: Path, repeats: int) -> None:
        self.folder, self.repeats = folder, repeats
        self.seeds = range(1, 1 + repeats)  # 0 is for the run that is traced
        self.home = folder / "home"
        self._calibrated = folder / "calibrated"
        self._environment: dict[str, str] = {}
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
        variables = os.environ | {"SDS_HOME": str(self.home)} | self._environment | environment
        return subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout

    def compiled(self, name: str, package: str = "hdf5-serial") -> Path:
        """A C program, named from this folder."""
        program, flags = self.folder / Path(name).name, self.run("pkg-config", "--cflags", "--libs", package)
        self.run("gcc", "-O2", "-pthread", HERE / f"{name}.c", "-o", program, *flags.split())
        return program

    @contextmanager
    def slowfs(self, backing: Path, name: str = "slow") -> Iterator[Path]:
        with mounted(backing, self.folder / name) as slow:
            yield slow.mount

    @contextmanager
    def striped(self, storage: Storage = STRIPED, calibrate: bool = True) -> Iterator[SlowFs]:
        """Empty striped storage. Meanwhile the home is on it, and commands find its `lfs`."""
        backing, before = self.folder / "striped-backing", (self.home, self._calibrated, self._environment)
        shutil.rmtree(backing, ignore_errors=True)  # an interrupted run leaves it
        backing.mkdir()
        try:
            with mounted(backing, self.folder / "striped", storage) as slow:
                self.home, self._environment = slow.mount / "home", slow.environment
                if calibrate:
                    self._calibrated = backing / "calibrated"
                    self.sds("calibrate")
                    shutil.copytree(self.home / "catalog", self._calibrated)
                else:
                    shutil.copytree(self._calibrated, self.home / "catalog")
                yield slow
        finally:
            self.home, self._calibrated, self._environment = before
            shutil.rmtree(backing)

    def sds(self, *arguments: str | Path, **environment: str) -> str:
        return self.run(Path(sys.executable).with_name("sds"), *arguments, **environment)

    def time_script(self, script: str, *arguments: str | Path, under_sds: bool, **environment: str) -> Timing:
        """The script is named from this folder, and prints the rest of its Timing as JSON."""
        command = sys.executable, HERE / script, *arguments
        run = partial(self.sds, "run", "--") if under_sds else self.run
        claim_memory()
        began = time.perf_counter()
        printed = run(*command, **environment)
        return Timing(time.perf_counter() - began, *json.loads(printed))

    def listed(self, command: str) -> Any:
        return json.loads(self.sds(command, "--json"))
