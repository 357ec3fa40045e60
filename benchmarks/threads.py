"""Two C threads, each with a file of its own, against one. The system's HDF5 is thread-safe."""

from statistics import median

import h5py
import numpy as np
from bench import Bench, print_table, verdict

from sds.client.running.preload import SHIM

_READS = 10_000
_TARGET = 1.6
_LAYOUTS = {
    "tiles of 128 KiB": ["--tile", "512,8,8"],
    "tiles of 32 KiB": ["--tile", "512,4,4"],
    "compressed tiles of 32 KiB": ["--tile", "512,4,4", "--codec", "speed"],
}


def main(bench: Bench) -> None:
    program, paths = bench.compiled("threads"), [bench.folder / f"thread_{name}.h5" for name in "ab"]
    for path in paths:
        with h5py.File(path, "w") as file:
            file["data"] = np.random.default_rng(0).integers(0, 999, (512, 256, 512)).astype("f4")

    def reads_per_second(threads: int) -> float:
        seconds = bench.run(program, str(_READS), *paths[:threads], LD_PRELOAD=str(SHIM), SDS_ROUTE="always")
        return threads * _READS / float(seconds)

    rows = []
    for name, options in _LAYOUTS.items():
        bench.reset()
        for path in paths:
            bench.sds("reorganize", path, "--dataset", "data", *options)
        pairs = [(reads_per_second(1), reads_per_second(2)) for _ in range(bench.repeats)]
        assert bench.listed("status")["redirected"] == 3 * bench.repeats * _READS
        one, two = map(median, zip(*pairs, strict=True))
        rows.append([name, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}x", verdict(two / one >= _TARGET)])
    print(f"Point series from warm replicas, in reads a second. The target is {_TARGET}x.\n")
    print_table(["replica", "one thread", "two threads", "ratio", ""], rows)
