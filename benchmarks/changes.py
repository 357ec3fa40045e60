"""Files that grow, are stamped or are virtual, and a caller that the loader hides."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from bench import Bench, print_table, verdict
from programs import input_of, time_program

from scripts import grow
from sds.core.text.wording import seconds_text

_SETTLING_SECONDS = 2


def _contest(bench: Bench, name: str, folder: Path) -> tuple[float, float]:
    plain, sds = [], []
    for seed in range(1, 1 + bench.repeats):
        plain.append(time_program(bench, name, folder, seed))
        sds.append(time_program(bench, name, folder, seed, under_sds=True))
        if plain[-1].digest != sds[-1].digest:
            raise SystemExit(f"{name}: the readers got different bytes")
    return median(each.seconds for each in plain), median(each.seconds for each in sds)


def _row(case: str, seconds: tuple[float, float], target: float) -> list[str]:
    ratio = seconds[0] / seconds[1]
    return [case, *map(seconds_text, seconds), f"{ratio:.3g}x", f"{target:g}x", verdict(ratio >= target)]


def _optimized(bench: Bench, name: str) -> Path:
    """A copy of the input, as these programs change theirs."""
    bench.reset()
    shutil.rmtree(bench.folder / "changing", ignore_errors=True)
    folder = Path(shutil.copytree(input_of(bench, name), bench.folder / "changing"))
    time_program(bench, name, folder, 0, under_sds=True)
    bench.sds("optimize")
    return folder


def _sizes(bench: Bench) -> dict[str, int]:
    return {each["id"]: each["bytes"] for each in bench.listed("replicas")}


def main(bench: Bench) -> None:
    changes: dict[str, Callable[[Path], None]] = {
        "grow": grow,
        "touch": lambda folder: os.utime(folder / "year.nc"),
        "chmod": lambda folder: (folder / "year.nc").chmod(0o640),
    }
    folder = _optimized(bench, "year-stations")
    rows = [
        _row("year-stations", _contest(bench, "year-stations", folder), 200),
        _row("... through a deep-bound libnetcdf", _contest(bench, "year-deep-bound", folder), 200),
    ]
    for name, change in changes.items():
        before = _sizes(bench)
        change(folder)
        time.sleep(_SETTLING_SECONDS)
        rows.append(_row(f"after {name}", _contest(bench, "year-stations", folder), 20))
        bench.sds("optimize")
        written = sum(size for number, size in _sizes(bench).items() if number not in before)
        case = f"... and optimize, which wrote {written / sum(before.values()):.1%}"
        rows.append(_row(case, _contest(bench, "year-stations", folder), 200))
    for name, target in ("cells", 10), ("sinograms", 20):
        rows.append(_row(name, _contest(bench, name, _optimized(bench, name)), target))
    print(f"Cold, after one traced run and `sds optimize`. Medians of {bench.repeats}. All digests match.\n")
    print_table(["case", "plain", "SDS", "ratio", "target", ""], rows)
