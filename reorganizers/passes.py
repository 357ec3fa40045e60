"""Carries out a plan in which each rank works alone: one pass, or several through scratch files."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise

from sds.core import native
from sds.core.planning.blocks import Box, Grid, stretch_of
from sds.core.planning.plan import Passes
from sds.proto.array_pb2 import HILBERT
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.buffers import ReadAhead, new_buffer, view
from sds.reorganizers.downloads import downloaded_ahead
from sds.reorganizers.scratch import Scratch
from sds.reorganizers.source_reader import Elements
from sds.reorganizers.team import Team
from sds.reorganizers.tiles import TileWriter


class PassingRank:
    """Its two buffers are all the memory that grows with the blocks."""

    def __init__(
        self, team: Team, manifest: Manifest, plan: Passes, source: Elements, tiles: TileWriter
    ) -> None:
        self._team, self._manifest, self._plan = team, manifest, plan
        self._source, self._tiles = source, tiles
        self._element_bytes = manifest.dataset.element_bytes
        self._plain, self._arranged = (
            new_buffer(plan.block_elements * self._element_bytes) for _ in range(2)
        )
        self._passes_done = 0

    def _own(self, grid: Grid, order: Sequence[int] = ()) -> list[Box]:
        team, region = self._team, self._plan.region
        return [grid.part(region, n, order) for n in stretch_of(grid.count(region), team.rank, team.size)]

    def _own_to_write(self) -> list[Box]:
        """One stretch of the tile order, so that the rank's subfiles are in that order."""
        plan, team, layout = self._plan, self._team, self._manifest.layout
        if layout.tile_order != HILBERT:
            return self._own(plan.write, layout.order)
        blocks, tiles = list(plan.write.cut(plan.region)), Grid(plan.region.start, tuple(layout.tile))
        keys = native.storage_keys(
            self._manifest.dataset.SerializeToString(),
            layout.SerializeToString(),
            list(map(tiles.position, blocks)),
        )
        in_order = sorted(zip(keys, blocks, strict=True))
        return [in_order[n][1] for n in stretch_of(len(blocks), team.rank, team.size)]

    def _each_read(
        self, blocks: Sequence[Box], scratch: Scratch | None
    ) -> Generator[tuple[Box, Callable[[], None]], None, None]:
        """Each block once it is in the first buffer, with what to call when that buffer is free again."""
        reads = downloaded_ahead(
            (self._source.parts_of(block), partial(self._source.read, block, self._plain)) for block in blocks
        )
        with closing(scratch) if scratch else closing(ahead := ReadAhead(reads)):
            for number, block in enumerate(blocks):
                scratch.read(block, self._plain, self._arranged) if scratch else ahead.wait()
                yield block, (lambda: None) if scratch else ahead.advance
                self._team.report(
                    (self._passes_done + (number + 1) / len(blocks)) / (len(self._plan.spills) + 1)
                )
        self._passes_done += 1

    def _spill(self, grid: Grid, cut_by: Grid, origin: Scratch | None, to: Scratch) -> None:
        size = self._element_bytes
        with closing(to), closing(self._each_read(self._own(grid), origin)) as blocks:
            for block, release in blocks:
                whole = view(self._plain, block, size)
                for piece in cut_by.cut(block):
                    packed = view(self._arranged, piece, size, piece.offset_in(block))
                    native.copy_array(whole[piece.slices_in(block)], packed)
                release()
                to.write(block, self._arranged[: whole.size])

    def _write_tiles(self, origin: Scratch | None) -> None:
        needs_spare = self._manifest.layout.split_fields
        with closing(self._each_read(self._own_to_write(), origin)) as blocks:
            for block, release in blocks:
                records = self._tiles.turned(view(self._plain, block, self._element_bytes), self._arranged)
                if not needs_spare:
                    release()
                self._tiles.write_records(block, records, spare=self._plain)
                if needs_spare:
                    release()

    def run(self) -> None:
        """Collective."""
        team, plan, origin = self._team, self._plan, None
        for stage, (grid, cut_by) in enumerate(pairwise((*plan.spills, plan.write))):
            with team.step():
                to = Scratch(
                    self._tiles.scratch / str(stage), plan.region, grid, self._element_bytes, team.size
                )
                self._spill(grid, cut_by, origin, to)
            with team.step():
                if origin:
                    origin.remove(team.rank)
            origin = to
        with team.step():
            self._write_tiles(origin)
