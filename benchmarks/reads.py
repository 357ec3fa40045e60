"""Each workload with plain HDF5 and under SDS, after one traced run and `sds optimize` with no hints."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from bench import HERE, Bench, evict, print_table, verdict
from workloads import FRAMES, WORKLOADS

from sds.core.wording import seconds_text, size_text

HEADER = ["workload", "plain HDF5", "SDS", "SDS, range", "speed-up", "target", ""]
_MEMORY = 256 << 20


def read(
    bench: Bench, name: str, path: Path, seed: int, under_sds: bool, cold: bool = True
) -> tuple[float, str]:
    if cold:
        evict(path, bench.home)
    command = [sys.executable, str(HERE / "workloads.py"), name, str(path), str(seed)]
    result = json.loads(bench.sds("run", "--", *command) if under_sds else bench.run(*command))
    return result["seconds"], result["digest"]


def compare(bench: Bench, name: str, path: Path, target: float, cold: bool = True) -> list[str]:
    plain, redirected = [], []
    for seed in range(2, 2 + bench.repeats):
        if not cold:
            read(bench, name, path, seed, under_sds=True, cold=False)
        (before, expected), (after, digest) = (
            read(bench, name, path, seed, under, cold) for under in (False, True)
        )
        if digest != expected:
            sys.exit(f"{name}: SDS gave other bytes than HDF5, with seed {seed}")
        plain.append(before)
        redirected.append(after)
    ratio = median(plain) / median(redirected)
    times = [
        seconds_text(median(plain)),
        seconds_text(median(redirected)),
        f"{min(redirected) * 1e3:.1f} to {max(redirected) * 1e3:.1f} ms",
    ]
    return [
        name if cold else f"{name}, warm",
        *times,
        f"{ratio:.3g}x",
        f"{target:g}x",
        verdict(ratio >= target),
    ]


def main(bench: Bench, names: Sequence[str]) -> None:
    rows, builds = [], []
    for name in names:
        workload = WORKLOADS[name]
        path = bench.input(workload.make)
        bench.reset()
        read(bench, name, path, 1, under_sds=True)
        evict(path)
        began = time.perf_counter()
        bench.sds("optimize", "--memory", str(_MEMORY))
        took = time.perf_counter() - began
        for replica in bench.listed("replicas"):
            peak = bench.listed("jobs")[-1]["peak_bytes"]
            layout = [",".join(map(str, replica[part])) for part in ("order", "tile")]
            builds.append(
                [
                    name,
                    *layout,
                    " ".join(
                        f"{part} {replica[part]}" for part in ("split_fields", "sort_by") if replica[part]
                    )
                    + f" codec {replica['codec']}" * (replica["codec"] != "none"),
                    size_text(replica["bytes"]),
                    seconds_text(took),
                    size_text(peak),
                    verdict(peak < _MEMORY),
                ]
            )
        rows.append(compare(bench, name, path, workload.target))
        if workload.make is FRAMES.make:
            rows += [compare(bench, "frames", path, FRAMES.target, cold) for cold in (True, False)]
    print(f"Reads on a cold cache, medians of {bench.repeats} seeds. All digests match.\n")
    print_table(HEADER, rows)
    print(
        "The replicas that `sds optimize --memory 256M` built, and each rank's growth over its idle size.\n"
    )
    print_table(["workload", "order", "tile", "other", "size", "command", "memory", ""], builds)
