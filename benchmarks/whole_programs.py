"""Ten programs as whole processes, timed from outside: under SDS, and with what people do instead."""

from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean, median
from subprocess import CalledProcessError

import chart
from bench import Bench, Timing, print_table, side_by_side, verdict
from programs import bytes_in, copy_for, input_of, optimize, program

from scripts import INPUTS
from sds.core.text.wording import size_text

CHART = Path("build/programs.svg")
_FIRST_TARGET, _OPTIMIZED_TARGET, _LEAST = 2.5, 4.5, 0.95
_UNDER_XARRAY = [
    name for name in INPUTS if name.startswith("daily") or name in ("year-point", "year-dask", "year-months")
]
_PEERS = {"cache": "2 GiB cache", "hidefix": "hidefix", "kerchunk": "kerchunk", "zarr": "Zarr copy"}


def main(bench: Bench) -> None:
    seconds, rows = {}, []
    for name in INPUTS:
        building = optimize(bench, name, folder := input_of(bench, name))
        readers = [
            program(bench, name, folder),
            program(bench, name, folder, under_sds=True, home=bench.folder / "empty-home", fresh=True),
            program(bench, name, folder, under_sds=True),
        ]
        plain, *others = seconds[name] = side_by_side(name, readers, bench.seeds, whole_process=True)
        stages = [f"{each:.2f} s, {plain / each:.2f}x" for each in others]
        disk = sum(replica["bytes"] for replica in bench.listed("replicas"))
        sizes = map(size_text, [bytes_in(folder), disk])
        rows.append([name, f"{plain:.2f} s", *stages, f"{building:.1f} s", *sizes])
    print(
        f"Whole processes, with the data not cached. Medians of {bench.repeats} seeds. All digests match.\n"
    )
    print_table(["program", "plain", "first run", "optimized", "sds optimize", "input", "replicas"], rows)
    first, optimized = ([each[0] / each[stage] for each in seconds.values()] for stage in (1, 2))
    figures = {
        "geometric mean, first run": (geometric_mean(first), _FIRST_TARGET),
        "geometric mean, optimized": (geometric_mean(optimized), _OPTIMIZED_TARGET),
        "the worst": (min(first + optimized), _LEAST),
    }
    print_table(
        ["", "ratio", "target", ""],
        [
            [name, f"{ratio:.2f}x", f"{target}x", verdict(ratio >= target)]
            for name, (ratio, target) in figures.items()
        ],
    )
    chart.draw(CHART, seconds)
    print(f"The chart is in {CHART}.\n")


def _cell(timings: list[Timing], plain: list[Timing]) -> str:
    agrees = [each.digest for each in timings] == [each.digest for each in plain]
    return f"{median(each.process_seconds for each in timings):.2f} s" + ", other values" * (not agrees)


def peers(bench: Bench, names: Iterable[str] = INPUTS) -> None:
    rows = []
    for name in names:
        optimize(bench, name, folder := input_of(bench, name))
        engines = ["", *(_PEERS if name in _UNDER_XARRAY else ["cache"])]
        paths = {
            each: copy_for(bench, each, folder) if each in ("zarr", "kerchunk") else folder
            for each in engines
        }
        timings: dict[str, list[Timing]] = {each: [] for each in [*engines, "SDS", "backend"]}
        for seed in bench.seeds:
            for engine, path in list(paths.items()):
                try:
                    timings[engine].append(program(bench, name, path, engine)(seed))
                except CalledProcessError:  # as hidefix does on packed integers
                    if not engine:
                        raise
                    del paths[engine]
            timings["SDS"].append(program(bench, name, folder, under_sds=True)(seed))
        if name.startswith("daily"):
            optimize(bench, name, folder, "sds")
            timings["backend"] = list(map(program(bench, name, folder, "sds"), bench.seeds))
        cells = {engine: _cell(each, timings[""]) for engine, each in timings.items() if each}
        cells |= dict.fromkeys(set(engines) - set(paths), "fails")
        rows.append([name, *(cells.get(each, "") for each in ["", *_PEERS, "SDS", "backend"])])
    print(
        f"Whole processes, with the data not cached. Medians of {bench.repeats} seeds. SDS has optimized.\n"
    )
    print_table(["program", "plain", *_PEERS.values(), "sds run", 'engine="sds"'], rows)
