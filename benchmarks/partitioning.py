"""BPAR's schemes (Wang et al.) on simulated nodes and striped storage, for replicas of unequal size."""

import json
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import h5py
import numpy as np
from bench import Bench, print_table, seconds_of
from slowfs import SlowFs

from sds.core.text.wording import seconds_text

_SCHEMES = ["serial", "bps", "lps", "ips"]
_RANKS_PER_NODE = 4
_RANKS = 16
# As in the paper, there are seven bundles, and the largest has about 30% of the bytes.
_ROWS = {"a": 384, "b": 256, "c": 256, "d": 128, "e": 128, "f": 64, "g": 64}
_STEPS, _COLUMNS = 32, 2048

# A node is a host name and a mount of its own. The name is a loopback address, so nothing looks it up.
_ENTER_NODE = """
node=$((PMI_RANK / {ranks_per_node}))
hostname 127.0.0.$((node + 1)) && mount --bind {nodes}/$node {mount} && cd "$PWD" && exec "$@"
"""


def _write_sources(folder: Path) -> None:
    rng = np.random.default_rng(0)
    arrays = {name: rng.random((_STEPS, rows, _COLUMNS), "f4") for name, rows in _ROWS.items()}
    with h5py.File(folder / "whole.h5", "w") as file:
        file.update(arrays)
    for step in range(_STEPS):
        with h5py.File(folder / f"step-{step}.h5", "w") as file:
            file.update({name: array[step : step + 1] for name, array in arrays.items()})


def _launcher(bench: Bench, slow: SlowFs, nodes: Path) -> Path:
    """It is called as mpirun is."""
    enter = _ENTER_NODE.format(
        ranks_per_node=_RANKS_PER_NODE, nodes=shlex.quote(str(nodes)), mount=shlex.quote(str(slow.mount))
    )
    script = bench.folder / "mpirun-on-nodes"
    on_node = shlex.join(["unshare", "--uts", "--mount", "sh", "-c", enter, "sh"])
    script.write_text(f'#!/bin/sh\nranks=$2\nshift 2\nexec mpirun -n "$ranks" {on_node} "$@"\n')
    script.chmod(0o755)
    return script


class Build(NamedTuple):
    command_seconds: float
    job_seconds: float
    files_opened: float
    most_senders: float  # to one rank


def _build(
    bench: Bench, mounts: Sequence[SlowFs], launcher: Path, sources: Sequence[Path], scheme: str
) -> Build:
    bench.reset()
    settings = {"partitioning": scheme, "launcher": shlex.quote(str(launcher))}
    (bench.home / "config.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    bench.sds("status")  # the home has been used before
    with ThreadPoolExecutor(len(mounts)) as threads:
        list(threads.map(SlowFs.make_cold, mounts))
    options = [*(f"--dataset={name}" for name in _ROWS), "--tile", ":,8,32", "--codec", "none"]
    seconds = seconds_of(bench.sds, "reorganize", *sources, *options, "--ranks", str(_RANKS))
    if len(subfolders := list((bench.home / "replicas").iterdir())) != len(_ROWS):
        sys.exit(f"{scheme} built {len(subfolders)} replicas of {len(_ROWS)} variables")
    job = bench.listed("jobs")[-1]
    return Build(seconds, job["seconds"], job["files_opened"], job["most_senders"])


def _rows(bench: Bench, build: Callable[[str], Build]) -> Iterator[list[str]]:
    """The schemes take turns."""
    rounds = [list(map(build, _SCHEMES)) for _ in range(bench.repeats)]
    medians = [Build(*map(median, zip(*each, strict=True))) for each in zip(*rounds, strict=True)]
    for scheme, each in zip(_SCHEMES, medians, strict=True):
        saved = 1 - each.job_seconds / medians[0].job_seconds
        times = map(seconds_text, (each.command_seconds, each.job_seconds))
        yield [scheme, *times, f"{saved:.0%}", f"{each.files_opened:g}", f"{each.most_senders:g}"]


def main(bench: Bench) -> None:
    rows = []
    with bench.striped(calibrate=False) as slow, ExitStack() as stack:
        (nodes := bench.folder / "nodes").mkdir(exist_ok=True)
        places = [nodes / str(node) for node in range(_RANKS // _RANKS_PER_NODE)]
        mounts = [slow, *(stack.enter_context(slow.another_node(place)) for place in places)]
        launcher = _launcher(bench, slow, nodes)
        _write_sources(slow.backing)
        slow.stripe(slow.mount / "whole.h5", -1)
        time.sleep(2)  # a job would wait for a fresh file
        inputs = {"one file": [slow.mount / "whole.h5"], "a file per step": sorted(slow.mount.glob("step-*"))}
        for name, sources in inputs.items():
            build = partial(_build, bench, mounts, launcher, sources)
            rows += [[name, *row] for row in _rows(bench, build)]
    print(f"Simulated storage and nodes. {_RANKS} ranks build {len(_ROWS)} replicas in one job.\n")
    print_table(["source", "scheme", "command", "job", "saved", "opens", "most senders"], rows)
