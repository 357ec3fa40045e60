"""Programs that read over HTTP, through slowhttp.py."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import h5py
import numpy as np
from bench import HERE, Bench, Reader, Timing, against_target, print_table, seconds_of, side_by_side, verdict
from programs import zarr_library
from remote_programs import BEAMS, CHANNELS, COLUMNS, FIELDS, FILES, MONTHS, ROWS, SAMPLES, TAKEN_ROWS

from scripts import write_netcdf
from sds.core.text.wording import seconds_text

# Only those that have come near the best for each program: some others take minutes.
_CACHES = {
    "point": ["all:1", "blockcache:4194304", "blockcache:33554432", "background:4194304"],
    "track": ["blockcache:65536", "blockcache:262144", "blockcache:1048576", "blockcache:4194304", "all:1"],
    "channel": ["all:1", "blockcache:33554432", "background:16777216", "background:33554432", "none:1"],
}
_CHUNK_ROWS = 10_000


def _make_inputs(folder: Path) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    for month, name in enumerate(MONTHS):
        write_netcdf(folder / name, 120 * month, 120, packed=False)
    with h5py.File(folder / "granule.h5", "w") as file:
        for beam, field in np.ndindex(BEAMS, FIELDS):
            values = rng.normal(size=ROWS).cumsum().astype("f4")
            name = f"beam{beam}/field{field}"
            file.create_dataset(name, data=values, chunks=(_CHUNK_ROWS,), compression="gzip").attrs[
                "units"
            ] = "m"
    with h5py.File(folder / "recording.h5", "w") as file:
        samples = rng.normal(0, 40, (SAMPLES, CHANNELS)).astype("i2")
        file.create_dataset("voltage", data=samples, chunks=(8192, CHANNELS), compression=1)
    (folder / "made").touch()


@contextmanager
def _served(folder: Path, rate: float = 80e6) -> Iterator[str]:
    command = [sys.executable, str(HERE / "slowhttp.py"), str(folder), "0.03", str(rate)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def _counted(url: str, work: Callable[[], object]) -> tuple[int, int]:
    """Its requests and bytes."""
    before = json.load(urlopen(f"{url}/.requests"))
    work()
    after = json.load(urlopen(f"{url}/.requests"))
    return after["requests"] - before["requests"], after["bytes"] - before["bytes"]


def _program(
    bench: Bench, name: str, url: str, way: str, under_sds: bool = False, first: bool = False
) -> Reader:
    is_apart = way in ("remfile", "h5coro", "references", "zarr")
    environment = {"PYTHONPATH": str(zarr_library(bench))} if is_apart else {}

    def run(seed: int) -> Timing:
        if first:
            bench.reset()
        return bench.time_script(
            "remote_programs.py", name, url, str(seed), way, under_sds=under_sds, **environment
        )

    return run


def _needed_bytes(folder: Path, name: str) -> float:
    """Of the chunks that hold what it reads."""
    arrays = {"point": ["t2m"], "track": COLUMNS, "channel": ["voltage"]}[name]
    stored = sum(
        h5py.File(folder / file)[each].id.get_storage_size() for file in FILES[name] for each in arrays
    )
    return float(stored * ((TAKEN_ROWS + _CHUNK_ROWS) / ROWS if name == "track" else 1))


def _reads(bench: Bench, folder: Path, url: str, name: str) -> list[list[str]]:
    program = partial(_program, bench, name, url)
    cache = min(_CACHES[name], key=lambda way: program(way)(0).process_seconds)
    ways = ["plain", cache, "remfile", "h5coro", "references", "zarr"]
    timings: dict[str, list[Timing]] = {}

    def noting(label: str, reader: Reader) -> Reader:
        def run(seed: int) -> Timing:
            timings.setdefault(label, []).append(found := reader(seed))
            return found

        return run

    readers = {way: program(way) for way in ways} | {"SDS, first run": program("plain", True, first=True)}
    readers["SDS, second run"] = program("plain", True)
    if name == "point":
        readers['engine="sds", first run'] = program("backend", first=True)
    side_by_side(name, [noting(*each) for each in readers.items()], bench.seeds)
    moved = {label: _counted(url, partial(reader, 0)) for label, reader in readers.items()}
    for way, label in [("plain", "SDS"), *[("backend", 'engine="sds"')] * (name == "point")]:
        program(way, way == "plain", first=True)(0)
        bench.sds("optimize")
        reader, label = program(way, way == "plain"), f"{label}, optimized"
        for seed in bench.seeds:
            if noting(label, reader)(seed).digest != timings["plain"][seed - 1].digest:
                sys.exit(f"{name}: a replica gave other bytes")
        moved[label] = _counted(url, partial(reader, 1))

    whole = {label: median(each.process_seconds for each in found) for label, found in timings.items()}
    inner = {label: median(each.seconds for each in found) for label, found in timings.items()}
    print_table(
        [name, "whole process", "ratio", "after the imports", "ratio", "requests", "MB"],
        [
            [
                label,
                seconds_text(whole[label]),
                f"{whole['plain'] / whole[label]:.3g}x",
                seconds_text(inner[label]),
                f"{inner['plain'] / inner[label]:.3g}x",
                str(requests),
                f"{size / 1e6:.1f}",
            ]
            for label, (requests, size) in moved.items()
        ],
    )
    first, best = whole["SDS, first run"], min([cache, "remfile", "h5coro"], key=whole.__getitem__)
    size, allowed = moved["SDS, first run"][1], 1.3 * _needed_bytes(folder, name) + 8e6 * len(FILES[name])
    requests = moved["SDS, optimized"][0] / len(FILES[name])
    return [
        [name, "first run, over plain", *against_target(whole["plain"] / first, 3)],
        [name, f"first run, over {best}", *against_target(whole[best] / first, 1)],
        [name, "MB of the first run", f"{size / 1e6:.1f}", f"{allowed / 1e6:.1f}", verdict(size <= allowed)],
        [name, "optimized, over plain", *against_target(inner["plain"] / inner["SDS, optimized"], 10)],
        [name, "its requests for each file", f"{requests:g}", "4", verdict(requests <= 4)],
    ]


def _download(url: str, name: str, size: int) -> None:
    """On 8 connections, each of which makes one request."""

    def fetch(number: int) -> None:
        connection = HTTPConnection(url.removeprefix("http://"))
        first, last = size * number // 8, size * (number + 1) // 8 - 1
        connection.request("GET", f"/{name}", headers={"Range": f"bytes={first}-{last}"})
        answer, buffer = connection.getresponse(), bytearray(1 << 20)
        while answer.readinto(buffer):
            pass

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, range(8)))


def _building(bench: Bench, folder: Path, rate: float) -> list[str]:
    """A build downloads from when it has had a tenth of the bytes until it has had nine tenths."""
    size, rounds = (folder / "recording.h5").stat().st_size, []
    with _served(folder, rate) as url, ThreadPoolExecutor(1) as pool:
        for _ in bench.seeds:
            alone = seconds_of(_download, url, "recording.h5", size)
            _program(bench, "channel", url, "plain", True, first=True)(0)
            start, marks = json.load(urlopen(f"{url}/.requests"))["bytes"], []
            command = pool.submit(seconds_of, bench.sds, "optimize")
            while not command.done():
                time.sleep(0.02)
                marks.append((time.perf_counter(), json.load(urlopen(f"{url}/.requests"))["bytes"] - start))
            times, moved = np.array(marks).T
            began, ended = np.interp([0.1 * size, 0.9 * size], moved, times)
            rounds.append([alone, (ended - began) / 0.8, command.result(), moved[-1] / size])
    alone, downloading, whole, times_moved = map(median, zip(*rounds, strict=True))
    cells = [f"{rate / 1e6:g}", f"{times_moved:.2f}", seconds_text(alone), seconds_text(whole)]
    return [*cells, seconds_text(downloading), *against_target(alone / downloading, 0.7)]


def _inputs(bench: Bench) -> Path:
    if not ((folder := bench.folder / "store") / "made").exists():
        _make_inputs(folder)
    return folder


def reads(bench: Bench) -> None:
    with _served(folder := _inputs(bench)) as url:
        bench.run(sys.executable, HERE / "remote_copies.py", folder, url, PYTHONPATH=str(zarr_library(bench)))
        rows = [row for name in FILES for row in _reads(bench, folder, url, name)]
    print_table(["program", "case", "measured", "target", ""], rows)


def builds(bench: Bench) -> None:
    header = ["MB/s a connection", "times downloaded", "8 connections", "sds optimize", "its download"]
    print_table(
        [*header, "ratio", "target", ""], [_building(bench, _inputs(bench), rate) for rate in (80e6, 10e6)]
    )
