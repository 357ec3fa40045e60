"""Runs box_reads.c, an MPI program that reads what it is told to, cold on striped storage."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
from bench import Bench, Timing
from slowfs import SlowFs

Box = tuple[Sequence[int], Sequence[int]]  # starts and lengths
Steps = Sequence[Sequence[Box]]  # each has a box for every rank


def plane(shape: Sequence[int], axis: int, index: int, side: int) -> list[Box]:
    """Shared out among a square of side x side ranks."""
    lengths = [1 if each == axis else extent // side for each, extent in enumerate(shape)]
    places = [[*place[:axis], index, *place[axis:]] for place in np.ndindex(side, side)]
    return [([n * length for n, length in zip(place, lengths, strict=True)], lengths) for place in places]


def subfiles(home: Path) -> list[Path]:
    return sorted(home.glob("replicas/*/tiles.*"))


class BoxReads:
    """Of one contiguous array of random floats."""

    def __init__(self, bench: Bench, slow: SlowFs, shape: Sequence[int]) -> None:
        self._bench, self._slow, self.source = bench, slow, slow.mount / "array.h5"
        self._program = bench.compiled("box_reads", "mpich hdf5-serial")
        with h5py.File(slow.backing / self.source.name, "w") as file:
            file["data"] = np.random.default_rng(0).random(shape, "f4")

    def _command(self, steps: Steps) -> list[str | Path]:
        boxes = self._bench.folder / "boxes"
        np.savetxt(boxes, [[*start, *lengths] for step in steps for start, lengths in step], "%d")
        return ["/usr/bin/mpiexec.mpich", "-n", str(len(steps[0])), self._program, self.source, boxes]

    def _timed(self, command: Sequence[str | Path], cold: bool = True, **environment: str) -> Timing:
        if cold:
            self._slow.make_cold()
        began = time.perf_counter()
        printed = self._bench.run(*command, **environment)
        return Timing(time.perf_counter() - began, *json.loads(printed))

    def plain(self, steps: Steps, cold: bool = True) -> Timing:
        return self._timed(self._command(steps), cold)

    def under_sds(
        self, steps: Steps, redirected: bool = True, cold: bool = True, **environment: str
    ) -> Timing:
        report = self._bench.folder / "report.json"
        run: list[str | Path] = [Path(sys.executable).with_name("sds"), "run", "--report", report, "--"]
        timing = self._timed([*run, *self._command(steps)], cold, **environment)
        if redirected and (counts := json.loads(report.read_text()))["redirected"] != sum(map(len, steps)):
            sys.exit(f"a replica should have served every read: {counts}")
        return timing
