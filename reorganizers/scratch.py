"""One stage of a transposition on storage: a file for each rank, which holds a stretch of the blocks.

A block is cut up by the next stage's grid, so that the next stage finds each piece in one run.
"""

import os
from pathlib import Path

from sds.core import native
from sds.core.planning.blocks import Box, Grid, stretch_of
from sds.reorganizers.buffers import Bytes, view


class Scratch:
    """Each file is opened once, and stays open."""

    def __init__(self, stem: Path, region: Box, grid: Grid, element_bytes: int, ranks: int) -> None:
        self._stem, self._region, self._grid = stem, region, grid
        self._element_bytes, self._ranks, self._blocks = element_bytes, ranks, grid.count(region)
        self._files: dict[int, tuple[int, int]] = {}  # by rank: a descriptor, and the elements before it

    def _place(self, piece: Box, flags: int) -> tuple[int, int]:
        """A descriptor and an offset."""
        grid, region = self._grid, self._region
        number = grid.number(region, piece)
        if (rank := number * self._ranks // self._blocks) not in self._files:
            first = grid.part(region, stretch_of(self._blocks, rank, self._ranks).start)
            self._files[rank] = os.open(f"{self._stem}.{rank}", flags, 0o666), first.offset_in(region)
        (descriptor, before), block = self._files[rank], grid.part(region, number)
        return descriptor, (block.offset_in(region) - before + piece.offset_in(block)) * self._element_bytes

    def write(self, block: Box, packed: Bytes) -> None:
        descriptor, offset = self._place(block, os.O_WRONLY | os.O_CREAT)
        while packed.size:
            written = os.pwrite(descriptor, packed.data, offset)
            packed, offset = packed[written:], offset + written

    def read(self, box: Box, out: Bytes, spare: Bytes) -> None:
        whole = view(out, box, self._element_bytes)
        pieces = [(piece, *self._place(piece, os.O_RDONLY)) for piece in self._grid.cut(box)]
        for piece, descriptor, offset in pieces:
            os.posix_fadvise(descriptor, offset, piece.elements * self._element_bytes, os.POSIX_FADV_WILLNEED)
        for piece, descriptor, offset in pieces:
            place = whole[piece.slices_in(box)]
            packed = place if place.flags.c_contiguous else view(spare, piece, self._element_bytes)
            read_exactly(descriptor, packed.reshape(-1), offset)
            if packed is not place:
                native.copy_array(packed, place)

    def close(self) -> None:
        """Other hosts see what was written only after this."""
        while self._files:
            os.close(self._files.popitem()[1][0])

    def remove(self, rank: int) -> None:
        Path(f"{self._stem}.{rank}").unlink(missing_ok=True)


def read_exactly(descriptor: int, to: Bytes, offset: int) -> None:
    while to.size:
        if not (count := os.preadv(descriptor, [to.data], offset)):
            raise native.DamagedError("a scratch file is truncated")
        to, offset = to[count:], offset + count
