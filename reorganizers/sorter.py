"""Builds a table's replica in the order of one column: a stable sample sort, out of core.

Ranks sample the keys, and agree on splitters. Each owns a stretch of the buckets. They then read their
blocks of rows, and send each row to its bucket's owner. Last, each sorts its own buckets, one at a time.
"""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from sds.core import native
from sds.core.arrays.columns import Array, dtype_of
from sds.core.planning.blocks import Box, stretch_of
from sds.core.planning.sort_plan import SAMPLES_PER_BUCKET, make_sort_plan
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.buffers import Bytes
from sds.reorganizers.hashes import Ledger
from sds.reorganizers.sort_runs import Counts, Runs, edges_of
from sds.reorganizers.source_reader import SourceFile
from sds.reorganizers.table_reader import TableReader
from sds.reorganizers.team import Team, TeamError, Trouble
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
    """Each record travels with its row number. A rank receives rows in their order, so the sort is stable."""

    def __init__(self, team: Team, manifest: Manifest, source: TableReader, tiles: TileWriter) -> None:
        self._team, self._source, self._tiles = team, source, tiles
        self._rows, self._tile_rows = manifest.dataset.shape[0], manifest.layout.tile[0]
        self._key = next(
            member for member in manifest.dataset.members if member.name == manifest.layout.sort_by
        )
        self._number_offset, self._number_bytes = tiles.replica.row_number_field
        self._bucket_field = tiles.fields.index(tiles.replica.bucket_field)
        self._width = self._number_offset + self._number_bytes
        self._plan = make_sort_plan(self._rows, self._width, self._tile_rows, team.means)
        self._starts = range(0, self._rows, self._plan.block_rows)
        owned = [stretch_of(self._plan.buckets, rank, team.size) for rank in range(team.size)]
        self._buckets = owned[team.rank]
        self._first_buckets = [*(each.start for each in owned), owned[-1].stop]
        self.runs = Runs(self._plan.held_rows, self._width, lambda: tiles.scratch / str(team.rank))
        self._trouble = Trouble()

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

    def _read_by_bucket(self, block: Box, splitters: Keys, records: Bytes, by_bucket: Bytes) -> Counts:
        (first,), (count,) = block
        self._source.read(block, records)
        numbers = np.arange(first, first + count, dtype=f"u{self._number_bytes}")
        records[:, self._number_offset :].view(numbers.dtype)[:, 0] = numbers
        buckets = np.empty(count, np.uint16)
        native.find_buckets(self._keys(records), first, splitters, buckets)
        self._tiles.write_field(block, self._bucket_field, buckets.view(np.uint8))
        native.take_rows(records, _order_of(buckets), by_bucket)
        return np.bincount(buckets, minlength=self._plan.buckets)

    def _exchange(self, by_bucket: Bytes, counts: Counts) -> None:
        team, coming = self._team, np.empty((self._team.size, len(self._buckets)), np.int64)
        team.wait([team.comm.Ialltoallv([counts, np.diff(self._first_buckets)], coming)])
        parts = np.split(by_bucket, edges_of(counts)[self._first_buckets[1:]])[:-1]
        sends = [
            team.comm.Isend(part, rank) for rank, part in enumerate(parts) if len(part) and rank != team.rank
        ]
        receives: list[MPI.Request] = []
        for sender in np.flatnonzero(coming.any(axis=1)).tolist():
            if not self.runs.has_room_for(coming[sender].sum()):
                team.wait(receives)
                with self._trouble.noted():
                    self.runs.spill()
            if sender == team.rank:
                self.runs.add(coming[sender])[:] = parts[sender]
            else:
                receives.append(team.receive(self.runs.add(coming[sender]), sender))
        team.wait(receives + sends)

    def distribute(self, splitters: Keys) -> Counts:
        """Collective. Returns how many rows each bucket has."""
        team, totals, blocks = self._team, np.zeros(self._plan.buckets, np.int64), self._own_blocks(0.1, 0.5)
        buffers = np.empty((2, self._plan.block_rows, self._width), np.uint8)
        for _ in self._starts[:: team.size]:
            counts = np.zeros_like(totals)
            with self._trouble.noted():
                if not self._trouble.problem and (block := next(blocks, None)):
                    counts = self._read_by_bucket(block, splitters, *buffers[:, : block.elements])
            self._exchange(buffers[1], counts)
            totals += counts
        if problem := team.agree([self._trouble.problem])[0]:
            raise TeamError(problem)
        return np.asarray(team.comm.allreduce(totals))

    def _write_whole_tiles(self, counts: Counts, low: int, high: int) -> tuple[Bytes, Bytes]:
        """Returns its sorted rows before the first of them, and those behind the last."""
        tile = self._tile_rows
        records, ordered = np.empty((2, counts.max(initial=0) + min(tile, self._rows), self._width), np.uint8)
        written, pending = min(high, low + -low % tile), 0  # rows that do not fill a tile wait
        head, ahead = np.empty((written - low, self._width), np.uint8), 0
        for bucket in np.flatnonzero(counts).tolist():
            self.runs.gather(bucket, rows := records[: counts[bucket]])
            early, order = np.split(_order_of(self._keys(rows)), [len(head) - ahead])
            native.take_rows(rows, early, head[ahead : ahead + len(early)])
            native.take_rows(rows, order, ordered[pending : pending + len(order)])
            ahead, pending = ahead + len(early), pending + len(order)
            if ready := pending - pending % tile:
                self._tiles.write_records(Box((written,), (ready,)), ordered[:ready], records.reshape(-1))
                written, pending = written + ready, pending - ready
                ordered[:pending] = ordered[ready : ready + pending]
                self._team.report(0.5 + 0.5 * (written - low) / (high - low))
        return head, ordered[:pending].copy()

    def write_sorted(self, bucket_rows: Counts) -> None:
        """Collective. A tile that several ranks have rows of is written by the first of them."""
        team, firsts = self._team, edges_of(bucket_rows)[self._first_buckets].tolist()
        low, high = firsts[team.rank : team.rank + 2]
        with team.step(), closing(self.runs):
            head, tail = self._write_whole_tiles(bucket_rows[self._buckets], low, high)
        writer = bisect_right(firsts, low - low % self._tile_rows) - 1
        heads = team.comm.alltoall([head if rank == writer else head[:0] for rank in range(team.size)])
        with team.step():
            if len(tail):
                last = np.concatenate([tail, *heads])
                self._tiles.write_records(
                    Box((high - len(tail),), (len(last),)), last, np.empty(last.size, np.uint8)
                )


def bid(manifest: Manifest) -> int:
    return int(bool(manifest.layout.sort_by))


def build(team: Team, manifest: Manifest, folder: Path) -> None:
    ledger = None if manifest.dataset.group else Ledger(team, manifest)
    with ExitStack() as stack:
        with team.step():
            file = stack.enter_context(closing(SourceFile(manifest.dataset.source, team)))
            tiles = TileWriter(team, manifest, folder)
            rank = _Rank(team, manifest, TableReader(file, manifest.dataset, ledger), tiles)
            samples = rank.sample()
        gathered = team.comm.gather(samples)
        splitters = team.comm.bcast(rank.splitters(np.concatenate(gathered)) if gathered else None)
        bucket_rows = rank.distribute(splitters)
        with team.step():
            file.check_unchanged()
    manifest.bucket_rows[:] = bucket_rows.tolist()
    rank.write_sorted(bucket_rows)
    tiles.finish(ledger)
