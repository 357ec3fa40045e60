"""What MPI programs and pools of processes gain on their first run."""

import json
import re
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import h5py
import inputs
from bench import HERE, Bench, Timing, against_target, claim_memory, evict, print_table, side_by_side

from sds.core.text.wording import seconds_text

_LEAST = 0.97
_RANK_TARGETS = {"slabs": 1.5, "planes": 4, "columns": 4}
_POOLS = {
    "bands": (inputs.climate, 3),
    "bands, spawned": (inputs.climate, 3),
    "bands, map by map": (inputs.climate, 3),
    "stations": (inputs.climate, 3),
    "the same maps": (inputs.climate, 3),
    "their own maps": (inputs.climate, _LEAST),
    "loader, 2 workers": (inputs.episodes, 4),
    "loader, 8 workers": (inputs.episodes, 4),
}
Command = Sequence[str | Path]


def _first_run(bench: Bench, command: Command, under_sds: bool, **environment: str) -> str:
    home = bench.folder / "empty-home"
    shutil.rmtree(home, ignore_errors=True)
    run = partial(bench.sds, "run", "--") if under_sds else bench.run
    return run(*command, SDS_HOME=str(home), **environment)


def _timed(bench: Bench, command: Command, path: Path, under_sds: bool, seed: int) -> Timing:
    evict(path)
    claim_memory()
    began = time.perf_counter()
    printed = _first_run(bench, [*command, str(seed)], under_sds)
    return Timing(time.perf_counter() - began, *json.loads(printed))


def _cells(bench: Bench, name: str, command: Command, path: Path, target: float) -> list[str]:
    """The times that it prints, their ratio against the target, and that of the whole commands."""
    readers = [cache(partial(_timed, bench, command, path, under_sds)) for under_sds in (False, True)]
    plain, sds = side_by_side(name, readers, bench.seeds)
    whole_plain, whole = side_by_side(name, readers, bench.seeds, whole_process=True)
    ratio = against_target(plain / sds, target)
    return [seconds_text(plain), seconds_text(sds), *ratio, f"{whole_plain / whole:.3g}x"]


def _settled_input(bench: Bench, make: Callable[[Path, inputs.Rng], None]) -> Path:
    """SDS keeps nothing of a file that has just changed."""
    path = bench.input(make)
    time.sleep(max(0, path.stat().st_ctime + 3 - time.time()))
    return path


def ranks(bench: Bench) -> None:
    job = "mpiexec.mpich", "-n", "2", bench.compiled("parallel_read", "hdf5-mpich")
    rows = []
    for make, mode in [
        (inputs.climate, "collective"),
        (inputs.climate, "independent"),
        (inputs.bricks, "collective"),
        (inputs.unfiltered_maps, "collective"),
    ]:
        path = _settled_input(bench, make)
        for pattern, target in _RANK_TARGETS.items():
            least = _LEAST if make is inputs.unfiltered_maps else target
            cells = _cells(bench, pattern, [*job, path, pattern, mode], path, least)
            rows.append([make.__name__, mode, pattern, *cells])
    print(f"2 ranks, first run, cold. Medians of {bench.repeats} seeds. All digests match.\n")
    print_table(["file", "mode", "pattern", "plain", "SDS", "ratio", "target", "", "whole command"], rows)


def _chunks_in(path: Path) -> int:
    with h5py.File(path) as file:
        arrays = [file["data"]] if "data" in file else [episode["rgb"] for episode in file.values()]
        return sum(array.id.get_num_chunks() for array in arrays)


def _decodes_per_chunk(bench: Bench, command: Command, path: Path) -> str:
    log = bench.folder / "reads.log"
    log.unlink(missing_ok=True)
    evict(path)
    _first_run(bench, [*command, "1"], True, SDS_LOG=str(log))
    return f"{sum(map(int, re.findall(r'decoded_chunks=([0-9]+)', log.read_text()))) / _chunks_in(path):.2f}"


def pools(bench: Bench) -> None:
    python = sys.executable, HERE / "processes_programs.py"
    rows = []
    for name, (make, target) in _POOLS.items():
        command = *python, name, (path := _settled_input(bench, make))
        rows.append(
            [name, *_cells(bench, name, command, path, target), _decodes_per_chunk(bench, command, path)]
        )
    print(f"Pools, first run, cold. Medians of {bench.repeats} seeds. All digests match.\n")
    print_table(
        ["program", "plain", "SDS", "ratio", "target", "", "whole command", "decodes per chunk"], rows
    )
    command = *python, "memory", (path := bench.input(inputs.episodes))
    plain, sds = (int(_first_run(bench, [*command, "1"], way).split()[0]) >> 20 for way in (False, True))
    with h5py.File(path) as file:
        decoded = sum(episode["rgb"].nbytes for episode in file.values()) >> 20
    print(
        f"8 workers hold {plain} MiB plain and {sds} MiB under SDS. The file's chunks have {decoded} MiB.\n"
    )
