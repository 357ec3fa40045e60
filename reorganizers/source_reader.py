"""Reads a source's elements as the bytes that they are in the file."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import prod
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  (registers its filters)
import numpy as np
from h5py import h5d, h5s, h5z
from numpy.typing import NDArray

from sds.core import native, netcdf3
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.source import source_behind
from sds.proto.array_pb2 import Source
from sds.reorganizers.blocks import Box, Grid, slab
from sds.reorganizers.classic_reader import ClassicFile

Bytes = NDArray[np.uint8]

_CHUNKS_PER_READ = 512  # HDF5 takes kilobytes of memory for each chunk that a read touches
_RAW_CHUNK_BYTES = 16 << 10  # for smaller chunks, Python's time for each outweighs the faster inflating
_THREADED_CHUNK_BYTES = 2 << 20  # the plan allows for the copies of only one larger chunk


class SourceFile:
    def __init__(self, source: Source) -> None:
        self._source = source
        try:
            # With no lock, a job never keeps a writer out. `check_unchanged` notices one.
            self._file = h5py.File(source.path, "r", locking=False, rdcc_nbytes=0)
        except OSError as error:
            raise SdsError(SOURCE_CHANGED) from error
        self.check_unchanged()

    def open(self, name: bytes) -> h5d.DatasetID:
        try:
            return h5d.open(self._file.id, name)
        except (OSError, KeyError) as error:
            raise SdsError(SOURCE_CHANGED) from error

    def reader(self, name: bytes, threads: int) -> "SourceReader":
        return SourceReader(self, name, threads)

    def check_unchanged(self) -> None:
        if source_behind(self._file.id.get_vfd_handle()) != self._source:
            raise SdsError(SOURCE_CHANGED)

    def close(self) -> None:
        self._file.close()


def open_source(source: Source) -> SourceFile | ClassicFile:
    with suppress(OSError), Path(os.fsdecode(source.path)).open("rb") as raw:
        if netcdf3.is_classic(raw):
            return ClassicFile(source)
    return SourceFile(source)


def _shuffled_bytes(data: h5d.DatasetID) -> int | None:
    """The size of what the shuffle filter took apart, or 1. None unless deflate is the only other filter."""
    creation = data.get_create_plist()
    filters = [creation.get_filter(i) for i in range(creation.get_nfilters())]
    codes, element_bytes = [each[0] for each in filters], data.get_type().get_size()
    if codes == [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE] and filters[0][2] == (element_bytes,):
        return int(element_bytes)
    return 1 if codes == [h5z.FILTER_DEFLATE] else None


class SourceReader:
    """Inflates raw chunks with libdeflate where it can. All else, and any doubt, goes through HDF5."""

    def __init__(self, file: SourceFile, name: bytes, threads: int) -> None:
        self._file, self._id = file, file.open(name)
        self._type, self._space, creation = (
            self._id.get_type(),
            self._id.get_space(),
            self._id.get_create_plist(),
        )
        self.shape: tuple[int, ...] = self._id.shape or (1,)
        self.chunks_read = 0
        self._chunked = creation.get_layout() == h5d.CHUNKED
        origin, chunk = (0,) * len(self.shape), creation.get_chunk() if self._chunked else self.shape
        self._chunks = Grid(origin, chunk)
        self._batches = Grid(
            origin, slab(chunk, self.shape, range(len(chunk)), _CHUNKS_PER_READ * prod(chunk))
        )
        self._element_bytes = self._type.get_size()
        chunk_bytes = prod(chunk) * self._element_bytes
        self._shuffled = _shuffled_bytes(self._id) if chunk_bytes >= _RAW_CHUNK_BYTES else None
        self._threads = threads if chunk_bytes <= _THREADED_CHUNK_BYTES else 1

    def check_unchanged(self) -> None:
        self._file.check_unchanged()

    def _read_through_hdf5(self, part: Box, box: Box, out: Bytes) -> None:
        memory = h5s.create_simple(box.size)
        if self._id.rank:  # a scalar is selected as it is
            self._space.select_hyperslab(part.start, part.size)
        memory.select_hyperslab(tuple(each.start for each in part.slices_in(box)), part.size)
        try:
            self._id.read(memory, self._space, out, mtype=self._type)
        except (OSError, RuntimeError, ValueError) as error:
            self._file.check_unchanged()
            raise SdsError(f"HDF5 cannot read it ({error}); check the file with h5dump") from error

    def _inflate(self, parts: list[Box], box: Box, out: Bytes) -> list[Box]:
        """Returns the parts that it could not fill, as where a chunk is unwritten or skipped a filter."""
        shape, decoder, left = self._chunks.cell, native.Decoder(), []
        whole = out[: box.elements * self._element_bytes].reshape(*box.size, -1)
        spare = np.empty((*shape, self._element_bytes), np.uint8)
        for part in parts:
            chunk = Box(
                tuple(n * side for n, side in zip(self._chunks.position(part), shape, strict=True)), shape
            )
            target = whole[part.slices_in(box)]
            to = target if part == chunk and target.flags.c_contiguous else spare
            try:
                skipped_filters, stored = self._id.read_direct_chunk(chunk.start)
                if skipped_filters:
                    raise ValueError
                decoder.inflate_chunk(np.frombuffer(stored, np.uint8), self._shuffled or 1, to)
            except (OSError, RuntimeError, ValueError, MemoryError, native.DamagedError):
                left.append(part)
                continue
            if to is spare:
                native.copy_array(spare[part.slices_in(chunk)], target)
        return left

    def read(self, box: Box, out: Bytes) -> None:
        """Packs the box into the front of `out`."""
        self.chunks_read += self._chunks.count(box) if self._chunked else 0
        if self._shuffled is None:
            left = list(self._batches.cut(box))
        elif (threads := min(self._threads, self._chunks.count(box))) == 1:
            left = self._inflate(list(self._chunks.cut(box)), box, out)
        else:
            parts = list(self._chunks.cut(box))
            with ThreadPoolExecutor(threads) as pool:
                shares = pool.map(lambda n: self._inflate(parts[n::threads], box, out), range(threads))
                left = [part for share in shares for part in share]
        for part in left:
            self._read_through_hdf5(part, box, out)
