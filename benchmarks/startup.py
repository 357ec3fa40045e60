"""What it costs to start a command, and to load the engine and open a replica."""

import json
import sys
import time
from pathlib import Path
from statistics import median

import h5py
from bench import Bench, evict, print_table, verdict
from inputs import Rng, climate

from sds.core.wording import seconds_text

# How much longer the first read takes than those after it.
_FIRST_READ = """
import statistics, sys, time, h5py
data, seconds = h5py.File(sys.argv[1])["data"], []
for place in range(0, 360, 18):
    began = time.perf_counter()
    data[:, place, place]
    seconds.append(time.perf_counter() - began)
print(seconds[0] - statistics.median(seconds[1:]))
"""


def _row(case: str, seconds: list[float], target: float) -> list[str]:
    return [case, seconds_text(median(seconds)), seconds_text(target), verdict(median(seconds) <= target)]


def _command_seconds(bench: Bench, *arguments: str) -> float:
    began = time.perf_counter()
    bench.sds(*arguments)
    return time.perf_counter() - began


def _first_read_seconds(bench: Bench, cold: bool) -> float:
    if cold:
        evict(bench.home)
    return float(bench.sds("run", "--", sys.executable, "-c", _FIRST_READ, bench.input(climate)))


def _empty_build_seconds(bench: Bench) -> float:
    """All but the work: the command, its server and two ranks start and end."""
    seconds = _command_seconds(
        bench, "reorganize", str(bench.input(tiny)), "--dataset", "data", "--ranks", "2"
    )
    bench.sds("drop", bench.listed("replicas")[-1]["id"])
    return seconds


def tiny(path: Path, rng: Rng) -> None:
    with h5py.File(path, "w") as file:
        file["data"] = rng.normal(size=(8, 8))


def main(bench: Bench) -> None:
    bench.reset()
    bench.sds("reorganize", bench.input(climate), "--dataset", "data", "--tile", "365,1,2")
    report = bench.folder / "report.json"
    bench.sds("run", "--report", report, "--", sys.executable, "-c", _FIRST_READ, bench.input(climate))
    if json.loads(report.read_text())["fallbacks"]:
        sys.exit("startup: a read was not redirected")
    runs = range(4 * bench.repeats)
    rows = [
        _row(f"`sds {' '.join(words)}`", [_command_seconds(bench, *words) for _ in runs], 0.15)
        for words in (["--help"], ["run", "--", "true"])
    ] + [
        _row(
            f"the first read over a later one, {state}",
            [_first_read_seconds(bench, state == "cold") for _ in runs],
            0.002,
        )
        for state in ("cold", "warm")
    ]
    rows += [
        _row("`sds status`", [_command_seconds(bench, "status") for _ in runs], 0.3),
        _row("building a replica of 64 numbers", [_empty_build_seconds(bench) for _ in runs], 0.6),
    ]
    print_table(["starting", "median", "target", ""], rows)
