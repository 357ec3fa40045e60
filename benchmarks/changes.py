"""Files that grow, are stamped or are virtual, and a caller that the loader hides."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from bench import Bench, against_target, print_table, side_by_side
from programs import input_of, optimize, program

from scripts import grow
from sds.core.text.wording import seconds_text

_SETTLING_SECONDS = 2


def _row(bench: Bench, case: str, name: str, folder: Path, target: float) -> list[str]:
    readers = program(bench, name, folder), program(bench, name, folder, under_sds=True)
    plain, sds = side_by_side(name, readers, bench.seeds)
    return [case, seconds_text(plain), seconds_text(sds), *against_target(plain / sds, target)]


def _optimized(bench: Bench, name: str) -> Path:
    """A copy of the input, as these programs change theirs."""
    shutil.rmtree(bench.folder / "changing", ignore_errors=True)
    folder = Path(shutil.copytree(input_of(bench, name), bench.folder / "changing"))
    optimize(bench, name, folder)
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
        _row(bench, "year-stations", "year-stations", folder, 200),
        _row(bench, "... through a deep-bound libnetcdf", "year-deep-bound", folder, 200),
    ]
    for name, change in changes.items():
        before = _sizes(bench)
        change(folder)
        time.sleep(_SETTLING_SECONDS)
        rows.append(_row(bench, f"after {name}", "year-stations", folder, 20))
        bench.sds("optimize")
        written = sum(size for number, size in _sizes(bench).items() if number not in before)
        case = f"... and optimize, which wrote {written / sum(before.values()):.1%}"
        rows.append(_row(bench, case, "year-stations", folder, 200))
    for name, target in ("cells", 10), ("sinograms", 20):
        rows.append(_row(bench, name, name, _optimized(bench, name), target))
    print(f"Cold, after one traced run and `sds optimize`. Medians of {bench.repeats}. All digests match.\n")
    print_table(["case", "plain", "SDS", "ratio", "target", ""], rows)
