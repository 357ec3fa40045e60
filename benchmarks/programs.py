"""Runs the whole programs of scripts.py."""

import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bench import HERE, Bench, claim_memory, evict

from scripts import INPUTS

ZARR_FOLDER = "zarr-3"


class Timing(NamedTuple):
    seconds: float  # after the imports
    digest: str
    process_seconds: float


def input_of(bench: Bench, name: str) -> Path:
    make = INPUTS[name]
    folder = bench.folder / make.__name__.removeprefix("make_")
    if not folder.exists():
        (partial := folder.with_suffix(".new")).mkdir(exist_ok=True)
        make(partial)
        partial.rename(folder)
    return folder


def time_program(
    bench: Bench, name: str, path: Path, seed: int, engine: str = "", under_sds: bool = False
) -> Timing:
    """With a cold cache."""
    evict(path, bench.home)
    claim_memory()
    command: list[str | Path] = [sys.executable, HERE / "scripts.py", name, path, str(seed), engine]
    variables = {"PYTHONPATH": str(bench.folder / ZARR_FOLDER)} if engine == "zarr" else {}
    began = time.perf_counter()
    printed = bench.sds("run", "--", *command) if under_sds else bench.run(*command, **variables)
    seconds, digest = json.loads(printed)
    return Timing(seconds, digest, time.perf_counter() - began)
