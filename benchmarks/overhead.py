"""What the client costs a program that gains nothing from it."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import h5py
import numpy as np
from bench import Bench, print_table, verdict

from sds.client.running.preload import AUDITOR, SHIM
from sds.core.text.wording import size_text

_MIB = 1 << 20


def _small_reads(
    bench: Bench, program: Path, path: Path, reads: int, mode: str, **environment: str
) -> tuple[float, int]:
    """Nanoseconds for each read, and the peak of resident bytes."""
    nanoseconds, peak = bench.run(program, path, str(reads), mode, **environment).split()
    return float(nanoseconds), int(peak)


def _per_read(bench: Bench, program: Path, path: Path, case: str) -> list[list[str]]:
    def nanoseconds(**environment: str) -> float:
        return _small_reads(bench, program, path, 300_000, "near", **environment)[0]

    rounds = [
        (nanoseconds(), *(nanoseconds(LD_PRELOAD=str(SHIM), SDS_SAMPLE=sample) for sample in "10"))
        for _ in range(3 * bench.repeats)
    ]
    if bench.listed("status")["redirected"] > 0:
        sys.exit(f"{case}: reads were redirected, so this is not the cost of tracing")
    plain, *traced = map(median, zip(*rounds, strict=True))
    return [
        [name, f"{plain:.0f} ns", f"{each - plain:+.0f} ns", "1 us", verdict(each - plain <= 1000)]
        for name, each in zip([case, "... without the sampler"], traced, strict=True)
    ]


def _per_process() -> list[str]:
    def seconds(environment: dict[str, str]) -> float:
        began = time.perf_counter()
        subprocess.run(["/bin/true"], env=environment, check=True)
        return time.perf_counter() - began

    preloaded = os.environ | {"LD_PRELOAD": str(SHIM), "LD_AUDIT": str(AUDITOR)}
    pairs = [(seconds(dict(os.environ)), seconds(preloaded)) for _ in range(500)]
    plain, added = median(a for a, _ in pairs) * 1e3, median(b - a for a, b in pairs) * 1e3
    return ["a process with no HDF5", f"{plain:.2f} ms", f"{added:+.2f} ms", "1 ms", verdict(added <= 1)]


def _memory(bench: Bench, program: Path, path: Path, mode: str, route: str, limit: int) -> list[str]:
    plain = _small_reads(bench, program, path, 100_000, mode)[1]
    peak = _small_reads(bench, program, path, 2_000_000, mode, LD_PRELOAD=str(SHIM), SDS_ROUTE=route)[1]
    return [size_text(plain), f"+{size_text(peak - plain)}", size_text(limit), verdict(peak - plain <= limit)]


def main(bench: Bench) -> None:
    program = bench.compiled("small_reads")
    large, many_axes = bench.folder / "large.h5", bench.folder / "many_axes.h5"
    with h5py.File(large, "w") as file:
        file["data"] = np.zeros((100_000, 1024), "f4")
    with h5py.File(many_axes, "w") as file:
        file["data"] = np.zeros((5,) * 8, "f4")
    bench.reset()
    rows = [_per_process(), *_per_read(bench, program, large, "a read, with no replica")]
    bench.sds("reorganize", large, "--dataset", "data", "--tile", "1024,1")
    rows += _per_read(bench, program, large, "a read, where a replica is declined")
    tracing = _memory(bench, program, many_axes, "shapes", "auto", 8 * _MIB)
    caching = _memory(bench, program, large, "far", "always", (256 + 8) * _MIB)
    rows.append(["2 million reads of ever new shapes", *tracing])
    rows.append(["2 million reads all over a replica", *caching])
    print("What the client adds, in C against the system's HDF5.\n")
    print_table(["case", "plain", "added", "target", ""], rows)
