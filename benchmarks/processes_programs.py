"""Programs of several processes that know nothing of SDS. Usage: NAME FILE SEED"""

import multiprocessing
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from inputs import Array, Rng, print_timing

PROCESSES = 4
_open_once = cache(h5py.File)


def _band(data: Any, number: int) -> slice:
    return slice(data.shape[1] * number // PROCESSES, data.shape[1] * (number + 1) // PROCESSES)


def _band_at_once(data: Any, number: int, _: Rng) -> Any:
    return data[:, _band(data, number)][:, ::16, ::16]


def _band_map_by_map(data: Any, number: int, _: Rng) -> Any:
    return np.array([data[step, _band(data, number)].max() for step in range(len(data))])


def _station(data: Any, _: int, rng: Rng) -> Any:
    return data[:, rng.integers(data.shape[1]), rng.integers(data.shape[2])]


def _same_maps(data: Any, number: int, _: Rng) -> Any:
    return np.array([data[step : step + 10].max(axis=0)[number] for step in range(0, len(data), 10)])


def _own_maps(data: Any, number: int, _: Rng) -> Any:
    return data[len(data) * number // PROCESSES : len(data) * (number + 1) // PROCESSES][:, ::16, ::16]


Share = Callable[[Any, int, Rng], Any]


def _read_share(share: Share, path: Path, seed: int, number: int) -> Any:
    return share(_open_once(path)["data"], number, np.random.default_rng([seed, number]))


def _shared_out(share: Share, start: str, path: Path, seed: int) -> Iterator[Array]:
    with multiprocessing.get_context(start).Pool(PROCESSES) as pool:
        yield from pool.map(partial(_read_share, share, path, seed), range(PROCESSES), 1)


def _image(path: Path, episode: int, step: int) -> Any:
    return _open_once(path)[f"episode{episode}/rgb"][step]


def _memory_of(process: int | None) -> int:
    """Without the pages of files. A page that several processes share is divided among them."""
    sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text())
    return 1024 * sum(map(int, sizes))


def _loader(workers: int, path: Path, seed: int, prints_memory: bool = False) -> Iterator[Array]:
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        places = np.random.default_rng(seed).integers(0, (60, 48), (400, 2)).tolist()
        yield from pool.starmap(partial(_image, path), places, 16)
        if prints_memory:
            print(sum(_memory_of(worker.pid) for worker in multiprocessing.active_children()))


PROGRAMS: dict[str, Callable[[Path, int], Iterator[Array]]] = {
    "bands": partial(_shared_out, _band_at_once, "fork"),
    "bands, spawned": partial(_shared_out, _band_at_once, "spawn"),
    "bands, map by map": partial(_shared_out, _band_map_by_map, "fork"),
    "stations": partial(_shared_out, _station, "fork"),
    "the same maps": partial(_shared_out, _same_maps, "fork"),
    "their own maps": partial(_shared_out, _own_maps, "fork"),
    "loader, 2 workers": partial(_loader, 2),
    "loader, 8 workers": partial(_loader, 8),
    "memory": partial(_loader, 8, prints_memory=True),
}

if __name__ == "__main__":
    print_timing(PROGRAMS[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3])))
