"""What `sds run` gains on the programs of public reports of slow reads, when their files are cached."""

import shutil
import sys
import time
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from bench import HERE, Bench, Timing, print_table, side_by_side, verdict
from cases_programs import CASES

from sds.core.text.wording import seconds_text

_STAGES = _FIRST, _SECOND, _OPTIMIZED = "first run", "second run", "optimized"
_LEAST = 0.97  # at every stage
_TARGETS: dict[str, dict[str, float]] = {
    "anndata2506": {_FIRST: 2.5},
    "h5py2001-object": {_FIRST: 5, _OPTIMIZED: 50},
    "hyperspy3490-blosc2": {_FIRST: 8},
    "hyperspy3490-zfp": {_FIRST: 8},
    "maniskill1040": {_FIRST: 4},
    "netcdf680": {_FIRST: 5},
    "xarray4198": {_SECOND: 2},
    "zea504": {_FIRST: 2.5},
}
_TO_OPTIMIZE = ("h5py2001-object", "h5py2001-fsspec", "hyperspy3490-blosc2", "netcdf680")
_SETTLE_SECONDS = 3  # SDS caches nothing of a file that has just changed
_SECONDS_A_REPEAT = 2.5


def named(name: str) -> list[str]:
    """A report's name stands for all its variants."""
    return [case for case in CASES if name in (case, case.partition("-")[0])]


def _input(bench: Bench, name: str) -> Path:
    folder = bench.folder / "cases" / CASES[name].input
    if not folder.exists():
        (unfinished := folder.with_suffix(".new")).mkdir(parents=True, exist_ok=True)
        bench.run(sys.executable, HERE / "cases_programs.py", name, unfinished, "make")
        unfinished.rename(folder)
    return folder


def _timed(bench: Bench, name: str, stage: str | None, seed: int) -> Timing:
    """With no stage, it runs without SDS. The second run finds the home as the first has left it."""
    home = bench.home if stage == _OPTIMIZED else bench.folder / "empty-home"
    if stage == _FIRST:
        shutil.rmtree(home, ignore_errors=True)
    arguments = name, _input(bench, name), str(seed)
    return bench.time_script("cases_programs.py", *arguments, under_sds=bool(stage), SDS_HOME=str(home))


def _seeds(bench: Bench, used: list[int]) -> Iterator[int]:
    """As many as a case's share of the time allows, so that the quick ones, which vary most, get more."""
    end = time.monotonic() + bench.repeats * _SECONDS_A_REPEAT
    while time.monotonic() < end:
        used.append(len(used) + 1)
        yield used[-1]


def _row(bench: Bench, name: str) -> list[str]:
    stages = _STAGES if name in _TO_OPTIMIZE else _STAGES[:2]
    for file in _input(bench, name).iterdir():
        file.read_bytes()  # into the page cache
    if _OPTIMIZED in stages:
        bench.reset()
        _timed(bench, name, _OPTIMIZED, 0)
        bench.sds("optimize")
    seeds: list[int] = []
    readers = [partial(_timed, bench, name, stage) for stage in (None, *stages)]
    plain, *others = side_by_side(name, readers, _seeds(bench, seeds))
    ratios = {stage: plain / seconds for stage, seconds in zip(stages, others, strict=True)}
    targets = _TARGETS.get(name, {})
    return [
        name,
        str(len(seeds)),
        seconds_text(plain),
        *(f"{ratios[stage]:.3g}x" if stage in ratios else "" for stage in _STAGES),
        ", ".join(f"{stage} {target:g}x" for stage, target in targets.items()) or f"{_LEAST}x",
        verdict(all(ratio >= targets.get(stage, _LEAST) for stage, ratio in ratios.items())),
    ]


def main(bench: Bench, names: Collection[str] = CASES) -> None:
    changed = [file.stat().st_ctime for name in names for file in _input(bench, name).iterdir()]
    time.sleep(max(0, max(changed) + _SETTLE_SECONDS - time.time()))
    rows = [_row(bench, name) for name in names]
    print("The seconds that each program prints, warm. Medians over the seeds. All digests match.\n")
    print_table(["case", "seeds", "plain", *_STAGES, "target", ""], rows)
