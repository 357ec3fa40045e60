"""How merged replicas scale with the number of files, and what one job for many replicas saves."""

import time
from pathlib import Path
from statistics import median

import h5py
import numpy as np
from bench import Bench, evict, print_table, verdict
from contest import Contest
from inputs import plain_steps
from timed import SDS

from sds.core.text.wording import seconds_text, size_text


def _seconds(bench: Bench, *arguments: str | Path) -> float:
    began = time.perf_counter()
    bench.sds(*arguments)
    return time.perf_counter() - began


def many_steps(path: Path, rng: np.random.Generator) -> None:
    plain_steps(path, rng, 1200)


def _merged(bench: Bench, folder: Path) -> tuple[float, float, int]:
    bench.reset()
    evict(folder)
    time.sleep(2)  # a job would wait for fresh files
    build = _seconds(bench, "reorganize", *folder.iterdir(), "--dataset", "data")
    read = median(Contest(bench, "files", folder).run([SDS])[0][SDS])
    return build, read, bench.listed("jobs")[-1]["peak_bytes"]


def main(bench: Bench) -> None:
    few, many = _merged(bench, bench.input(plain_steps)), _merged(bench, bench.input(many_steps))
    rows = [
        [
            name,
            seconds_text(few[n]),
            seconds_text(many[n]),
            f"{many[n] / few[n]:.1f}",
            "12",
            verdict(many[n] <= 12 * few[n]),
        ]
        for n, name in enumerate(["build", "read"])
    ]
    rows.append(
        [
            "memory of a rank",
            size_text(few[2]),
            size_text(many[2]),
            "",
            "256 MiB",
            verdict(many[2] < 256 << 20),
        ]
    )
    print_table(["cold", "120 files", "1,200 files", "ratio", "target", ""], rows)

    path, options = bench.folder / "sixteen.h5", [("--dataset", f"v{n}") for n in range(16)]
    with h5py.File(path, "w") as file:
        for _, name in options:
            file[name] = np.zeros((100, 100, 100), "f4")
    time.sleep(2)
    bench.reset()
    apart = sum(_seconds(bench, "reorganize", path, *option) for option in options)
    bench.reset()
    together = _seconds(bench, "reorganize", path, *(word for option in options for word in option))
    row = [
        seconds_text(apart),
        seconds_text(together),
        f"{together / apart:.2f}",
        "0.33",
        verdict(together <= apart / 3),
    ]
    print_table(["16 replicas in 16 jobs", "in one job", "ratio", "target", ""], [row])
