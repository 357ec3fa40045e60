"""Reads rows of a table as records, whether it is a compound dataset or a group of columns."""

import numpy as np

from sds.core import native
from sds.core.planning.blocks import Box
from sds.proto.array_pb2 import Dataset, Member
from sds.reorganizers.buffers import Bytes
from sds.reorganizers.hashes import Ledger
from sds.reorganizers.source_reader import SourceFile, SourceReader


class TableReader:
    def __init__(self, file: SourceFile, table: Dataset, ledger: Ledger | None) -> None:
        def column(member: Member) -> SourceReader:
            return SourceReader(
                file, file.hdf5.describe(table.name + b"/" + (member.stored_name or member.name))
            )

        self._parts = (
            [(column(member), member.offset, member.bytes) for member in table.members if member.bytes]
            if table.group
            else [(SourceReader(file, table, ledger), 0, table.element_bytes)]
        )
        self._buffer: Bytes = np.empty(0, np.uint8)

    def _rows(self, reader: SourceReader, block: Box, width: int) -> Bytes:
        if self._buffer.size < block.elements * width:
            self._buffer = np.empty(block.elements * width, np.uint8)
        rest = reader.shape[1:]
        reader.read(Box(block.start + (0,) * len(rest), block.size + rest), self._buffer)
        return self._buffer[: block.elements * width].reshape(-1, width)

    def read(self, block: Box, records: Bytes) -> None:
        """Fills the front of each row of `records`."""
        for reader, offset, width in self._parts:
            native.copy_array(self._rows(reader, block, width), records[:, offset : offset + width])

    def read_member(self, block: Box, member: Member) -> Bytes:
        """Valid until the next read."""
        reader, offset, width = next(
            part for part in self._parts if part[1] <= member.offset < part[1] + part[2]
        )
        return self._rows(reader, block, width)[:, member.offset - offset :][:, : member.bytes]
