"""xarray over an archive of files: through the backend, and with the script unchanged."""

import shutil
import sys
from pathlib import Path
from statistics import median

import programs
from bench import Bench, print_table, verdict
from programs import Timing, time_program

from sds.core.text.wording import seconds_text

TARGETS = {"daily-point": (150, 5), "daily-box": (80, 5), "daily-months": (4, 3)}


def _medians(bench: Bench, name: str, readers: list[tuple[Path, str, bool]]) -> list[float]:
    rounds: list[list[Timing]] = [
        [time_program(bench, name, path, seed, engine, under_sds) for path, engine, under_sds in readers]
        for seed in range(1, 1 + bench.repeats)
    ]
    if any(len({timing.digest for timing in timings}) > 1 for timings in rounds):
        sys.exit(f"{name}: the readers got different bytes")
    return [median(timing.seconds for timing in column) for column in zip(*rounds, strict=True)]


def _reads(bench: Bench, folder: Path) -> None:
    rows, copy = [], programs.copy_for(bench, "zarr", folder)
    for name, targets in TARGETS.items():
        plain, zarr = _medians(bench, name, [(folder, "", False), (copy, "zarr", False)])
        rows.append([name, "open_mfdataset", seconds_text(plain), "", "", ""])
        rows.append([name, "a Zarr copy", seconds_text(zarr), f"{plain / zarr:.3g}x", "", ""])
        for route, engine, target in zip(["the backend", "unchanged"], ["sds", ""], targets, strict=True):
            bench.reset()
            first = time_program(bench, name, folder, 0, engine, not engine).seconds
            (second,) = _medians(bench, name, [(folder, engine, not engine)])
            bench.sds("optimize")
            (seconds,) = _medians(bench, name, [(folder, engine, not engine)])
            for stage, each in ("first run", first), ("no replica", second):
                rows.append([name, f"{route}, {stage}", seconds_text(each), f"{plain / each:.3g}x", "", ""])
            ratio = [f"{plain / seconds:.3g}x", f"{target}x", verdict(plain / seconds >= target)]
            rows.append([name, f"{route}, optimized", seconds_text(seconds), *ratio])
    print_table(["script", "reader", "seconds", "ratio", "target", ""], rows)


def _opens(bench: Bench, folder: Path) -> None:
    tenth = bench.folder / "tenth"
    shutil.rmtree(tenth, ignore_errors=True)
    tenth.mkdir()
    for path in sorted(folder.glob("*.nc"))[:36]:
        shutil.copy(path, tenth)
    bench.reset()
    firsts = [time_program(bench, "daily-open", path, 0, "sds").seconds for path in (folder, tenth)]
    plain, again = _medians(bench, "daily-open", [(folder, "", False), (folder, "sds", False)])
    (of_tenth,) = _medians(bench, "daily-open", [(tenth, "sds", False)])
    rows = [
        [
            "the second open, over open_mfdataset's",
            f"{plain / again:.3g}x",
            "50x",
            verdict(plain >= 50 * again),
        ],
        [
            "ten times the files, first open",
            f"{firsts[0] / firsts[1]:.3g}x",
            "12x",
            verdict(firsts[0] <= 12 * firsts[1]),
        ],
        [
            "ten times the files, second open",
            f"{again / of_tenth:.3g}x",
            "12x",
            verdict(again <= 12 * of_tenth),
        ],
    ]
    print_table(["case", "ratio", "target", ""], rows)


def main(bench: Bench) -> None:
    print(f"366 daily files, cold, in seconds after the imports. Medians of {bench.repeats} seeds.\n")
    folder = programs.input_of(bench, "daily-point")
    _reads(bench, folder)
    _opens(bench, folder)
