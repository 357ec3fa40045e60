"""Runs the whole programs of scripts.py."""

import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bench import HERE, Bench, claim_memory, evict

from scripts import INPUTS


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


def zarr_library(bench: Bench) -> Path:
    """xarray and kerchunk need Zarr 3 and rechunker Zarr 2, so the former are installed apart."""
    if not (library := bench.folder / "zarr-3").exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary", ":all:"]
        bench.run(*install, "--target", library, "--requirement", HERE / "requirements.txt")
    return library


def time_program(
    bench: Bench,
    name: str,
    path: Path,
    seed: int,
    engine: str = "",
    under_sds: bool = False,
    home: Path | None = None,
) -> Timing:
    """With a cold cache."""
    evict(input_of(bench, name) if engine == "kerchunk" else path, path, home or bench.home)
    variables = {"SDS_HOME": str(home or bench.home)}
    variables |= {"PYTHONPATH": str(zarr_library(bench))} if engine in ("zarr", "kerchunk") else {}
    command: list[str | Path] = [sys.executable, HERE / "scripts.py", name, path, str(seed), engine]
    claim_memory()
    began = time.perf_counter()
    printed = bench.sds("run", "--", *command, **variables) if under_sds else bench.run(*command, **variables)
    seconds, digest = json.loads(printed)
    return Timing(seconds, digest, time.perf_counter() - began)


def copy_for(bench: Bench, engine: str, folder: Path) -> Path:
    """A rechunked copy for "zarr", or the references for "kerchunk"."""
    if not (copy := folder.with_suffix(f".{engine}")).exists():
        library, partial = str(zarr_library(bench)), copy.with_suffix(".new")
        bench.run(
            sys.executable, "-W", "ignore", HERE / "copies.py", engine, folder, partial, PYTHONPATH=library
        )
        partial.rename(copy)
    return copy


def bytes_in(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
