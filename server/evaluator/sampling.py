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
from sds.models.layouts import Layout, Sizes, grown, shrunk
from sds.proto.array_pb2 import Codec, Dataset
from sds.server.inspection import open_hdf5

_PIECES = 8
_REMOTE_CELLS = 2  # the build downloads them again
_MOST_CELLS = 256  # chunks, or runs of a contiguous dataset
_FEWEST_PLACES = 4
_MOST_PARTS = 512
_RUN_BYTES = 16 << 10
_PIECE_BYTES = 64 << 10
_DECODED_BYTES = 16 << 20  # of the chunks that hold the pieces; one is read in any case

Bytes = NDArray[np.uint8]


def _sampled_box(dataset: Dataset, tile: Sequence[int]) -> tuple[Sizes, int]:
    """As much of a tile, and of the chunks around it, as is quick to read. And how many such boxes are."""
    shape, width = dataset.shape, dataset.element_bytes
    cell = dataset.chunk or grown([1] * len(shape), shape, range(len(shape)), _RUN_BYTES // width)
    most = min(_MOST_CELLS, _DECODED_BYTES // (prod(cell) * width))
    most = max(1, min(most, _REMOTE_CELLS) if is_url(dataset.source.path) else most)
    counts = [-(-side // unit) for side, unit in zip(tile, cell, strict=True)]
    counts = list(shrunk(counts, 1 if dataset.written_chunks else most // _FEWEST_PLACES))
    box = tuple(min(count * unit, extent) for count, unit, extent in zip(counts, cell, shape, strict=True))
    return shrunk(box, _DECODED_BYTES // width), min(_PIECES, most // prod(counts))


def _boxes_in_hdf5(dataset: Dataset, tile: Sequence[int], rng: np.random.Generator) -> Iterator[Bytes]:
    size, count = _sampled_box(dataset, tile)
    with open_hdf5(dataset.source.path) as file:
        data = h5d.open(file.id, dataset.name)
        space = data.get_space()
        for number in range(count):
            if dataset.written_chunks:
                corner = data.get_chunk_info(dataset.written_chunks * number // count).chunk_offset
            else:
                corner = rng.integers(np.floor_divide(dataset.shape[:], size)) * size
            box = np.zeros((*size, dataset.element_bytes), np.uint8)
            space.select_hyperslab(
                tuple(map(int, np.minimum(corner, np.subtract(dataset.shape[:], size)))), size
            )
            data.read(h5s.create_simple(size), space, box, mtype=data.get_type())
            yield box


def _like_a_tile(boxes: Sequence[Bytes], tile: Sequence[int], rng: np.random.Generator) -> Bytes:
    """Where the boxes are too short for it, parts from different places are laid end to end."""
    room = boxes[0].shape[:-1]
    size = list(map(min, tile, room))
    places = (len(boxes), *map(int, np.floor_divide(room, size)))
    count = min(_MOST_PARTS, prod(tile) // prod(size), prod(places))
    parts = []
    for place in rng.choice(prod(places), count, replace=False):  # a repeat would compress too well
        box, *position = np.unravel_index(place, places)
        corner = np.multiply(position, size)
        parts.append(boxes[int(box)][tuple(map(slice, corner, corner + size))])
    return np.concatenate(parts, int(np.argmax(np.divide(tile, size))))


def _pieces_in_hdf5(dataset: Dataset, layout: Layout | None) -> Iterator[Bytes]:
    """How well tiles compress depends on their size, and on which values are neighbours in them."""
    rank, width, rng = len(dataset.shape), dataset.element_bytes, np.random.default_rng(0)
    order, tile = (
        (layout.order, layout.tile)
        if layout
        else (tuple(range(rank)), shrunk(dataset.chunk or dataset.shape, _PIECE_BYTES // width))
    )
    tile = shrunk(tile, _PIECE_BYTES // width)
    new_axes = (1,) * (len(tile) - rank)  # of a series, whose step this is
    boxes = [
        each.reshape(new_axes + each.shape) for each in _boxes_in_hdf5(dataset, tile[len(new_axes) :], rng)
    ]
    for _ in range(_PIECES):
        yield np.ascontiguousarray(_like_a_tile(boxes, tile, rng).transpose(*order, len(order)))


def _pieces_in_classic(dataset: Dataset) -> Iterator[Bytes]:
    elements = min(prod(dataset.chunk or dataset.shape), _PIECES * _PIECE_BYTES // dataset.element_bytes)
    path, size = Path(os.fsdecode(dataset.source.path)), elements * dataset.element_bytes
    yield np.fromfile(path, np.uint8, size, offset=dataset.address).reshape(elements, -1)


def sample(
    dataset: Dataset, storage_bytes_per_second: float, layout: Layout | None
) -> dict[Codec.ValueType, Compression]:
    """Empty if it cannot be read. A build will then tell why."""
    if dataset.group or dataset.unallocated:
        return {}
    try:
        pieces = list(_pieces_in_classic(dataset) if dataset.format else _pieces_in_hdf5(dataset, layout))
    except (SdsError, OSError, RuntimeError, ValueError, KeyError):
        return {}
    share = written_share(dataset)
    tried = {codec: native.try_codec(pieces, codec, storage_bytes_per_second) for codec in CODECS}
    return {codec: Compression(stored * share, seconds) for codec, (stored, seconds) in tried.items()}
