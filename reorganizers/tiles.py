"""Writes blocks of records as tiles: splits their fields, and notes the bounds of one-dimensional columns."""

import shutil
from collections.abc import Callable
from functools import cached_property
from itertools import chain
from math import prod
from pathlib import Path

import numpy as np

from sds.core import native
from sds.core.arrays.columns import dtype_of, is_number, tile_bounds
from sds.core.planning.blocks import Box
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.buffers import Bytes
from sds.reorganizers.hashes import Ledger
from sds.reorganizers.team import Team


class TileWriter:
    """One rank's part of a replica. It makes the folder."""

    def __init__(self, team: Team, manifest: Manifest, folder: Path) -> None:
        self._team, self._manifest, self._folder = team, manifest, folder
        folder.mkdir(parents=True, exist_ok=True)
        self._places: dict[int, None] = {}  # of its subfiles among the bytes of all, unless they are appended
        replica = native.Replica(folder, manifest.SerializeToString())
        self.fields, self.replica = replica.fields, replica
        self._writer = native.ReplicaWriter(replica, team.rank, team.threads, team.storage_bytes_per_second)
        dataset = manifest.dataset
        types = {
            (member.offset, member.bytes): member.dtype for member in dataset.members if not member.shape
        }
        types = (types or {(0, dataset.element_bytes): dataset.dtype}) if len(dataset.shape) == 1 else {}
        self._numbers = {
            field: dtype_of(text) for field, text in types.items() if text and is_number(dtype_of(text))
        }

    @cached_property
    def scratch(self) -> Path:
        """A folder that lasts until the replica is finished."""
        (self._folder / "scratch").mkdir(exist_ok=True)
        return self._folder / "scratch"

    def place_in(self, stretch: Box) -> None:
        """From now on, tiles go to their final places in a subfile for this box."""
        self._places[self._writer.place_in(stretch)] = None

    def rest(self) -> None:
        self._writer.rest()

    def turned(self, elements: Bytes, buffer: Bytes) -> Bytes:
        """Copies a box in the source's axis order into the buffer, as the records of `write_records`."""
        turned = elements.transpose(*self._manifest.layout.order, elements.ndim - 1)
        native.copy_array(turned, buffer[: turned.size].reshape(turned.shape))
        return buffer[: turned.size].reshape(-1, turned.shape[-1])

    def write_field(self, block: Box, field: int, data: Bytes) -> None:
        dtype = self._numbers.get(self.fields[field])
        bounds = (
            None
            if dtype is None
            else tile_bounds(data.reshape(-1).view(dtype), self._manifest.layout.tile[0])
        )
        self._writer.write(*block, data, field, bounds)

    def write_records(self, block: Box, records: Bytes, spare: Bytes) -> None:
        """Each row of `records` is one, in the layout's axis order. `spare` is at least as large."""
        count, record_bytes = records.shape
        fields = [(offset, width) for offset, width in self.fields if offset < record_bytes]
        if len(fields) == 1:
            return self.write_field(block, 0, records)
        alike = len({width for _, width in fields}) == 1
        if alike:  # one pass of the deinterleaving kernel does it
            apart = spare[: records.size].reshape(len(fields), count, -1)
            native.copy_array(records.reshape(count, len(fields), -1).swapaxes(0, 1), apart)
        for number, (offset, width) in enumerate(fields):
            column = spare[offset * count : (offset + width) * count].reshape(count, width)
            if not alike:
                native.copy_array(records[:, offset : offset + width], column)
            self.write_field(block, number, column)
        return None

    def close(self) -> None:
        self._written = self._writer.close(), list(self._places), self._writer.decode_seconds

    def gather(self, ledger: Ledger | None, finisher: int) -> Callable[[], None]:
        """Collective, once all have closed. Returns the rest of the work, which only `finisher` has."""
        team, manifest = self._team, self._manifest
        if ledger:
            ledger.finish(self._folder / "hashes", finisher)
        subfiles, places, seconds = zip(*team.comm.allgather(self._written), strict=True)
        sizes, starts = [*chain(*subfiles)], [*chain(*places)]
        numbers = np.argsort(order := np.argsort(starts or range(len(sizes)))).tolist()
        manifest.subfile_bytes[:] = [sizes[subfile] for subfile in order]
        region_bytes = prod(manifest.layout.region.size) * sum(width for _, width in self.fields)
        manifest.decode_seconds_per_byte = sum(seconds) / region_bytes

        def write_index() -> None:
            if team.rank == finisher:
                shutil.rmtree(self._folder / "scratch", ignore_errors=True)
                counts = list(map(len, subfiles))
                native.finish_replica(self._folder, manifest.SerializeToString(), counts, numbers)

        return write_index

    def finish(self, ledger: Ledger | None) -> None:
        """Collective."""
        with self._team.step():
            self.close()
        rest = self.gather(ledger, finisher=0)
        with self._team.step():
            rest()
