"""Builds as whole commands, cold and synced, against the tools that rechunk a copy."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import h5py
import inputs
import programs
from bench import Bench, claim_memory, evict, print_table, verdict
from inputs import Rng
from workloads import WORKLOADS

from sds.core.text.wording import numbers_text, seconds_text, size_text

_TARGETS = {"plane": 2, "series": 3}  # over the best peer
_OVER_CP = 1.3  # is as good, for a source with nothing to decode
_MEMORY = 256 << 20
_RECHUNK = """
import sys, h5py, rechunker, dask.array
source = h5py.File(sys.argv[1])["data"]
array = dask.array.from_array(source, chunks=(8 * source.chunks[0] if source.chunks else 8, -1, -1))
chunks = tuple(map(int, sys.argv[3].split(",")))
copy, scratch, raw = sys.argv[2] + "/copy", sys.argv[2] + "/scratch", {"compressor": None}
rechunker.rechunk(array, chunks, 256 << 20, copy, raw, scratch, raw).execute()
"""

_TO_ZARR = """
import sys, xarray as xr, zarr
zarr.config.set({"async.concurrency": 64})
whole = xr.open_mfdataset(sys.argv[1] + "/*.nc", data_vars="minimal", coords="minimal", compat="override",
                          mask_and_scale=False).drop_encoding().load()
