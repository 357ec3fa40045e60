"""What it costs to start a command, and to load the engine and open a replica."""

import json
import os
import pty
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import median

import h5py
from bench import Bench, evict, print_table, seconds_of, verdict
from inputs import Rng, climate

from sds.core.text.wording import seconds_text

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
_FEW_READS = "import sys, h5py; data = h5py.File(sys.argv[1])['data']; data[0], data[1], data[:, 2]"
_RUN_TARGET = 0.05
_RUN_FORMS = (
    "--",
    "",
    "--quiet --",
    "--summary --",
    "--report counts.json --",
    "--report=counts.json -q",
    "--summary --report /dev/stderr --",
)


def _row(case: str, seconds: list[float], target: float) -> list[str]:
    return [case, seconds_text(median(seconds)), seconds_text(target), verdict(median(seconds) <= target)]


def _first_read_seconds(bench: Bench, cold: bool) -> float:
    if cold:
        evict(bench.home)
    return float(bench.sds("run", "--", sys.executable, "-c", _FIRST_READ, bench.input(climate)))


def _empty_build_seconds(bench: Bench) -> float:
    """All but the work: the command, its server and two ranks start and end."""
    seconds = seconds_of(bench.sds, "reorganize", bench.input(tiny), "--dataset", "data", "--ranks", "2")
    bench.sds("drop", bench.listed("replicas")[-1]["id"])
    return seconds


def tiny(path: Path, rng: Rng) -> None:
    with h5py.File(path, "w") as file:
        file["data"] = rng.normal(size=(8, 8))


def _process_seconds(command: Sequence[str | Path], home: Path, on_terminal: bool) -> float:
    ours, theirs = pty.openpty() if on_terminal else os.pipe()  # either holds the little that is printed
    environment = os.environ | {"SDS_HOME": str(home)}
    began = time.perf_counter()
    subprocess.run(command, env=environment, cwd=home.parent, stdout=theirs, stderr=theirs, check=True)
    seconds = time.perf_counter() - began
    os.close(ours)
    os.close(theirs)
    return seconds


def _run_forms(bench: Bench) -> None:
    """What `sds run` adds to a whole process. Each run is set against a plain one just before it."""
    sds = Path(sys.executable).with_name("sds")
    programs: dict[str, list[str | Path]] = {
        "true": ["true"],
        "h5py": [sys.executable, "-c", _FEW_READS, bench.input(tiny)],
    }
    used, fresh, configured = (bench.folder / f"{name}-home" for name in ("used", "fresh", "configured"))
    configured.mkdir(mode=0o700, exist_ok=True)
    (configured / "config.toml").write_text('budget = "50G"\ntile_cache = "512M"\n')
    cases = {
        "terminal": (used, True),
        "pipe": (used, False),
        "fresh home": (fresh, True),
        "config.toml": (configured, True),
    }
    added = defaultdict[tuple[str, str, str], list[float]](list)
    for _, name, form, case in product(range(4 * bench.repeats), programs, _RUN_FORMS, cases):
        shutil.rmtree(fresh, ignore_errors=True)
        plain = _process_seconds(programs[name], *cases[case])
        wrapped = _process_seconds([sds, "run", *form.split(), *programs[name]], *cases[case])
        added[name, form, case].append(wrapped - plain)
    rows = []
    for name, form in product(programs, _RUN_FORMS):
        medians = [median(added[name, form, case]) for case in cases]
        command = " ".join(["sds run", *form.split(), name])
        cells = [f"{1e3 * seconds:+.0f} ms" for seconds in medians]
        rows.append([f"`{command}`", *cells, verdict(max(medians) <= _RUN_TARGET)])
    print_table(["added by", *cases, f"target: {seconds_text(_RUN_TARGET)}"], rows)


def main(bench: Bench) -> None:
    _run_forms(bench)
    bench.reset()
    bench.sds("reorganize", bench.input(climate), "--dataset", "data", "--tile", "365,1,2")
    report = bench.folder / "report.json"
    bench.sds("run", "--report", report, "--", sys.executable, "-c", _FIRST_READ, bench.input(climate))
    if json.loads(report.read_text())["fallbacks"]:
        sys.exit("startup: a read was not redirected")
    runs = range(4 * bench.repeats)
    rows = [_row("`sds --help`", [seconds_of(bench.sds, "--help") for _ in runs], 0.15)]
    rows += [
        _row(
            f"the first read over a later one, {state}",
            [_first_read_seconds(bench, state == "cold") for _ in runs],
            0.002,
        )
        for state in ("cold", "warm")
    ]
    rows += [
        _row("`sds status`", [seconds_of(bench.sds, "status") for _ in runs], 0.3),
        _row("building a replica of 64 numbers", [_empty_build_seconds(bench) for _ in runs], 0.6),
    ]
    print_table(["starting", "median", "target", ""], rows)
