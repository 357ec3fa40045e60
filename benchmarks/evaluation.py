"""How long `sds optimize --dry-run` takes to assess many traced datasets."""

import sys
import time

import h5py
from bench import Bench, print_table, verdict

from sds.core.text.wording import seconds_text

_READER = """
import sys, h5py
with h5py.File(sys.argv[1]) as file:
    for data in file.values():
        data[:, 1, 2], data[3]
"""


def _seconds(bench: Bench, count: int) -> float:
    path = bench.folder / "many.h5"
    with h5py.File(path, "w") as file:
        for n in range(count):  # no two alike; unwritten, as their data would take 37 GB
            shape = (100 + n % 97, 50 + n // 97, 64)
            file.create_dataset(str(n), shape, "f4", chunks=(1, *shape[1:]), compression=1)
    bench.reset()
    bench.sds("run", "--", sys.executable, "-c", _READER, path)
    began = time.perf_counter()
    bench.sds("optimize", "--dry-run")
    seconds = time.perf_counter() - began
    if bench.listed("status")["datasets"] != count:
        sys.exit("not every dataset was traced")
    return seconds


def main(bench: Bench) -> None:
    few, many = _seconds(bench, 1000), _seconds(bench, 10_000)
    print(
        "One evaluation with two patterns on each dataset, as a whole command that also takes in the "
        "traces.\n"
    )
    rows = [
        ["1,000", seconds_text(few), "", ""],
        ["10,000", seconds_text(many), "10 s, and 10 times the above", verdict(many < min(10, 10 * few))],
    ]
    print_table(["datasets", "took", "target", ""], rows)
