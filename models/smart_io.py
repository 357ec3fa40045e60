"""The chunk sizes of Smart-IO (Tian, chapter 5). They seed the search for a tile shape."""

from collections.abc import Sequence
from math import prod


def optimized_chunk_size(bytes_per_second: float, communication_seconds: float, seek_seconds: float) -> float:
    """The size that takes as long to transfer as to ask for."""
    return bytes_per_second * (communication_seconds + seek_seconds)


def subchunk_splits(chunk_bytes: float, rank: int, optimized: float) -> tuple[int, ...]:
    """Into how many parts a chunk is cut along each axis, slowest first. The slowest is left whole."""
    if rank == 1 or chunk_bytes <= optimized * 2 ** (rank - 1):
        return (1,) * rank
    return (1, *[int((chunk_bytes / optimized) ** (1 / (rank - 1)))] * (rank - 1))


def aggregation_level(chunk_bytes: float, rank: int, optimized: float) -> int:
    """How many times a chunk merges with its 2^rank neighbours."""
    level = 0
    while chunk_bytes * 2 ** (rank * level) < optimized / 2:
        level += 1
    return level


def resized(chunk: Sequence[int], element_bytes: int, optimized: float) -> tuple[int, ...]:
    chunk_bytes = prod(chunk) * element_bytes
    growth = 1 << aggregation_level(chunk_bytes, len(chunk), optimized)
    splits = subchunk_splits(chunk_bytes, len(chunk), optimized)
    return tuple(-(-side * growth // parts) for side, parts in zip(chunk, splits, strict=True))
