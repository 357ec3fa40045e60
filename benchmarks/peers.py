"""What a user gets today by making a tuned copy and editing the program."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from inputs import Array
from workloads import Selection, in_order

Chunks = tuple[int, ...]
Settings = dict[str, Any]


def as_one_array(path: Path) -> Array:
    """Files end to end, and records with one row for each member."""
    if path.is_dir():
        return np.concatenate([as_one_array(step) for step in in_order(path)])
    with h5py.File(path, "r") as file:
        values: Array = file["data"][...]
    return np.stack([values[name] for name in values.dtype.names]) if values.dtype.names else values


def _shard(chunks: Chunks, shape: Chunks) -> list[int]:
    return [side * min(-(-size // side), 16) for side, size in zip(chunks, shape, strict=True)]


def _write_hdf5(path: Path, values: Array, chunks: Chunks) -> None:
    with h5py.File(path, "w", libver="latest") as file:  # its chunk index needs no search
        file.create_dataset("data", data=values, chunks=chunks)


def _read_hdf5(path: Path, selections: Sequence[Selection], settings: Settings) -> Iterator[Array]:
    with h5py.File(path, "r", **settings) as file:
        data = file["data"]
        yield from (data[selection] for selection in selections)


def _zarr(path: Path) -> Settings:
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}


def _write_tensorstore(path: Path, values: Array, chunks: Chunks) -> None:
    import tensorstore

    layout = tensorstore.ChunkLayout(read_chunk_shape=chunks, write_chunk_shape=_shard(chunks, values.shape))
    opening = tensorstore.open(
        _zarr(path), create=True, dtype=values.dtype, shape=values.shape, chunk_layout=layout
    )
    opening.result().write(values).result()


def _read_tensorstore(path: Path, selections: Sequence[Selection], settings: Settings) -> Iterator[Array]:
    import tensorstore

    data = tensorstore.open(_zarr(path) | settings).result()
    yield from (data[selection].read().result() for selection in selections)


def _write_blosc2(path: Path, values: Array, chunks: Chunks) -> None:
    import blosc2

    small = prod(chunks) < 70_000
    blosc2.asarray(
        values,
        urlpath=str(path),
        chunks=_shard(chunks, values.shape) if small else chunks,
        blocks=chunks if small else None,
        cparams={"codec": blosc2.Codec.LZ4},
    )


def _read_blosc2(path: Path, selections: Sequence[Selection], settings: Settings) -> Iterator[Array]:
    import blosc2

    data = blosc2.open(str(path), mode="r", **settings)
    yield from (data[selection] for selection in selections)


class Peer(NamedTuple):
    module: str
    write: Callable[[Path, Array, Chunks], None]
    read: Callable[[Path, Sequence[Selection], Settings], Iterator[Array]]
    settings: list[Settings]  # each is tried, and the fastest is measured


_POOL = {"context": {"cache_pool": {"total_bytes_limit": 256 << 20}}, "recheck_cached_data": False}
PEERS = {
    "rechunked": Peer("h5py", _write_hdf5, _read_hdf5, [{}, {"rdcc_nbytes": 0}, {"rdcc_nbytes": 256 << 20}]),
    "tensorstore": Peer("tensorstore", _write_tensorstore, _read_tensorstore, [{}, _POOL]),
    "Blosc2": Peer(
        "blosc2", _write_blosc2, _read_blosc2, [{}, {"dparams": {"nthreads": 1}}, {"mmap_mode": "r"}]
    ),
}