steps, rows, columns = whole.t2m.shape
encoding = {"chunks": (steps, 8, 8), "compressors": None}
if sys.argv[3] == "shards":
    encoding["shards"] = steps, 64, -(-columns // 8) * 8
whole.to_zarr(sys.argv[2], encoding=dict.fromkeys(whole.data_vars, encoding))
"""
_BOTH = ["--dataset", "t2m", "--dataset", "d2m", "--tile", ":,8,8", "--codec", "none"]

Command = Sequence[str | Path]


def _peer_commands(source: Path, copy: Path, chunks: tuple[int, ...]) -> dict[str, Command]:
    """Each writes no filter, as the copies that are read have none."""
    by_name = ",".join(f"phony_dim_{axis}/{side}" for axis, side in enumerate(chunks))
    layout = f"data:CHUNK={'x'.join(map(str, chunks))}"
    h5repack = ["env", f"H5TOOLS_BUFSIZE={2 << 30}", "h5repack", "-f", "NONE", "-l", layout]
    nccopy = ["nccopy", "-k", "nc4", "-F", "none", "-c", by_name, "-m", "256M", "-h", "2G", "-e", "100003"]
    return {
        "h5repack": [*h5repack, source, copy],
        "nccopy": [*nccopy, source, copy],
        "nccopy -w": [*nccopy, "-w", source, copy],
        "rechunker": [sys.executable, "-c", _RECHUNK, source, copy, ",".join(map(str, chunks))],
        "cp": ["cp", "--reflink=never", source, copy],
    }


def _seconds(source: Path, run: Callable[..., object], *arguments: object) -> float:
    evict(source)
    os.sync()
    claim_memory(3 << 30)  # for the source, the copy and the buffers
    began = time.perf_counter()
    run(*arguments)
    os.sync()
    return time.perf_counter() - began


def _disk_seconds(source: Path, copy: Path) -> float:
    """To write and sync the data from memory, and nothing else."""
    with h5py.File(source) as file:
        data = file["data"][...]
    seconds = _seconds(source, data.tofile, copy)
    copy.unlink()
    return seconds


def _peer_seconds(bench: Bench, command: Command, source: Path, copy: Path) -> float:
    seconds = _seconds(source, bench.run, *command)
    shutil.rmtree(copy) if copy.is_dir() else copy.unlink()
    return seconds


def _build_seconds(bench: Bench, source: Path, options: Sequence[str]) -> float:
    """Of a file, or of all in a folder."""
    bench.reset()
    bench.sds("status")  # the home has been used before
    time.sleep(max(0, source.stat().st_ctime + 2 - time.time()))  # a job would wait for a fresh file
    files, means = sorted(source.glob("*.nc")) or [source], ["--memory", str(_MEMORY), "--ranks", "2"]
    return _seconds(source, bench.sds, "reorganize", *files, *options, *means)


def _tiled(chunks: tuple[int, ...]) -> list[str]:
    return ["--dataset", "data", "--tile", ",".join(map(str, chunks))]


def _against_peers(bench: Bench, name: str) -> list[str]:
    source, chunks, copy = bench.input(WORKLOADS[name].make), WORKLOADS[name].chunks, bench.folder / "copy"
    commands, ours, disk = _peer_commands(source, copy, chunks), [], []
    theirs: dict[str, list[float]] = {peer: [] for peer in commands}
    for _ in range(bench.repeats):
        ours.append(_build_seconds(bench, source, _tiled(chunks)))
        disk.append(_disk_seconds(source, copy))
        for peer, command in commands.items():
            if not theirs[peer] or theirs[peer][0] < 5 * ours[0]:  # one run shows that it is not the best
                theirs[peer].append(_peer_seconds(bench, command, source, copy))
    ratio = min(median(seconds) for peer, seconds in theirs.items() if peer != "cp") / median(ours)
    times = [seconds_text(median(seconds)) for seconds in (*theirs.values(), disk, ours)]
    over_cp = median(ours) / median(theirs["cp"])
    met = ratio >= _TARGETS[name] or (name == "plane" and over_cp <= _OVER_CP)
    return [
        name,
        numbers_text(chunks),
        *times,
        f"{over_cp:.2f}",
        f"{ratio:.2f}x",
        f"{_TARGETS[name]}x",
        verdict(met),
    ]


def _against_xarray(bench: Bench, folder: Path) -> None:
    """It holds all the data in memory, which is faster than dask's rechunking."""
    copy, library = bench.folder / "copy", f"PYTHONPATH={programs.zarr_library(bench)}"
    command: Command = ["env", library, sys.executable, "-W", "ignore", "-c", _TO_ZARR, folder, copy]
    rounds = [
        [
            *(_peer_seconds(bench, [*command, way], folder, copy) for way in ("chunks", "shards")),
            _build_seconds(bench, folder, _BOTH),
        ]
        for _ in range(bench.repeats)
    ]
    *theirs, ours = map(median, zip(*rounds, strict=True))
    ratio = min(theirs) / ours
    row = ["daily", *map(seconds_text, [*theirs, ours]), f"{ratio:.2f}x", "5x", verdict(ratio >= 5)]
    print_table(["input", "xarray to Zarr", "with shards", "SDS", "over the best", "target", ""], [row])


def _traffic(bench: Bench, source: Path, chunks: tuple[int, ...]) -> list[float]:
    """With the source and the home on slowfs: bytes read and written over those of the data, and requests."""
    bench.reset()
    with h5py.File(source) as file:
        stored, plain = file["data"].id.get_storage_size(), file["data"].nbytes
    with bench.slowfs(bench.folder) as mount:
        means = ["--memory", str(_MEMORY), "--ranks", "2"]
        bench.sds(
            "reorganize", mount / source.name, *_tiled(chunks), *means, SDS_HOME=str(mount / bench.home.name)
        )
        counts = json.loads((mount / ".requests").read_text())
    requests = sum(counts[kind] for kind in ("metadata", "opens", "reads", "writes"))
    return [counts["bytes_read"] / stored, counts["bytes_written"] / plain, requests]


def large_cube(path: Path, rng: Rng) -> None:
    inputs.cube(path, rng, scale=10)


def large_climate(path: Path, rng: Rng) -> None:
    inputs.climate(path, rng, scale=10)


def _growth(bench: Bench, name: str, make_large: Callable[[Path, Rng], None]) -> list[list[str]]:
    figures, chunks = [], WORKLOADS[name].chunks
    for source in (bench.input(WORKLOADS[name].make), large := bench.input(make_large)):
        seconds = median(_build_seconds(bench, source, _tiled(chunks)) for _ in range(3))
        figures.append([seconds, bench.listed("jobs")[-1]["peak_bytes"], *_traffic(bench, source, chunks)])
    bench.reset()
    large.unlink()
    times, peaks, reads, writes, requests = zip(*figures, strict=True)

    def grown(what: str, both: Sequence[float], text: Callable[[float], str], most: int) -> list[str]:
        ratio = both[1] / both[0]
        return [name, what, *map(text, both), f"{ratio:.1f} times, of {most}", verdict(ratio <= most)]

    return [
        grown("time", times, seconds_text, 11),
        grown("requests", requests, "{:,}".format, 15),
        [name, "a rank's memory", *map(size_text, peaks), size_text(_MEMORY), verdict(max(peaks) < _MEMORY)],
        *(
            [name, what, *map("{:.2f}".format, both), "1.2", verdict(max(both) <= 1.2)]
            for what, both in (("bytes read", reads), ("bytes written", writes))
        ),
    ]


def main(bench: Bench) -> None:
    print(f"2 ranks with --memory 256M, in a calibrated home with no server. Medians of {bench.repeats}.\n")
    header = [
        "input",
        "chunks",
        *_peer_commands(Path(), Path(), ()),
        "writing alone",
        "SDS",
        "times cp",
        "over the best peer",
        "target",
        "",
    ]
    print_table(header, [_against_peers(bench, name) for name in _TARGETS])
    _against_xarray(bench, programs.input_of(bench, "daily-point"))


def scaling(bench: Bench) -> None:
    rows = [*_growth(bench, "plane", large_cube), *_growth(bench, "series", large_climate)]
    print_table(["input", "", "as it is", "at ten times the size", "target", ""], rows)
