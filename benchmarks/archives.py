"""xarray over an archive of files: through the backend, and with the script unchanged."""

import shutil
from pathlib import Path

from bench import Bench, against_target, print_table, side_by_side, verdict
from programs import copy_for, input_of, program

from sds.core.text.wording import seconds_text

TARGETS = {"daily-point": (150, 5), "daily-box": (80, 5), "daily-months": (4, 3)}


def _reads(bench: Bench, folder: Path) -> None:
    rows, copy = [], copy_for(bench, "zarr", folder)
    for name, targets in TARGETS.items():
        peers = program(bench, name, folder), program(bench, name, copy, "zarr")
        plain, zarr = side_by_side(name, peers, bench.seeds)
        rows.append([name, "open_mfdataset", seconds_text(plain), "", "", ""])
        rows.append([name, "a Zarr copy", seconds_text(zarr), f"{plain / zarr:.3g}x", "", ""])
        for route, engine, target in zip(["the backend", "unchanged"], ["sds", ""], targets, strict=True):
            bench.reset()
            reader = program(bench, name, folder, engine, under_sds=not engine)
            first = reader(0).seconds
            (second,) = side_by_side(name, [reader], bench.seeds)
            bench.sds("optimize")
            (seconds,) = side_by_side(name, [reader], bench.seeds)
            for stage, each in ("first run", first), ("no replica", second):
                rows.append([name, f"{route}, {stage}", seconds_text(each), f"{plain / each:.3g}x", "", ""])
            ratio = against_target(plain / seconds, target)
            rows.append([name, f"{route}, optimized", seconds_text(seconds), *ratio])
    print_table(["script", "reader", "seconds", "ratio", "target", ""], rows)


def _opens(bench: Bench, folder: Path) -> None:
    tenth = bench.folder / "tenth"
    shutil.rmtree(tenth, ignore_errors=True)
    tenth.mkdir()
    for path in sorted(folder.glob("*.nc"))[:36]:
        shutil.copy(path, tenth)
    bench.reset()
    name = "daily-open"
    whole, part = (program(bench, name, path, "sds") for path in (folder, tenth))
    first_growth = whole(0).seconds / part(0).seconds
    plain, again = side_by_side(name, [program(bench, name, folder), whole], bench.seeds)
    (of_tenth,) = side_by_side(name, [part], bench.seeds)
    rows = [["the second open, over open_mfdataset's", *against_target(plain / again, 50)]]
    for which, growth in ("first", first_growth), ("second", again / of_tenth):
        rows.append([f"ten times the files, {which} open", f"{growth:.3g}x", "12x", verdict(growth <= 12)])
    print_table(["case", "ratio", "target", ""], rows)


def main(bench: Bench) -> None:
    print(f"366 daily files, cold, in seconds after the imports. Medians of {bench.repeats} seeds.\n")
    folder = input_of(bench, "daily-point")
    _reads(bench, folder)
    _opens(bench, folder)
