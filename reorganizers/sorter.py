"""Builds a table's replica in the order of one column: a stable sample sort, out of core.

Ranks sample the keys, and agree on splitters. Each then spills its blocks of rows to a scratch file,
bucket by bucket. Last, each sorts the buckets that overlap its own stretch of the result.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sds.core import native
from sds.core.columns import Array, dtype_of
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.blocks import Box
from sds.reorganizers.sort_plan import SAMPLES_PER_BUCKET, make_sort_plan
from sds.reorganizers.source_reader import Bytes
from sds.reorganizers.table_reader import TableReader
from sds.reorganizers.team import Team
from sds.reorganizers.tiles import TileWriter

Keys = NDArray[np.uint64]


def sort_keys(values: Array) -> Keys:
    """Integers that order as NumPy orders the values: -0.0 with 0.0, and every NaN last."""
    values = values.astype(values.dtype.newbyteorder("="))
    bits = values.view(f"u{values.itemsize}")
    sign = bits.dtype.type(1 << 8 * values.itemsize - 1)
    if values.dtype.kind == "f":
        nan = np.isnan(values)
        bits[bits == sign] = 0
        bits ^= (bits.view(f"i{values.itemsize}") >> 8 * values.itemsize - 1).view(bits.dtype) | sign
        bits[nan] = np.iinfo(bits.dtype).max
    elif values.dtype.kind == "i":
        bits ^= sign
    return bits.astype(np.uint64, copy=False)


def _order_of(keys: Keys | NDArray[np.uint16]) -> NDArray[np.uint32]:
    order = np.empty(len(keys), np.uint32)
    native.stable_order(keys, order)
    return order


class _Rank:
    """In scratch, a block is the offsets of its buckets and then its records, each with its row number."""

    def __init__(self, team: Team, manifest: Manifest, source: TableReader, tiles: TileWriter) -> None:
        self._team, self._source, self._tiles = team, source, tiles
        self._rows, self._tile_rows = manifest.dataset.shape[0], manifest.layout.tile[0]
        self._key = next(
            member for member in manifest.dataset.members if member.name == manifest.layout.sort_by
        )
        self._number_offset, self._number_bytes = tiles.replica.row_number_field
        self._bucket_field = tiles.fields.index(tiles.replica.bucket_field)
        self._width = self._number_offset + self._number_bytes
        self._plan = make_sort_plan(
            self._rows, self._width, self._tile_rows, team.size, team.memory_bytes, team.memory_is_firm
        )
        self._starts = range(0, self._rows, self._plan.block_rows)
        self._header_bytes = 8 * (self._plan.buckets + 1)

    def _own_blocks(self, begin: float, end: float) -> Iterator[Box]:
        own = self._starts[self._team.rank :: self._team.size]
        for number, first in enumerate(own):
            yield Box((first,), (min(self._plan.block_rows, self._rows - first),))
            self._team.report(begin + (end - begin) * (number + 1) / len(own))

    def _keys(self, records: Bytes) -> Keys:
        column = records[:, self._key.offset : self._key.offset + self._key.bytes]
        return sort_keys(column.view(dtype_of(self._key.dtype))[:, 0])

    def sample(self) -> Keys:
        """Pairs of key and row, drawn from all over, as any shortcut would let skew overfill a bucket."""
        samples = [np.empty((0, 2), np.uint64)]
        for block in self._own_blocks(0, 0.1):
            count = -(-block.elements * self._plan.buckets * SAMPLES_PER_BUCKET // self._rows)
            rows = np.random.default_rng(block.start).integers(block.elements, size=count, dtype=np.uint64)
            values = self._source.read_member(block, self._key)[rows].view(dtype_of(self._key.dtype))[:, 0]
            samples.append(np.column_stack([sort_keys(values), rows + block.start[0]]))
        return np.concatenate(samples)

    def splitters(self, samples: Keys) -> Keys:
        order = np.lexsort((samples[:, 1], samples[:, 0]))
        return samples[order[np.arange(1, self._plan.buckets) * len(order) // self._plan.buckets]].reshape(-1)

    def spill(self, splitters: Keys) -> NDArray[np.int64]:
        """Returns how many of its rows went to each bucket."""
        totals = np.zeros(self._plan.buckets, np.int64)
        buffers = np.empty((2, self._plan.block_rows, self._width), np.uint8)
        with (self._tiles.scratch / str(self._team.rank)).open("wb") as scratch:
            for block in self._own_blocks(0.1, 0.5):
                (first,), (count,) = block
                records, by_bucket = buffers[:, :count]
                self._source.read(block, records)
                numbers = np.arange(first, first + count, dtype=f"u{self._number_bytes}")
                records[:, self._number_offset :].view(numbers.dtype)[:, 0] = numbers
                buckets = np.empty(count, np.uint16)
                native.find_buckets(self._keys(records), first, splitters, buckets)
                self._tiles.write_field(block, self._bucket_field, buckets.view(np.uint8))
                native.take_rows(records, _order_of(buckets), by_bucket)
                counts = np.bincount(buckets, minlength=len(totals))
                totals += counts
                scratch.write(np.concatenate([[0], np.cumsum(counts)]).data)
                scratch.write(by_bucket.data)
        return totals

    def _gather(self, bucket: int, records: Bytes) -> None:
        """In the order of the blocks, and so of the rows."""
        team, block_bytes = self._team, self._header_bytes + self._plan.block_rows * self._width
        spans = np.zeros((len(self._starts), 2), np.int64)
        for with_records in (False, True):
            counts = spans[:, 1] - spans[:, 0]
            ends = np.cumsum(counts)
            for rank in range(min(team.size, len(spans))):
                with (self._tiles.scratch / str(rank)).open("rb", buffering=0) as scratch:
                    for number, block in enumerate(range(rank, len(spans), team.size)):
                        to: Array = (
                            records[ends[block] - counts[block] : ends[block]]
                            if with_records
                            else spans[block]
                        )
                        offset = (
                            self._header_bytes + spans[block, 0] * self._width if with_records else 8 * bucket
                        )
                        if (
                            to.size
                            and os.preadv(scratch.fileno(), [to.data], number * block_bytes + offset)
                            != to.nbytes
                        ):
                            raise native.DamagedError("a scratch file is truncated")

    def write_sorted(self, bucket_rows: NDArray[np.int64]) -> None:
        team, tile = self._team, self._tile_rows
        tiles = -(-self._rows // tile)
        low, high = (min(self._rows, tiles * rank // team.size * tile) for rank in (team.rank, team.rank + 1))
        records, ordered = np.empty((2, bucket_rows.max() + min(tile, self._rows), self._width), np.uint8)
        written, pending, end = low, 0, 0  # rows that do not fill a tile wait for the next bucket
        for bucket, count in enumerate(bucket_rows.tolist()):
            start, end = end, end + count
            if max(start, low) >= min(end, high):
                continue
            self._gather(bucket, records[:count])
            order = _order_of(self._keys(records[:count]))[max(0, low - start) : high - start]
            native.take_rows(records[:count], order, ordered[pending : pending + len(order)])
            pending += len(order)
            if ready := pending if end >= high else pending - pending % tile:
                self._tiles.write_records(Box((written,), (ready,)), ordered[:ready], records.reshape(-1))
                written, pending = written + ready, pending - ready
                ordered[:pending] = ordered[ready : ready + pending]
                team.report(0.5 + 0.5 * (written - low) / (high - low))


def bid(manifest: Manifest) -> int:
    return int(bool(manifest.layout.sort_by))


def build(team: Team, manifest: Manifest, folder: Path) -> None:
    with ExitStack() as stack:
        with team.step():
            source = stack.enter_context(closing(TableReader(manifest.dataset, team.threads)))
            tiles = TileWriter(team, manifest, folder)
            rank = _Rank(team, manifest, source, tiles)
            samples = rank.sample()
        gathered = team.comm.gather(samples)
        splitters = team.comm.bcast(rank.splitters(np.concatenate(gathered)) if gathered else None)
        with team.step():
            counts = rank.spill(splitters)
            source.check_unchanged()
    bucket_rows = team.comm.allreduce(counts)
    manifest.bucket_rows[:] = bucket_rows.tolist()
    with team.step():
        rank.write_sorted(bucket_rows)
    tiles.finish()
