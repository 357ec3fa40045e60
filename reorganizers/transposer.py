"""Builds a replica in any axis order and tile shape, out of core. plan.py has the method."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np

from sds.core import native
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.blocks import Box, Grid
from sds.reorganizers.mapped_files import holding_mapped_files
from sds.reorganizers.plan import Plan, make_plan
from sds.reorganizers.source_reader import Bytes, open_source
from sds.reorganizers.team import Team
from sds.reorganizers.tiles import TileWriter


class Elements(Protocol):
    chunks_read: int

    def read(self, box: Box, out: Bytes) -> None: ...
    def check_unchanged(self) -> None: ...


class _Rank:
    """One rank's share of the work. Its two buffers are all the memory that grows with the blocks."""

    def __init__(
        self, team: Team, manifest: Manifest, plan: Plan, source: Elements, tiles: TileWriter
    ) -> None:
        self._team, self._manifest, self._plan = team, manifest, plan
        self._source, self._tiles = source, tiles
        self._element_bytes = manifest.dataset.element_bytes
        self._order = tuple(manifest.layout.order)
        self._plain = np.empty(plan.block_elements * self._element_bytes, np.uint8)
        self._arranged = np.empty_like(self._plain)

    def _view(self, buffer: Bytes, box: Box, offset: int = 0) -> Bytes:
        """The box as it is packed in the source's axis order, with a last axis of bytes."""
        return buffer[offset * self._element_bytes :][: box.elements * self._element_bytes].reshape(
            *box.size, -1
        )

    def _scratch(self, rank: int) -> Path:
        return self._tiles.scratch / str(rank)

    def scatter(self, read: Grid) -> None:
        """The first pass. A block lies where it would if the rank's sparse scratch file held them all."""
        plan, team = self._plan, self._team
        blocks = list(read.cut(plan.region))[team.rank :: team.size]
        with self._scratch(team.rank).open("wb") as scratch:
            for number, block in enumerate(blocks):
                self._source.read(block, self._plain)
                whole = self._view(self._plain, block)
                for piece in plan.write.cut(block):
                    packed = self._view(self._arranged, piece, piece.offset_in(block))
                    native.copy_array(whole[piece.slices_in(block)], packed)
                scratch.seek(block.offset_in(plan.region) * self._element_bytes)
                scratch.write(self._view(self._arranged, block).data)
                team.report((number + 1) / len(blocks) / 2)

    def _gather(self, block: Box, read: Grid, owners: dict[tuple[int, ...], tuple[int, Box]]) -> None:
        whole = self._view(self._plain, block)
        for piece in read.cut(block):
            rank, origin = owners[read.position(piece)]
            place = whole[piece.slices_in(block)]
            packed = place if place.flags.c_contiguous else self._view(self._arranged, piece)
            with self._scratch(rank).open("rb") as scratch:
                scratch.seek(
                    (origin.offset_in(self._plan.region) + piece.offset_in(origin)) * self._element_bytes
                )
                if scratch.readinto(packed.data) != packed.size:
                    raise native.DamagedError("a scratch file is truncated")
            if packed is not place:
                native.copy_array(packed, place)

    def _blocks_to_write(self) -> list[Box]:
        """One stretch of the tile order, so that the rank's subfile is in that order."""
        plan, team, manifest = self._plan, self._team, self._manifest
        blocks = list(plan.write.cut(plan.region))
        tiles = Grid(plan.region.start, tuple(manifest.layout.tile))
        keys = native.storage_keys(
            manifest.dataset.SerializeToString(),
            manifest.layout.SerializeToString(),
            [tiles.position(b) for b in blocks],
        )
        blocks = [block for _, block in sorted(zip(keys, blocks, strict=True))]
        return blocks[
            -(-len(blocks) * team.rank // team.size) : -(-len(blocks) * (team.rank + 1) // team.size)
        ]

    def write_tiles(self) -> None:
        read, team = self._plan.read, self._team
        owners = (
            {read.position(b): (n % team.size, b) for n, b in enumerate(read.cut(self._plan.region))}
            if read
            else {}
        )
        blocks = self._blocks_to_write()
        for number, block in enumerate(blocks):
            if read:
                self._gather(block, read, owners)
            else:
                self._source.read(block, self._plain)
            turned = self._view(self._plain, block).transpose(*self._order, len(self._order))
            records = self._view(self._arranged, block).reshape(block.elements, -1)
            native.copy_array(turned, records.reshape(turned.shape))
            self._tiles.write_records(block, records, spare=self._plain)
            done = (number + 1) / len(blocks)
            team.report((1 + done) / 2 if read else done)


def transpose_from(
    opened: Callable[[], AbstractContextManager[Elements]], team: Team, manifest: Manifest, folder: Path
) -> None:
    with ExitStack() as stack:
        with team.step():
            plan = make_plan(
                manifest.dataset, manifest.layout, team.size, team.memory_bytes, team.memory_is_firm
            )
            source, tiles = stack.enter_context(opened()), TileWriter(team, manifest, folder)
            rank = _Rank(team, manifest, plan, source, tiles)
            if plan.read:
                rank.scatter(plan.read)
        with team.step():
            rank.write_tiles()
            source.check_unchanged()
            team.chunks_read += source.chunks_read
            stack.close()  # within the step, as that may find a change too
    tiles.finish()


def bid(manifest: Manifest) -> int:
    return int(not manifest.steps and not manifest.layout.sort_by)


def build(team: Team, manifest: Manifest, folder: Path) -> None:
    @contextmanager
    def opened() -> Iterator[Elements]:
        with holding_mapped_files(manifest.dataset), closing(open_source(manifest.dataset.source)) as file:
            yield file.reader(manifest.dataset.name, team.threads)

    transpose_from(opened, team, manifest, folder)
