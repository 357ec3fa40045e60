"""The first run on each filter, beside the fastest other way to read the same chunks."""

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import blosc2
import h5py
import hdf5plugin
import numpy as np
from bench import Bench, Timing, print_table, side_by_side
from filters_programs import PROGRAMS

from sds.core.text.wording import seconds_text

SHAPE, CHUNKS = (512, 256, 256), (16, 256, 256)
FILTERS: dict[str, Mapping[str, Any]] = {
    "gzip": {"compression": 1, "shuffle": True},
    "LZF": {"compression": "lzf"},
    "szip": {"compression": "szip"},
    "scale-offset": {"scaleoffset": 0},
    "Blosc": hdf5plugin.Blosc("zstd", 1),
    "Blosc2": hdf5plugin.Blosc2("zstd", 1),
    "ZFP": hdf5plugin.Zfp(reversible=True),
}
_PEERS = {"gzip": ["hidefix"], "Blosc2": ["b2h5py", "python-blosc2"]}  # beside h5py with a large chunk cache


def _input(bench: Bench, name: str) -> Path:
    """A detector's counts. python-blosc2 gets a copy in its own format."""
    if not (path := bench.folder / f"counts-{name}.h5").exists():
        counts = np.random.default_rng(0).poisson(2, SHAPE).astype("i4")
        if name == "Blosc2":
            settings = {"codec": blosc2.Codec.ZSTD, "clevel": 1}
            copy = str(path.with_suffix(".b2nd"))
            blosc2.asarray(counts, chunks=CHUNKS, cparams=settings, urlpath=copy, mode="w")
        with h5py.File(path.with_suffix(".new"), "w") as file:
            file.create_dataset("data", data=counts, chunks=CHUNKS, **FILTERS[name])
        path.with_suffix(".new").rename(path)
    return path


def _timed(bench: Bench, program: str, path: Path, reader: str, under_sds: bool, seed: int) -> Timing:
    home = bench.folder / "empty-home"
    shutil.rmtree(home, ignore_errors=True)
    arguments = program, reader, path, str(seed)
    return bench.time_script("filters_programs.py", *arguments, under_sds=under_sds, SDS_HOME=str(home))


def _row(bench: Bench, name: str, program: str, path: Path) -> list[str]:
    peers = ["2 GiB cache", *_PEERS.get(name, [])]
    ways = [("h5py", False), ("h5py", True), *((peer, False) for peer in peers)]
    readers = [partial(_timed, bench, program, path, *way) for way in ways]
    plain, sds, *others = side_by_side(f"{name}, {program}", readers, bench.seeds, whole_process=True)
    best, peer = min(zip(others, peers, strict=True))
    against_peer = [peer, seconds_text(best), f"{best / sds:.2f}x"]
    return [name, program, seconds_text(plain), seconds_text(sds), f"{plain / sds:.2f}x", *against_peer]


def main(bench: Bench) -> None:
    hdf5plugin.register()  # in place of those of netCDF4's wheel
    rows = []
    for name in FILTERS:
        path = _input(bench, name)
        for file in bench.folder.glob(f"{path.stem}.*"):
            file.read_bytes()  # into the page cache
        rows += [_row(bench, name, program, path) for program in PROGRAMS]
    print(
        f"Whole processes, warm, with an empty home. Medians of {bench.repeats} seeds. All digests match.\n"
    )
    print_table(["filter", "program", "plain", "SDS", "ratio", "best peer", "its time", "ratio"], rows)
