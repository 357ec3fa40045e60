"""Builds as whole commands, cold and synced, against the tools that rechunk a copy."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import inputs
from bench import Bench, evict, print_table, verdict
from inputs import Rng
from workloads import WORKLOADS

from sds.core.wording import numbers_text, seconds_text, size_text

_TARGETS = {"plane": 1.3, "series": 3}
_MEMORY = 256 << 20
_RECHUNK = """
import sys, h5py, rechunker, dask.array
source = h5py.File(sys.argv[1])["data"]
array = dask.array.from_array(source, chunks=(8 * source.chunks[0] if source.chunks else 8, -1, -1))
chunks = tuple(map(int, sys.argv[3].split(",")))
copy, scratch, raw = sys.argv[2] + "/copy", sys.argv[2] + "/scratch", {"compressor": None}
rechunker.rechunk(array, chunks, 256 << 20, copy, raw, scratch, raw).execute()
"""

Command = Sequence[str | Path]


def _peer_commands(source: Path, copy: Path, chunks: tuple[int, ...]) -> dict[str, Command]:
    """Each writes no filter, as the copies that are read have none."""
    by_name = ",".join(f"phony_dim_{axis}/{side}" for axis, side in enumerate(chunks))
    layout = f"data:CHUNK={'x'.join(map(str, chunks))}"
    nccopy = ["nccopy", "-k", "nc4", "-F", "none", "-c", by_name, "-m", "256M", "-h", "2G", "-e", "100003"]
    return {
        "h5repack": [
            "env",
            f"H5TOOLS_BUFSIZE={2 << 30}",
            "h5repack",
            "-f",
            "NONE",
            "-l",
            layout,
            source,
            copy,
        ],
        "nccopy": [*nccopy, source, copy],
        "nccopy -w": [*nccopy, "-w", source, copy],
        "rechunker": [sys.executable, "-c", _RECHUNK, source, copy, ",".join(map(str, chunks))],
        "cp": ["cp", "--reflink=never", source, copy],
    }


def _seconds(run: Callable[[], object], source: Path) -> float:
    evict(source)
    os.sync()
    began = time.perf_counter()
    run()
    os.sync()
    return time.perf_counter() - began


def _peer_seconds(bench: Bench, command: Command, source: Path, copy: Path) -> float:
    seconds = _seconds(partial(bench.run, *command), source)
    shutil.rmtree(copy) if copy.is_dir() else copy.unlink()
    return seconds


def _sds_seconds(bench: Bench, source: Path, chunks: tuple[int, ...]) -> float:
    bench.reset()
    time.sleep(max(0, source.stat().st_ctime + 2 - time.time()))  # a job would wait for a fresh file
    options = ["--dataset", "data", "--tile", ",".join(map(str, chunks)), "--memory", str(_MEMORY)]
    return _seconds(partial(bench.sds, "reorganize", source, *options), source)


def _against_peers(bench: Bench, name: str) -> list[str]:
    source, chunks, copy = bench.input(WORKLOADS[name].make), WORKLOADS[name].chunks, bench.folder / "copy"
    commands, ours = _peer_commands(source, copy, chunks), []
    theirs: dict[str, list[float]] = {peer: [] for peer in commands}
    for _ in range(bench.repeats):
        ours.append(_sds_seconds(bench, source, chunks))
        for peer, command in commands.items():
            if not theirs[peer] or theirs[peer][0] < 10 * ours[0]:  # one run shows that it is not the best
                theirs[peer].append(_peer_seconds(bench, command, source, copy))
    ratio = min(median(seconds) for peer, seconds in theirs.items() if peer != "cp") / median(ours)
    times = [seconds_text(median(seconds)) for seconds in (*theirs.values(), ours)]
    return [
        name,
        numbers_text(chunks),
        *times,
        f"{ratio:.2f}x",
        f"{_TARGETS[name]}x",
        verdict(ratio >= _TARGETS[name]),
    ]


def large_cube(path: Path, rng: Rng) -> None:
    inputs.cube(path, rng, scale=10)


def large_climate(path: Path, rng: Rng) -> None:
    inputs.climate(path, rng, scale=10)


def _growth(bench: Bench, name: str, make_large: Callable[[Path, Rng], None]) -> list[str]:
    seconds, peaks = [], []
    for source in (bench.input(WORKLOADS[name].make), large := bench.input(make_large)):
        seconds.append(median(_sds_seconds(bench, source, WORKLOADS[name].chunks) for _ in range(3)))
        peaks.append(bench.listed("jobs")[-1]["peak_bytes"])
    bench.reset()
    large.unlink()
    met = seconds[1] <= 12 * seconds[0] and peaks[1] < _MEMORY
    return [
        name,
        *map(seconds_text, seconds),
        f"{seconds[1] / seconds[0]:.1f}",
        "12",
        *map(size_text, peaks),
        verdict(met),
    ]


def main(bench: Bench) -> None:
    print(f"Builds with --memory 256M, in a calibrated home with no server. Medians of {bench.repeats}.\n")
    header = [
        "input",
        "chunks",
        *_peer_commands(Path(), Path(), ()),
        "SDS",
        "over the best peer",
        "target",
        "",
    ]
    print_table(header, [_against_peers(bench, name) for name in _TARGETS])


def scaling(bench: Bench) -> None:
    rows = [_growth(bench, "plane", large_cube), _growth(bench, "series", large_climate)]
    print_table(
        ["input", "build", "at ten times the size", "ratio", "target", "memory", "at ten times", ""], rows
    )
