"""Tries the codecs on a few pieces of a source."""

import os
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path

import hdf5plugin  # noqa: F401  (registers its filters)
import numpy as np
from h5py import h5d, h5s
from numpy.typing import NDArray

from sds.core import native
from sds.core.errors import SdsError
from sds.core.remote.urls import is_url
from sds.models.compression import CODECS, Compression, written_share
from sds.models.layouts import grown, shrunk
from sds.proto.array_pb2 import Codec, Dataset
from sds.server.inspection import open_hdf5

_PIECES = 8
_REMOTE_PIECES = 2  # the build downloads their chunks again
_PIECE_BYTES = 64 << 10
_DECODED_BYTES = 64 << 20  # of the chunks that hold the pieces; one is read in any case

Bytes = NDArray[np.uint8]


def _corners(data: h5d.DatasetID, dataset: Dataset, size: Sequence[int]) -> Iterator[Sequence[int]]:
    rng = np.random.default_rng(0)
    cell = dataset.chunk or dataset.shape
    count = _DECODED_BYTES // (prod(cell) * dataset.element_bytes) if dataset.filters else _PIECES
    most = _REMOTE_PIECES if is_url(dataset.source.path) else _PIECES
    for number in range(count := min(max(count, 1), most)):
        if dataset.written_chunks:
            chunk = data.get_chunk_info(dataset.written_chunks * number // count).chunk_offset
        else:
            chunk = [
                rng.integers(extent) // side * side for extent, side in zip(dataset.shape, cell, strict=True)
            ]
        yield [
            int(min(low + rng.integers(max(1, side - length + 1)), extent - length))
            for low, side, length, extent in zip(chunk, cell, size, dataset.shape, strict=True)
        ]


def _pieces_in_hdf5(dataset: Dataset) -> Iterator[Bytes]:
    elements, shape = max(1, _PIECE_BYTES // dataset.element_bytes), dataset.shape
    size = shrunk(list(map(min, dataset.chunk or shape, shape)), elements)
    if not dataset.written_chunks:
        size = grown(size, shape, range(len(shape)), elements)
    with open_hdf5(dataset.source.path) as file:
        data = h5d.open(file.id, dataset.name)
        space = data.get_space()
        for corner in _corners(data, dataset, size):
            piece = np.zeros((*size, dataset.element_bytes), np.uint8)
            space.select_hyperslab(tuple(corner), size)
            data.read(h5s.create_simple(size), space, piece, mtype=data.get_type())
            yield piece


def _pieces_in_classic(dataset: Dataset) -> Iterator[Bytes]:
    elements = min(prod(dataset.chunk or dataset.shape), _PIECES * _PIECE_BYTES // dataset.element_bytes)
    path, size = Path(os.fsdecode(dataset.source.path)), elements * dataset.element_bytes
    yield np.fromfile(path, np.uint8, size, offset=dataset.address).reshape(elements, -1)


def sample(dataset: Dataset, storage_bytes_per_second: float) -> dict[Codec.ValueType, Compression]:
    """Empty if it cannot be read. A build will then tell why."""
    if dataset.group or dataset.unallocated:
        return {}
    try:
        pieces = list((_pieces_in_classic if dataset.format else _pieces_in_hdf5)(dataset))
    except (SdsError, OSError, RuntimeError, ValueError, KeyError):
        return {}
    share = written_share(dataset)
    tried = {codec: native.try_codec(pieces, codec, storage_bytes_per_second) for codec in CODECS}
    return {codec: Compression(stored * share, seconds) for codec, (stored, seconds) in tried.items()}
