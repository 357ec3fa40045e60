"""The programs of filters.py, which know nothing of SDS. Each prints its seconds and a digest."""

import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from inputs import Array, Rng, print_timing

Selection = tuple[slice, ...]


def _boxes(count: int, size: tuple[int, ...]) -> Callable[[tuple[int, ...], Rng], list[Selection]]:
    """At random places. A side of 0 is the whole axis."""

    def select(shape: tuple[int, ...], rng: Rng) -> list[Selection]:
        sides = np.where(size, size, shape)
        corners = rng.integers(np.add(shape, 1) - sides, size=(count, len(shape)))
        return [tuple(map(slice, corner.tolist(), (corner + sides).tolist())) for corner in corners]

    return select


PROGRAMS = {
    "whole": _boxes(1, (0, 0, 0)),
    "8 windows": _boxes(8, (0, 6, 6)),
    "100 patches": _boxes(100, (1, 16, 16)),
}
# The module that each needs, and how it opens the array.
READERS: dict[str, tuple[str, Callable[[Any, Path], Any]]] = {
    "h5py": ("hdf5plugin", lambda _, path: h5py.File(path)["data"]),
    "2 GiB cache": ("hdf5plugin", lambda _, path: h5py.File(path, rdcc_nbytes=2 << 30)["data"]),
    "b2h5py": ("b2h5py", lambda b2h5py, path: b2h5py.B2Dataset(h5py.File(path)["data"])),
    "python-blosc2": ("blosc2", lambda blosc2, path: blosc2.open(str(path.with_suffix(".b2nd")), mode="r")),
    "hidefix": ("hidefix", lambda hidefix, path: hidefix.Index(str(path)).dataset("data")),
}


def _read(program: str, open_array: Callable[[], Any], rng: Rng) -> Iterator[Array]:
    data = open_array()
    shape = data.shape() if callable(data.shape) else data.shape  # a method in hidefix
    yield from (data[selection] for selection in PROGRAMS[program](tuple(map(int, shape)), rng))


if __name__ == "__main__":
    program, reader, path, seed = sys.argv[1:]
    needed, opener = READERS[reader]
    module = import_module(needed)
    print_timing(_read(program, lambda: opener(module, Path(path)), np.random.default_rng(int(seed))))
