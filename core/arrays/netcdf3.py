"""Finds the variables of a netCDF-3 file (CDF-1, 2 or 5), whose bytes lie where its header says."""

import os
from math import prod
from typing import BinaryIO

from sds.core.arrays.source import source_behind
from sds.core.errors import SdsError
from sds.core.text.wording import name_text
from sds.proto.array_pb2 import Dataset

SIGNATURE = b"CDF"

_TYPES = dict(enumerate(["|i1", "|S1", ">i2", ">i4", ">f4", ">f8", "|u1", ">u2", ">u4", ">i8", ">u8"], 1))
_MAX_AXES = 32


def _padded(length: int) -> int:
    return -(-length // 4) * 4


class _Header:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._left = file, os.fstat(file.fileno()).st_size
        self._count_bytes, self.offset_bytes = {b"CDF\1": (4, 4), b"CDF\2": (4, 8), b"CDF\5": (8, 8)}[
            self._take(4)
        ]

    def _take(self, length: int) -> bytes:
        if length > self._left:
            raise ValueError("it ends early")
        self._left -= length
        return self._file.read(length)

    def number(self, length: int = 0) -> int:
        return int.from_bytes(self._take(length or self._count_bytes))

    def name(self) -> bytes:
        length = self.number()
        return self._take(_padded(length))[:length]

    def items(self) -> range:
        self.number(4)  # the list's tag
        return range(self.number())

    def dtype(self) -> str:
        return _TYPES[self.number(4)]

    def skip_attributes(self) -> None:
        for _ in self.items():
            self.name()
            self._take(_padded(int(self.dtype()[2]) * self.number()))


def _parse(file: BinaryIO) -> list[Dataset]:
    header, source = _Header(file), source_behind(file.fileno())
    records = header.number()
    sides = [(header.name(), header.number())[1] for _ in header.items()]
    header.skip_attributes()
    datasets = []
    for _ in header.items():
        name, declared = header.name(), [sides[header.number()] for _ in range(header.number())]
        header.skip_attributes()
        dtype, _, first_byte = header.dtype(), header.number(), header.number(header.offset_bytes)
        shape = [side or records for side in declared] or [1]
        datasets.append(
            Dataset(
                source=source,
                address=first_byte,
                name=b"/" + name,
                shape=shape,
                element_bytes=int(dtype[2]),
                chunk=[1, *shape[1:]] if declared[:1] == [0] else (),
                dtype=repr(dtype),
            )
        )
    in_record = [prod(each.chunk) * each.element_bytes for each in datasets if each.chunk]
    record_bytes = sum(in_record if len(in_record) == 1 else map(_padded, in_record))
    variables = []
    for dataset in datasets:
        size = prod(dataset.shape) * dataset.element_bytes
        span = (records - 1) * record_bytes + size // records if dataset.chunk and size else size
        if size and dataset.address + span <= source.size and len(dataset.shape) <= _MAX_AXES:
            dataset.stored_bytes, dataset.max_shape[:] = size, dataset.shape
            dataset.classic, dataset.record_bytes = True, record_bytes
            variables.append(dataset)
    return variables


def is_classic(file: BinaryIO) -> bool:
    return os.pread(file.fileno(), len(SIGNATURE), 0) == SIGNATURE


def variables_in(file: BinaryIO) -> dict[bytes, Dataset]:
    """By their paths. Those that are empty, or go on past the file's end, are left out."""
    try:
        return {variable.name: variable for variable in _parse(file)}
    except (ValueError, LookupError) as error:
        shown = name_text(source_behind(file.fileno()).path)
        raise SdsError(f"the netCDF-3 header of {shown} is damaged; check it with ncdump -h") from error
