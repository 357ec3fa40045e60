"""How much a build that the server starts by itself slows a program that is running."""

import os
import sys
import time
from statistics import median

import inputs
from bench import Bench, claim_memory, evict, print_table, seconds_of, verdict

from sds.core.text.wording import seconds_text

_MOST_SLOWDOWN = 1.05
_HASHING = """
import hashlib, sys, concurrent.futures as futures
block, threads = bytes(1 << 20), int(sys.argv[1])
with futures.ThreadPoolExecutor(threads) as pool:
    list(pool.map(lambda _: [hashlib.md5(block) for _ in range(1500)], range(threads)))
"""
_READING = "import h5py, sys; [each.max() for each in h5py.File(sys.argv[1])['data']]"


def _seconds(bench: Bench, command: list[str], beside_a_build: bool) -> float:
    """The program starts once the job has, and in a session of its own, as a user's would."""
    source = bench.input(inputs.cube)
    bench.reset()
    (bench.home / "config.toml").write_text("evaluate_every_seconds = 0.2\n")
    evict(source, bench.input(inputs.climate))
    os.sync()
    claim_memory(3 << 30)
    bench.sds("server", "start")
    try:
        if beside_a_build:
            bench.sds("hint", source, "--dataset", "data", "--shape", ":,:,1")
            while not any(bench.home.glob("jobs/*/log")):
                time.sleep(0.01)
        return seconds_of(bench.run, "setsid", "--wait", *command)
    finally:
        bench.sds("server", "stop")


def main(bench: Bench) -> None:
    hashing = [sys.executable, "-c", _HASHING]
    programs = {
        "computing on all cores": [*hashing, str(len(os.sched_getaffinity(0)))],
        "computing on one core": [*hashing, "1"],
        "reading gzipped maps, cold": [sys.executable, "-c", _READING, str(bench.input(inputs.climate))],
    }
    rows = []
    for name, command in programs.items():
        rounds = [[_seconds(bench, command, each) for each in (False, True)] for _ in range(bench.repeats)]
        alone, beside = map(median, zip(*rounds, strict=True))
        slowdown = f"{beside / alone - 1:+.0%}"
        rows.append(
            [name, *map(seconds_text, (alone, beside)), slowdown, verdict(beside <= _MOST_SLOWDOWN * alone)]
        )
    print(f"Beside an unattended build of 1 GiB. Medians of {bench.repeats}. The target is 5%.\n")
    print_table(["program", "alone", "beside the build", "slowdown", ""], rows)
