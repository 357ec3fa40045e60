"""Reads a source's elements as the bytes that they are in the file."""

import h5py
import hdf5plugin  # noqa: F401  (registers its filters)
import numpy as np
from numpy.typing import NDArray

from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.source import source_behind
from sds.proto.array_pb2 import Dataset
from sds.reorganizers.blocks import Box, Grid, slab

_CHUNKS_PER_READ = 512  # HDF5 takes kilobytes of memory for each chunk that a read touches


class SourceReader:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.chunks_read = 0
        try:
            # With no lock, a job never keeps a writer out. `check_unchanged` notices one.
            self._file = h5py.File(dataset.source.path, "r", locking=False, rdcc_nbytes=0)
            self._id = h5py.h5d.open(self._file.id, dataset.name)
        except (OSError, KeyError) as error:
            raise SdsError(SOURCE_CHANGED) from error
        self.check_unchanged()
        self._type = self._id.get_type()
        self._space = self._id.get_space()
        origin, chunk = (0,) * len(dataset.shape), tuple(dataset.chunk or dataset.shape)
        self._chunks = Grid(origin, chunk)
        elements = _CHUNKS_PER_READ * Box(origin, chunk).elements
        self._batches = Grid(origin, slab(chunk, dataset.shape, range(len(chunk)), elements))

    def read(self, box: Box, out: NDArray[np.uint8]) -> None:
        """Packs the box into the front of `out`."""
        memory = h5py.h5s.create_simple(box.size)
        for batch in self._batches.cut(box):
            if self._id.rank:  # a scalar is selected as it is
                self._space.select_hyperslab(batch.start, batch.size)
            memory.select_hyperslab(tuple(part.start for part in batch.slices_in(box)), batch.size)
            try:
                self._id.read(memory, self._space, out, mtype=self._type)
            except (OSError, RuntimeError, ValueError) as error:
                self.check_unchanged()
                raise SdsError(f"HDF5 cannot read it ({error}); check the file with h5dump") from error
            self.chunks_read += self._chunks.count(batch) if self._dataset.chunk else 0

    def check_unchanged(self) -> None:
        if source_behind(self._file.id.get_vfd_handle()) != self._dataset.source:
            raise SdsError(SOURCE_CHANGED)

    def close(self) -> None:
        self._file.close()
