"""Reads the variables of a netCDF-3 source as the bytes that they are in the file."""

import os
from itertools import product
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sds.core import netcdf3
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.source import source_behind
from sds.proto.array_pb2 import Dataset, Source
from sds.reorganizers.blocks import Box


class ClassicFile:
    def __init__(self, source: Source) -> None:
        self._source, self._file = source, Path(os.fsdecode(source.path)).open("rb")  # noqa: SIM115
        self.check_unchanged()
        self._variables = netcdf3.variables_in(self._file)

    def reader(self, name: bytes, threads: int) -> "ClassicReader":
        return ClassicReader(self, self._variables[name])

    def read(self, offset: int, out: NDArray[np.uint8]) -> None:
        self._file.seek(offset)
        if self._file.readinto(out.data) != out.size:
            raise SdsError(SOURCE_CHANGED)

    def check_unchanged(self) -> None:
        if source_behind(self._file.fileno()) != self._source:
            raise SdsError(SOURCE_CHANGED)

    def close(self) -> None:
        self._file.close()


class ClassicReader:
    chunks_read = 0

    def __init__(self, file: ClassicFile, dataset: Dataset) -> None:
        self._file, self._dataset = file, dataset
        shape, element_bytes = dataset.shape, dataset.element_bytes
        self._strides = [prod(shape[axis + 1 :]) * element_bytes for axis in range(len(shape))]
        if dataset.chunk:
            self._strides[0] = dataset.record_bytes

    def check_unchanged(self) -> None:
        self._file.check_unchanged()

    def read(self, box: Box, out: NDArray[np.uint8]) -> None:
        """Packs the box into the front of `out`."""
        outer, run = len(box.size), self._dataset.element_bytes
        while outer > 0 and self._strides[outer - 1] == run:
            outer -= 1
            run *= box.size[outer]
        first = self._dataset.address + sum(map(int.__mul__, box.start, self._strides))
        for number, position in enumerate(product(*map(range, box.size[:outer]))):
            self._file.read(first + sum(map(int.__mul__, position, self._strides)), out[number * run :][:run])
