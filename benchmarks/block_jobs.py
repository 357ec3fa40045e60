"""Jobs of block_read.c on the simulated striped storage, for the experiments of Liu et al."""

import json
import os
import sys
import time
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from bench import Bench
from regret import write_home
from slowfs import SlowFs

from sds.core.home.paths import JobFolder
from sds.core.text.wording import numbers_text
from sds.models.layouts import DEFAULT_TILE_BYTES, Layout, Sizes, grown
from sds.proto.array_pb2 import ROW_MAJOR
from sds.proto.job_pb2 import JobResult
from sds.proto.model_pb2 import Calibration, Striping
from sds.server.catalog import ONLY, Catalog
from sds.server.inspection import inspect

RANKS = 16
# The paper's layouts 2 and 3. Its layout 1 is the original.
TRANSPOSITIONS = [(0, 2, 1), (2, 0, 1)]
# With these, 16 ranks start on two cores in 0.3 s and not in 0.8 s, with SDS or without.
_QUICK_START = {
    "MPIR_CVAR_NOLOCAL": "1",
    "UCX_TLS": "self,posix",
    "HWLOC_COMPONENTS": "-pci,-linuxio,-opencl,-gl,-levelzero",
}


class Blocks(NamedTuple):
    """What a job reads. The ranks form a grid, and each reads a block at so many places."""

    lengths: Sizes
    ranks: Sizes
    step: Sizes
    places: int = 1

    def starts(self, shape: Sizes, seed: int) -> list[Sizes]:
        rng = np.random.default_rng(seed)
        room = np.array(shape) - self.lengths - (np.array(self.ranks) - 1) * self.step
        return [tuple(map(int, rng.integers(room + 1))) for _ in range(self.places)]


class JobTime(NamedTuple):
    whole: float  # from the start of the command to its end
    slowest_rank: float  # from opening the file to the end of the last read


@dataclass
class BlockJobs:
    """On one array of random values, which is striped over all targets. All jobs have to get its bytes."""

    bench: Bench
    slow: SlowFs
    shape: Sizes
    _digests: dict[tuple[Blocks, int], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.path = self.slow.mount / "field.h5"
        self._program = self.bench.compiled("block_read", "hdf5-mpich")
        self.values = np.random.default_rng(0).random(self.shape, np.float32)
        with h5py.File(self.slow.backing / self.path.name, "w") as file:
            file["field"] = self.values
        self.slow.stripe(self.path, count=-1)
        self.striping = Striping(count=len(self.slow.targets()), bytes=1 << 20)
        self.dataset = inspect(os.fsencode(self.path), b"field")
        with closing(Catalog(self.bench.home / "catalog")) as catalog:
            self.calibration = catalog.calibration.get(ONLY) or Calibration()
        # The catalog does not keep the timed reads.
        result = JobResult.FromString(JobFolder(self.bench.home / "jobs" / "1").result.read_bytes())
        self.calibration.measurements.extend(result.calibration.measurements)
        self._buffer, self._numbers = np.empty(self.values.nbytes, np.uint8), count()

    def whole(self, arrangement: tuple[Sizes, Sizes]) -> Layout:
        return Layout(*arrangement, ROW_MAJOR, (0,) * len(self.shape), self.shape)

    def transposition(self, order: Sizes) -> Layout:
        tile = grown([1] * len(order), self.shape, order, DEFAULT_TILE_BYTES // self.values.itemsize)
        return self.whole((order, tile))

    def home_with(self, layout: Layout | None) -> Path:
        """With such a replica, striped like the source. It is written behind the mount, to save time."""
        backing = self.slow.backing / f"home.{next(self._numbers)}"
        (backing / "spool").mkdir(parents=True)
        home = self.slow.mount / backing.name
        if layout:
            write_home(backing, self.dataset, self.values, layout, self.calibration.models[0], self._buffer)
            for file in home.glob("replicas/*/*"):
                self.slow.stripe(file, count=-1)
        return home

    def time(
        self, blocks: Blocks, seed: int, home: Path | None, collective: bool = False, route: str = "auto"
    ) -> JobTime:
        """Cold. It runs plain if there is no home."""
        lists = [blocks.lengths, blocks.ranks, blocks.step, *blocks.starts(self.shape, seed)]
        mode = "collective" if collective else "independent"
        job = ["mpiexec.mpich", "-n", str(RANKS), str(self._program), str(self.path), mode]
        job += map(numbers_text, lists)
        self.slow.make_cold(self.path, *([home / "routes", home / "replicas"] if home else []))
        began = time.perf_counter()
        if home:
            printed = self.bench.sds("run", "--", *job, SDS_HOME=str(home), SDS_ROUTE=route, **_QUICK_START)
        else:
            printed = self.bench.run(*job, **_QUICK_START)
        whole, result = time.perf_counter() - began, json.loads(printed)
        if self._digests.setdefault((blocks, seed), result["digest"]) != result["digest"]:
            sys.exit(f"{blocks}: the jobs got different bytes, with seed {seed}")
        return JobTime(whole, result["seconds"])
