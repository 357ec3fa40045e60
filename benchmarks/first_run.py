"""What `sds run` gains with an empty home, by reading the original itself."""

import shutil
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import NamedTuple

import inputs
from bench import HERE, Bench, claim_memory, evict, print_table, verdict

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
    "small reads, contiguous": Case(inputs.cube, "small reads", 0.95, warm=True),
    "small reads, gzip": Case(inputs.climate, "small reads", 0.95, warm=True),
    "whole, contiguous": Case(inputs.cube, "whole", 0.95),
}


def _timed(
    bench: Bench, case: Case, path: Path, seed: int, program: str, with_sds: bool
) -> tuple[float, str]:
    home = bench.folder / "empty-home"
    shutil.rmtree(home, ignore_errors=True)
    if not case.warm:
        evict(path)
    claim_memory()
    command: list[str | Path] = [sys.executable, HERE / "first_run_programs.py", program, path, str(seed)]
    printed = bench.sds("run", "--", *command, SDS_HOME=str(home)) if with_sds else bench.run(*command)
    return float(printed.split()[0]), printed.split()[1]


def _row(bench: Bench, name: str, case: Case, path: Path) -> list[str]:
    readers = [(case.program, False), (case.program, True), *[(case.peer, False)] * bool(case.peer)]
    rounds = []
    for seed in range(bench.repeats * (3 if case.warm else 1)):
        seconds, digests = zip(*(_timed(bench, case, path, seed, *reader) for reader in readers), strict=True)
        if len(set(digests)) > 1:
            sys.exit(f"{name}: the readers got different bytes")
        rounds.append(seconds)
    plain, sds, *peer = map(median, zip(*rounds, strict=True))
    against_peer = f"{case.peer}: {seconds_text(peer[0])}, {peer[0] / sds:.2f}x" if peer else ""
    ratio = [f"{plain / sds:.3g}x", f"{case.target:g}x", verdict(plain / sds >= case.target)]
    return [name, seconds_text(plain), seconds_text(sds), *ratio, against_peer]


def main(bench: Bench) -> None:
    rows = []
    for name, case in CASES.items():
        path = bench.input(case.make)
        with bench.slowfs(path.parent) if case.slow else nullcontext(path.parent) as folder:
            rows.append(_row(bench, name, case, folder / path.name))
    print(f"The first run, with an empty home. Medians of {bench.repeats} seeds. All digests match.\n")
    print_table(["case", "plain", "SDS", "ratio", "target", "", "peer"], rows)
