"""Sizes a sample sort that keeps to a memory limit. Pure integer functions."""

from dataclasses import dataclass

from sds.core.errors import SdsError
from sds.core.planning.shapes import Means, library_bytes
from sds.core.text.wording import size_text

SAMPLES_PER_BUCKET = 64  # then hardly any bucket is twice the mean
_MAX_BUCKETS = 65_535
_FEWEST_BUCKETS = 128  # a read of some rows goes through whole buckets
_BLOCK_BYTES = 8 << 20
_PIECE_BYTES = 256 << 10  # of one bucket in one run
_BUCKETS_PER_RANK = 8  # at least, to even out the ranks' shares
_WORKING_BYTES = 40  # for each row: keys, their temporaries, orders


@dataclass(frozen=True)
class SortPlan:
    block_rows: int  # that a rank reads at once; whole tiles
    buckets: int
    held_rows: int  # that a rank receives before it spills them; no fewer than a block's


def make_sort_plan(rows: int, record_bytes: int, tile_rows: int, means: Means) -> SortPlan:
    ranks, memory_bytes = means.ranks, means.memory_bytes
    tile_rows, row_bytes = min(tile_rows, rows), 3 * record_bytes + _WORKING_BYTES
    room = (memory_bytes - library_bytes(memory_bytes)) // row_bytes
    least = tile_rows + 2 * -(-rows // _MAX_BUCKETS)
    if room < least and means.firm:
        raise SdsError(
            f"{size_text(memory_bytes)} a rank is too little to sort {rows:,} rows in tiles of "
            f"{tile_rows:,}; "
            f"give at least --memory {(least * row_bytes * 4 // 3 >> 20) + 1}M"
        )
    working = max(room // 2, least)  # the other half is for received rows
    block_rows = (
        max(1, min(working, _BLOCK_BYTES // record_bytes, -(-rows // ranks)) // tile_rows) * tile_rows
    )
    runs = -(-rows // ranks) * record_bytes // (room * row_bytes // 2 + 1)
    wanted = max(_BLOCK_BYTES, runs * _PIECE_BYTES) // record_bytes
    fewest = max(_FEWEST_BUCKETS, _BUCKETS_PER_RANK * ranks)
    bucket_rows = min((working - tile_rows) // 2, wanted, max(tile_rows, rows // fewest))
    buckets = min(_MAX_BUCKETS, -(-rows // bucket_rows))
    spare = room - block_rows - 2 * -(-rows // buckets) - tile_rows  # malloc keeps what reading has freed
    return SortPlan(block_rows, buckets, max(block_rows, min(rows, spare * row_bytes // record_bytes)))
