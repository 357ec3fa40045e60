"""What readers ask of a metadata server, counted on slowfs."""

import json
import os
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
from bench import Bench, print_table, verdict
from inputs import Rng

from sds.client.running.preload import SHIM

_RANKS, _REAL = 100_000, 64
_WARM_SECONDS, _COUNTED_SECONDS, _PAUSE_SECONDS = 600, 60, 0.25
_PROGRAM = "../tests/client/programs/polling"


def contiguous_maps(path: Path, rng: Rng) -> None:
    """With no chunks to cache, each of plain HDF5's reads goes to the file system too."""
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=rng.random((40, 60, 90), "f4"))


def _asked(mount: Path) -> int:
    counts = json.loads((mount / ".requests").read_text())
    return int(counts["metadata"] + counts["opens"])


@dataclass
class _Reader:
    program: Path
    source: Path
    home: Path | None  # none without SDS

    def start(self, reads: int, **told: str) -> subprocess.Popen[bytes]:
        variables = {"LD_PRELOAD": str(SHIM), "SDS_HOME": str(self.home), "SDS_ROUTE": "always"}
        command = [str(self.program), str(self.source), str(reads), str(int(_PAUSE_SECONDS * 1e6))]
        return subprocess.Popen(command, env={**os.environ, **told, **(variables if self.home else {})})

    def first_read(self, after_another: bool) -> int:
        time.sleep(1.5)  # until nothing is cached
        if after_another:
            self.start(1).wait()
        before = _asked(self.source.parent)
        self.start(1).wait()
        return _asked(self.source.parent) - before


def _replicate(bench: Bench, source: Path) -> None:
    bench.sds("reorganize", source, "--dataset", "data", "--tile", "40,4,4", "--ranks", "1")


def _row(case: str, figure: float, target: int) -> list[str]:
    return [case, f"{figure:,.0f}", f"{target:,}", verdict(figure <= target)]


def _first_reads(bench: Bench, program: Path, name: str) -> list[list[str]]:
    with bench.slowfs(bench.folder) as mount:
        _replicate(bench, mount / name)
        plain, served = (_Reader(program, mount / name, home) for home in (None, mount / bench.home.name))
        return [
            _row(f"a first redirected read, {case}", served.first_read(warm) - plain.first_read(warm), 10)
            for case, warm in (("with nothing cached", False), ("just after another rank's", True))
        ]


def _rates(bench: Bench, program: Path, name: str) -> list[list[str]]:
    """Three jobs at once, each with mounts of its own, so that every request has one cause."""
    with ExitStack() as stack:
        mounts = {
            case: stack.enter_context(bench.slowfs(bench.folder, f"slow-{number}"))
            for number, case in enumerate(
                [
                    "the source, plain",
                    "the source, with no replica",
                    "the home, with no replica",
                    "the source, redirected",
                    "the home, redirected",
                ]
            )
        }
        plain, traced, traced_home, served, served_home = mounts.values()
        _replicate(bench, served / name)
        empty = Path(stack.enter_context(TemporaryDirectory(dir=bench.folder)))
        bench.sds("status", SDS_HOME=str(empty))
        readers = [
            _Reader(program, plain / name, None),
            _Reader(program, traced / name, traced_home / empty.name),
            _Reader(program, served / name, served_home / bench.home.name),
        ]
        reads = int((_WARM_SECONDS + 2 * _COUNTED_SECONDS) / _PAUSE_SECONDS)
        # One node's ranks. The first is always traced, so this counts as if each node had a traced rank.
        for rank in range(_REAL):
            time.sleep(_PAUSE_SECONDS * (1 + 1 / _REAL))  # so that their reads are spread over the pause
            for reader in readers:
                process = reader.start(reads, PMI_RANK=str(rank), PMI_SIZE=str(_RANKS))
                stack.enter_context(process)
                stack.callback(process.terminate)
        time.sleep(_WARM_SECONDS)
        before = {case: _asked(mount) for case, mount in mounts.items()}
        time.sleep(_COUNTED_SECONDS)
        scale = _RANKS / _REAL / _COUNTED_SECONDS
        return [
            _row(f"requests a second for {case}", (_asked(mount) - before[case]) * scale, 2000)
            for case, mount in mounts.items()
        ]


def _trace_files(bench: Bench, program: Path, source: Path) -> float:
    """64 ranks would hold none of the sample, so a 25th of the job runs, briefly. Two are always traced."""
    bench.reset()
    (spool := bench.home / "spool").mkdir()
    for rank in range(1, 1 + _RANKS // 25):
        bench.run(program, source, "1", "0", LD_PRELOAD=str(SHIM), PMI_RANK=str(rank), PMI_SIZE=str(_RANKS))
    return 2 + 25 * len(list(spool.iterdir()))


def main(bench: Bench) -> None:
    bench.reset()
    program, source = bench.compiled(_PROGRAM), bench.input(contiguous_maps)
    rows = [*_first_reads(bench, program, source.name), *_rates(bench, program, source.name)]
    rows.append(_row("trace files", _trace_files(bench, program, source), 500))
    print_table([f"{_RANKS:,} ranks, from {_REAL}", "counted", "target", ""], rows)
