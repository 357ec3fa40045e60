"""Runs the whole programs of scripts.py."""

import shutil
import sys
from pathlib import Path

from bench import HERE, Bench, Reader, Timing, evict, seconds_of

from scripts import INPUTS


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


def program(
    bench: Bench,
    name: str,
    path: Path,
    engine: str = "",
    under_sds: bool = False,
    home: Path | None = None,
    fresh: bool = False,
) -> Reader:
    """Each run has a cold cache. If `fresh`, its `home` is emptied first."""

    def run(seed: int) -> Timing:
        if home and fresh:
            shutil.rmtree(home, ignore_errors=True)
        evict(input_of(bench, name) if engine == "kerchunk" else path, path, home or bench.home)
        variables = {"SDS_HOME": str(home or bench.home)}
        variables |= {"PYTHONPATH": str(zarr_library(bench))} if engine in ("zarr", "kerchunk") else {}
        return bench.time_script(
            "scripts.py", name, path, str(seed), engine, under_sds=under_sds, **variables
        )

    return run


def optimize(bench: Bench, name: str, folder: Path, engine: str = "") -> float:
    """After one traced run, at another place than any timed one. Returns the seconds of `sds optimize`."""
    bench.reset()
    program(bench, name, folder, engine, under_sds=not engine)(0)
    return seconds_of(bench.sds, "optimize")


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
