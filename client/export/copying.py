"""Copies a replica's values into datasets, a block at a time."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import product
from math import prod

import h5py
import numpy as np

from sds.client.export.joining import Joined
from sds.client.export.output import write_box
from sds.core import native
from sds.core.arrays.columns import Array, Dtype
from sds.proto.array_pb2 import Member
from sds.proto.replica_pb2 import Manifest

_BLOCK_BYTES = 32 << 20


def _blocks(manifest: Manifest, replica: native.Replica) -> Iterator[tuple[list[int], Array]]:
    """Where each begins in the region, and its elements as plain bytes."""
    layout, element_bytes = manifest.layout, manifest.dataset.element_bytes
    shape, block = layout.region.size, list(map(min, layout.tile, layout.region.size))
    for axis in reversed(layout.order):
        block[axis] = min(shape[axis], block[axis] * max(1, _BLOCK_BYTES // (prod(block) * element_bytes)))
    reader = native.ReplicaReader()
    for start in product(*(range(0, extent, side) for extent, side in zip(shape, block, strict=True))):
        size = [min(side, extent - at) for at, side, extent in zip(start, block, shape, strict=True)]
        data = np.empty(prod(size) * element_bytes, np.uint8)
        hyperslab = [(low + at, 1, n, 1) for low, at, n in zip(layout.region.start, start, size, strict=True)]
        reader.read(replica, hyperslab, data)
        yield list(start), data.view(f"V{element_bytes}").reshape(size)


def copy_array(manifest: Manifest, replica: native.Replica, target: h5py.Dataset) -> None:
    for start, data in _blocks(manifest, replica):
        write_box(target, start, data.shape, data)


def copy_steps(
    manifest: Manifest, replica: native.Replica, target: h5py.Dataset, joined: Joined, stored: Dtype
) -> None:
    region, firsts = manifest.layout.region, [step.first for step in manifest.steps]
    for start, data in _blocks(manifest, replica):
        if joined.recoding.dtype is not None:
            low, packed = region.start[0] + start[0], data.view(stored)
            data = np.empty(data.shape, joined.recoding.dtype)
            for step in range(bisect_right(firsts, low) - 1, bisect_right(firsts, low + len(data) - 1)):
                rows = slice(
                    max(0, firsts[step] - low), firsts[step + 1] - low if step + 1 < len(firsts) else None
                )
                data[rows] = joined.recoding.apply(step, packed[rows])
        if not joined.folded:
            write_box(target, start, data.shape, data)
            continue
        adjacent = data.shape[1] == region.size[1]
        for number, part in enumerate([data.reshape(-1, *data.shape[2:])] if adjacent else data):
            write_box(target, [(start[0] + number) * region.size[1] + start[1], *start[2:]], part.shape, part)


def _column_blocks(
    manifest: Manifest, replica: native.Replica, offset: int, width: int
) -> Iterator[tuple[int, int, Array]]:
    rows, tile_rows, reader = manifest.dataset.shape[0], manifest.layout.tile[0], native.ReplicaReader()
    step = max(1, _BLOCK_BYTES // width // tile_rows) * tile_rows
    for first in range(0, rows, step):
        count = min(step, rows - first)
        data = np.empty(count * width, np.uint8)
        reader.read_columns(replica, [(first, first + count)], [(offset, width, 0)], data)
        yield first, count, data


def copy_column(manifest: Manifest, replica: native.Replica, target: h5py.Dataset, member: Member) -> None:
    rest = target.shape[1:]
    for first, count, data in _column_blocks(manifest, replica, member.offset, member.bytes):
        write_box(target, (first, *[0] * len(rest)), (count, *rest), data)


def row_numbers(manifest: Manifest, replica: native.Replica) -> Array:
    """Where each row of a sorted replica is in the source."""
    offset, width = replica.fields[-2]
    blocks = _column_blocks(manifest, replica, offset, width)
    return np.concatenate([data.view(f"u{width}") for _, _, data in blocks], dtype=np.int64, casting="unsafe")
