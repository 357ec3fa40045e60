"""What readers ask of a metadata server, counted on slowfs."""

import json
import os
import subprocess
import time
from pathlib import Path

import h5py
from bench import Bench, print_table, verdict
from inputs import Rng

from sds.client.preload import SHIM

_RANKS, _REAL = 100_000, 64
_WARM_SECONDS, _COUNTED_SECONDS, _PAUSE_SECONDS = 600, 60, 0.25


def small_maps(path: Path, rng: Rng) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=rng.random((40, 60, 90), "f4"), chunks=(1, 60, 90), compression=1)


def _asked(mount: Path) -> int:
    counts = json.loads((mount / ".requests").read_text())
    return int(counts["metadata"] + counts["opens"])


class _Reader:
    """With the source and the home on one mount."""

    def __init__(self, bench: Bench, mount: Path) -> None:
        self.mount, self._source = mount, mount / bench.input(small_maps).name
        self._program, self._home = (
            bench.compiled("../tests/client/programs/polling"),
            mount / bench.home.name,
        )
        layout = ["--dataset", "data", "--tile", "40,4,4", "--ranks", "1"]
        bench.sds("reorganize", self._source, *layout, SDS_HOME=str(self._home))

    def start(self, reads: int, under_sds: bool = True, **told: str) -> subprocess.Popen[bytes]:
        variables = {"LD_PRELOAD": str(SHIM), "SDS_HOME": str(self._home), "SDS_ROUTE": "always"}
        command = [str(self._program), str(self._source), str(reads), str(int(_PAUSE_SECONDS * 1e6))]
        environment: dict[str, str] = {**os.environ, **told, **(variables if under_sds else {})}
        return subprocess.Popen(command, env=environment)

    def first_read(self, under_sds: bool, after_another: bool) -> int:
        time.sleep(1.5)  # until nothing is cached
        if after_another:
            self.start(1, under_sds).wait()
        before = _asked(self.mount)
        self.start(1, under_sds).wait()
        return _asked(self.mount) - before

    def rate(self, ranks: list[int], warm_seconds: float, under_sds: bool = True) -> float:
        reads = int((warm_seconds + 2 * _COUNTED_SECONDS) / _PAUSE_SECONDS)
        running = [self.start(reads, under_sds, PMI_RANK=str(rank), PMI_SIZE=str(_RANKS)) for rank in ranks]
        time.sleep(warm_seconds)
        before = _asked(self.mount)
        time.sleep(_COUNTED_SECONDS)
        rate = (_asked(self.mount) - before) / _COUNTED_SECONDS
        for process in running:
            process.terminate()
            process.wait()
        return rate


def _trace_files(bench: Bench) -> float:
    """64 ranks would hold none of the sample, so a 25th of the job runs, briefly. Two are always traced."""
    bench.reset()
    (spool := bench.home / "spool").mkdir()
    command = bench.compiled("../tests/client/programs/polling"), bench.input(small_maps), "1", "0"
    for rank in range(1, 1 + _RANKS // 25):
        bench.run(*command, LD_PRELOAD=str(SHIM), PMI_RANK=str(rank), PMI_SIZE=str(_RANKS))
    return 2 + 25 * len(list(spool.iterdir()))


def _row(case: str, figure: float, target: int) -> list[str]:
    return [case, f"{figure:,.0f}", f"{target:,}", verdict(figure <= target)]


def main(bench: Bench) -> None:
    bench.reset()
    with bench.slowfs(bench.folder) as mount:
        reader = _Reader(bench, mount)
        rows = [
            _row(
                f"a first redirected read, {case}",
                reader.first_read(True, warm) - reader.first_read(False, warm),
                10,
            )
            for case, warm in (("with nothing cached", False), ("just after another rank's", True))
        ]
        plain = reader.rate(list(range(_REAL)), 5, under_sds=False)
        # One node's ranks. The first is always traced, so this counts as if each node had a traced rank.
        under_sds = reader.rate(list(range(_REAL)), _WARM_SECONDS)
    files = _trace_files(bench)
    rows += [
        _row("trace files", files, 500),
        _row("metadata requests a second, plain", plain * _RANKS / _REAL, 2000),
        _row("metadata requests a second, under SDS", under_sds * _RANKS / _REAL, 2000),
    ]
    print_table([f"{_RANKS:,} ranks, from {_REAL}", "counted", "target", ""], rows)
