"""Reads rows of a table as records, whether it is a compound dataset or a group of columns."""

import numpy as np

from sds.core import native
from sds.proto.array_pb2 import Dataset, Member
from sds.reorganizers.blocks import Box
from sds.reorganizers.source_reader import Bytes, SourceFile, SourceReader


class TableReader:
    def __init__(self, table: Dataset, threads: int) -> None:
        self._file = SourceFile(table.source)
        self.check_unchanged, self.close = self._file.check_unchanged, self._file.close
        held = [member for member in table.members if member.bytes]
        parts = (
            [(table.name + b"/" + (m.stored_name or m.name), m.offset, m.bytes) for m in held]
            if table.group
            else [(table.name, 0, table.element_bytes)]
        )
        self._parts = [
            (SourceReader(self._file, name, threads), offset, width) for name, offset, width in parts
        ]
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
