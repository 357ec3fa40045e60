"""The small datasets and replicas that a calibration reads, and the timing of one read."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from sds.core import native
from sds.core.arrays.hdf5 import describe
from sds.proto.array_pb2 import Box, Dataset, Layout
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.buffers import Bytes

Hyperslab = list[tuple[int, int, int, int]]  # start, stride, count and block of each axis
Read = Callable[[], object]

_CHUNK_CACHE_BYTES = 1 << 20


def sync_and_evict(paths: Sequence[Path], sync: bool = False) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        if sync:
            os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


@dataclass
class Specimen:
    """An HDF5 file with one dataset or, if it has a layout, a replica's folder."""

    path: Path
    dataset: Dataset
    layout: Layout | None = None
    is_direct: bool = False  # SDS reads the file itself

    @property
    def files(self) -> list[Path]:
        return [self.path / "index", self.path / "tiles.0"] if self.layout else [self.path]

    def time_read(self, hyperslab: Hyperslab, when_open: Callable[[], None] = lambda: None) -> float:
        """Seconds, with no chunk cache or tile cache to help. The result is new memory, as a program's is."""
        elements = prod(count * block for _, _, count, block in hyperslab)
        out = np.empty(elements * self.dataset.element_bytes, np.uint8)
        opened = self._replica if self.layout else self._direct if self.is_direct else self._source
        with opened(hyperslab, out) as read:
            when_open()
            began = time.perf_counter()
            read()
            return time.perf_counter() - began

    def read_directly(self) -> "Specimen":
        return replace(self, is_direct=True)

    @contextmanager
    def _direct(self, hyperslab: Hyperslab, out: Bytes) -> Iterator[Read]:
        with self.path.open("rb") as file:
            reader = native.BlockReader(self.dataset.SerializeToString(), native.LocalFile(file.fileno()))
            yield lambda: reader.read(hyperslab, out)

    @contextmanager
    def _replica(self, hyperslab: Hyperslab, out: Bytes) -> Iterator[Read]:
        reader, replica = native.ReplicaReader(), native.Replica(self.path)
        reader.prepare(replica)
        yield lambda: reader.read(replica, hyperslab, out)

    @contextmanager
    def _source(self, hyperslab: Hyperslab, out: Bytes) -> Iterator[Read]:
        start, stride, count, block = zip(*hyperslab, strict=True)
        memory = h5py.h5s.create_simple(tuple(c * b for c, b in zip(count, block, strict=True)))
        with h5py.File(self.path, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
            dataset = h5py.h5d.open(file.id, b"data")
            space, element = dataset.get_space(), dataset.get_type()
            space.select_hyperslab(start, count, stride, block)
            yield lambda: dataset.read(memory, space, out, mtype=element)


def field(shape: Sequence[int], dtype: str, noise: float) -> NDArray[np.floating]:
    """Smooth values with some noise, which compress about as measurements do."""
    t, y, x = np.ogrid[tuple(slice(extent) for extent in shape)]
    plane = np.random.default_rng(0).normal(0, noise, shape[1:]) + 40 * np.cos(y / 50) * np.sin(x / 70)
    values: NDArray[np.floating] = (250 + t / 7).astype(dtype) + plane.astype(dtype)
    return values if noise else values.round()


def write_source(path: Path, values: NDArray[np.floating], **storage: object) -> Specimen:
    with h5py.File(path, "w", locking=False) as file:
        data = file.create_dataset("data", data=values, **storage).id
        file.flush()
        dataset = describe(h5py, data)
        dataset.stored_bytes, dataset.chunk_cache_bytes = data.get_storage_size(), _CHUNK_CACHE_BYTES
    return Specimen(path, dataset)


def write_replica(
    folder: Path,
    values: NDArray[np.floating],
    order: Sequence[int],
    tile: Sequence[int],
    buffer: Bytes,
    dataset: Dataset | None = None,
) -> Specimen:
    origin = (0,) * values.ndim
    dataset = dataset or Dataset(shape=values.shape, element_bytes=values.itemsize)
    layout = Layout(order=order, tile=tile, region=Box(start=origin, size=values.shape))
    manifest = Manifest(
        id=1, dataset=dataset, layout=layout, subfile_bytes=[values.nbytes]
    ).SerializeToString()
    source = values.view(np.uint8).reshape(*values.shape, -1).transpose(*order, values.ndim)
    transposed = buffer[: values.nbytes]
    native.copy_array(source, transposed.reshape(source.shape))
    folder.mkdir()
    writer = native.ReplicaWriter(native.Replica(folder, manifest))
    writer.write(origin, values.shape, transposed)
    native.finish_replica(folder, manifest, [len(writer.close())])
    return Specimen(folder, dataset, layout)
