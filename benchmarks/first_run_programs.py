"""The programs of first_run.py, which know nothing of SDS. Each prints its seconds and a digest."""

import sys
from collections.abc import Callable, Iterator

import h5py
import netCDF4
import numpy as np
from inputs import Array, Rng, print_timing

Program = Callable[[str, Rng], Iterator[Array]]


def _lines(count: int, cache_bytes: int | None = None) -> Program:
    def read(path: str, rng: Rng) -> Iterator[Array]:
        with h5py.File(path, rdcc_nbytes=cache_bytes) as file:
            data = file["data"]
            yield from (data[:, y, x] for y, x in rng.integers(data.shape[1:], size=(count, 2)))

    return read


def _whole(path: str, _: Rng) -> Iterator[Array]:
    with h5py.File(path) as file:
        yield file["data"][...]


def _whole_by_hidefix(path: str, _: Rng) -> Iterator[Array]:
    yield sys.modules["hidefix"].Index(path).dataset("data")[()]


def _maps(path: str, _: Rng) -> Iterator[Array]:
    with h5py.File(path) as file:
        data = file["data"]
        yield from (data[step] for step in range(50))


def _small_reads(path: str, rng: Rng) -> Iterator[Array]:
    with h5py.File(path) as file:
        data = file["data"]
        yield np.array([data[0, 0, x : x + 4] for x in rng.integers(700, size=10_000).tolist()])


def _stations(path: str, rng: Rng) -> Iterator[Array]:
    with netCDF4.Dataset(path) as file:
        yield from (np.asarray(file["data"][:, y, x]) for y, x in rng.integers(181, size=(10, 2)))


def _frames(path: str, _: Rng) -> Iterator[Array]:
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        yield np.array([file["data"][step].max() for step in range(len(file["data"]))])


PROGRAMS: dict[str, Program] = {
    "whole": _whole,
    "whole by hidefix": _whole_by_hidefix,
    "3 lines": _lines(3),
    "3 lines with a 2 GiB chunk cache": _lines(3, 2 << 30),
    "10 lines": _lines(10),
    "200 lines": _lines(200),
    "50 maps": _maps,
    "small reads": _small_reads,
    "stations": _stations,
    "frames": _frames,
}

if __name__ == "__main__":
    name, path, seed = sys.argv[1:]
    if "hidefix" in name:
        import hidefix  # noqa: F401
    print_timing(PROGRAMS[name](path, np.random.default_rng(int(seed))))
