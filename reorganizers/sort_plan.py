"""Sizes a sample sort that keeps to a memory limit. Pure integer functions."""

from dataclasses import dataclass
from math import isqrt

from sds.core.errors import SdsError
from sds.core.wording import size_text
from sds.reorganizers.plan import library_bytes

SAMPLES_PER_BUCKET = 64  # then hardly any bucket is twice the mean
_MAX_BUCKETS = 65_535
_FEWEST_BUCKETS = 128  # a read of some rows looks through whole buckets
_BLOCK_BYTES = 8 << 20
_PIECE_BYTES = 64 << 10  # of one bucket in one block
_WORKING_BYTES = 40  # for each row: keys, their temporaries, orders


@dataclass(frozen=True)
class SortPlan:
    block_rows: int  # that a rank reads at once; whole tiles
    buckets: int


def make_sort_plan(
    rows: int, record_bytes: int, tile_rows: int, ranks: int, memory_bytes: int, firm: bool
) -> SortPlan:
    tile_rows, row_bytes = min(tile_rows, rows), 3 * record_bytes + _WORKING_BYTES
    room = (memory_bytes - library_bytes(memory_bytes)) // row_bytes
    least = tile_rows + 2 * -(-rows // _MAX_BUCKETS)
    if room < least and firm:
        raise SdsError(
            f"{size_text(memory_bytes)} a rank is too little to sort {rows:,} rows in tiles of "
            f"{tile_rows:,}; "
            f"give at least --memory {(least * row_bytes * 4 // 3 >> 20) + 1}M"
        )
    room = max(room, least)
    wanted = max(_BLOCK_BYTES, isqrt(rows * record_bytes * _PIECE_BYTES)) // record_bytes
    block_rows = max(1, min(room, wanted, -(-rows // ranks)) // tile_rows) * tile_rows
    bucket_rows = min((room - tile_rows) // 2, wanted, max(tile_rows, rows // _FEWEST_BUCKETS))
    return SortPlan(block_rows, min(_MAX_BUCKETS, -(-rows // bucket_rows)))
