"""What `sds run` gains with an empty home, by reading the original itself."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import inputs
from bench import Bench, Timing, against_target, evict, print_table, side_by_side

from sds.core.text.wording import seconds_text


class Case(NamedTuple):
    make: Callable[[Path, inputs.Rng], None]
    program: str
    target: float
    peer: str = ""  # a program that runs without SDS
    warm: bool = False
    slow: bool = False  # on slowfs


CASES = {
    "scan": Case(inputs.climate, "whole", 3, "whole by hidefix"),
    "series": Case(inputs.climate, "3 lines", 3, "3 lines with a 2 GiB chunk cache"),
    "line": Case(inputs.cube, "200 lines", 5),
    "line on slowfs": Case(inputs.cube, "10 lines", 25, slow=True),
    "stations": Case(inputs.year, "stations", 3),
    "frames": Case(inputs.year, "frames", 2),
    "one chunk": Case(inputs.one_chunk, "50 maps", 20),
    "small reads, contiguous": Case(inputs.cube, "small reads", 0.97, warm=True),
    "small reads, gzip": Case(inputs.climate, "small reads", 0.97, warm=True),
    "whole, contiguous": Case(inputs.cube, "whole", 0.95),
}


def _timed(bench: Bench, case: Case, path: Path, program: str, under_sds: bool, seed: int) -> Timing:
    home = bench.folder / "empty-home"
    shutil.rmtree(home, ignore_errors=True)
    if not case.warm:
        evict(path)
    arguments = program, path, str(seed)
    return bench.time_script("first_run_programs.py", *arguments, under_sds=under_sds, SDS_HOME=str(home))


def _row(bench: Bench, name: str, case: Case, path: Path) -> list[str]:
    ways = [(case.program, False), (case.program, True), *[(case.peer, False)] * bool(case.peer)]
    readers = [partial(_timed, bench, case, path, *way) for way in ways]
    runs = bench.repeats * (20 if case.warm else 1)  # the warm cases differ by less than two runs do
    plain, sds, *peer = side_by_side(name, readers, range(runs))
    against_peer = f"{case.peer}: {seconds_text(peer[0])}, {peer[0] / sds:.2f}x" if peer else ""
    ratio = against_target(plain / sds, case.target)
    return [name, seconds_text(plain), seconds_text(sds), *ratio, against_peer]


def main(bench: Bench) -> None:
    rows = []
    for name, case in CASES.items():
        path = bench.input(case.make)
        with bench.slowfs(path.parent) if case.slow else nullcontext(path.parent) as folder:
            rows.append(_row(bench, name, case, folder / path.name))
    medians = f"Medians of {bench.repeats} seeds, and of 20 times as many where warm."
    print(f"The first run, with an empty home. {medians} All digests match.\n")
    print_table(["case", "plain", "SDS", "ratio", "target", "", "peer"], rows)
