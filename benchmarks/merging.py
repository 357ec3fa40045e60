"""How merged replicas scale with the number of files, and what one job for many replicas saves."""

import time
from pathlib import Path
from statistics import median

import h5py
import numpy as np
from bench import Bench, evict, print_table, seconds_of, verdict
from contest import Contest
from inputs import plain_steps
from timed import SDS

from sds.core.text.wording import seconds_text, size_text


def many_steps(path: Path, rng: np.random.Generator) -> None:
    plain_steps(path, rng, 1200)


def _merged(bench: Bench, folder: Path) -> tuple[float, float, int]:
    bench.reset()
    evict(folder)
    time.sleep(2)  # a job would wait for fresh files
    build = seconds_of(bench.sds, "reorganize", *folder.iterdir(), "--dataset", "data")
    read = median(Contest(bench, "files", folder).run([SDS])[0][SDS])
    return build, read, bench.listed("jobs")[-1]["peak_bytes"]


def main(bench: Bench) -> None:
    builds, reads, peaks = zip(
        *(_merged(bench, bench.input(make)) for make in (plain_steps, many_steps)), strict=True
    )
    rows = [
        [name, seconds_text(few), seconds_text(many), f"{many / few:.1f}", "12", verdict(many <= 12 * few)]
        for name, (few, many) in (("build", builds), ("read", reads))
    ]
    rows.append(["memory of a rank", *map(size_text, peaks), "", "256 MiB", verdict(peaks[1] < 256 << 20)])
    print_table(["cold", "120 files", "1,200 files", "ratio", "target", ""], rows)

    path, options = bench.folder / "sixteen.h5", [("--dataset", f"v{n}") for n in range(16)]
    with h5py.File(path, "w") as file:
        for _, name in options:
            file[name] = np.zeros((100, 100, 100), "f4")
    time.sleep(2)
    bench.reset()
    apart = sum(seconds_of(bench.sds, "reorganize", path, *option) for option in options)
    bench.reset()
    together = seconds_of(bench.sds, "reorganize", path, *(word for option in options for word in option))
    row = [
        seconds_text(apart),
        seconds_text(together),
        f"{together / apart:.2f}",
        "0.33",
        verdict(together <= apart / 3),
    ]
    print_table(["16 replicas in 16 jobs", "in one job", "ratio", "target", ""], [row])
