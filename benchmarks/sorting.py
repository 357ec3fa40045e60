"""The sorter against PyTables' full index, on 32 million particles."""

import time

import h5py
import numpy as np
import tables
from bench import Bench, evict, print_table, seconds_of, verdict
from inputs import COLUMNS, particles

from sds.core.text.wording import seconds_text, size_text


def _index_seconds(bench: Bench) -> float:
    path = bench.folder / "pytables.h5"
    with h5py.File(bench.input(particles)) as source:
        records = np.rec.fromarrays(
            [source["particles"][name][...] for name in COLUMNS], dtype=[(name, "f4") for name in COLUMNS]
        )
    with tables.open_file(str(path), "w") as file:
        file.create_table("/", "particles", obj=records)
    evict(path)
    began = time.perf_counter()
    with tables.open_file(str(path), "a") as file:
        file.root.particles.cols.energy.create_csindex()
    seconds = time.perf_counter() - began
    path.unlink()
    return seconds


def main(bench: Bench) -> None:
    theirs = _index_seconds(bench)
    bench.reset()
    evict(source := bench.input(particles))
    ours = seconds_of(bench.sds, "reorganize", source, "--dataset", "particles", "--sort-by", "energy")
    print("Sorting seven columns by one, cold, as a whole command.\n")
    memory = size_text(bench.listed("jobs")[-1]["peak_bytes"])
    row = [
        seconds_text(theirs),
        seconds_text(ours),
        memory,
        f"{ours / theirs:.2f}",
        "0.25",
        verdict(ours <= theirs / 4),
    ]
    print_table(["PyTables' index", "SDS", "memory of a rank", "ratio", "target", ""], [row])
