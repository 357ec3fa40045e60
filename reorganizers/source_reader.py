"""Reads a source's elements as the bytes that they are in the file."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from sds.core import native
from sds.core.arrays.source import source_behind, will_show_changes
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.planning.blocks import Box, Grid
from sds.core.remote.urls import is_url
from sds.proto.array_pb2 import Dataset, Source
from sds.reorganizers.buffers import Bytes
from sds.reorganizers.hashes import Ledger
from sds.reorganizers.team import Team

if TYPE_CHECKING:
    from sds.reorganizers.hdf5_reader import Hdf5File
    from sds.reorganizers.remote_source import RemoteSource


class Elements(Protocol):
    chunks_read: int

    def read(self, box: Box, out: Bytes) -> None:
        """Packs the box into the front of `out`."""

    def parts_of(self, box: Box) -> Iterable[tuple[Dataset, Box]]:
        """The arrays that it is read from, each with its own box."""

    def check_unchanged(self) -> None: ...


class _LocalFile:
    def __init__(self, source: Source) -> None:
        try:
            self._source, self._descriptor = source, os.open(source.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise SdsError(SOURCE_CHANGED) from error
        self.storage: native.Storage = native.LocalFile(self._descriptor)
        if not will_show_changes(source, self._descriptor):
            self.close()
            raise SdsError(SOURCE_CHANGED)

    def check_unchanged(self) -> None:
        if source_behind(self._descriptor) != self._source:
            raise SdsError(SOURCE_CHANGED)

    def close(self) -> None:
        os.close(self._descriptor)


class SourceFile:
    def __init__(self, source: Source, team: Team) -> None:
        self._source, self.team, self.is_remote = source, team, is_url(source.path)
        self._file: _LocalFile | RemoteSource
        if self.is_remote:
            from sds.reorganizers import remote_source

            self._file = remote_source.RemoteSource(source)
        else:
            self._file = _LocalFile(source)
        self.storage, self.check_unchanged = self._file.storage, self._file.check_unchanged
        team.files_opened += 1

    @cached_property
    def hdf5(self) -> "Hdf5File":
        self.team.load_library("sds.reorganizers.hdf5_reader")
        from sds.reorganizers.hdf5_reader import Hdf5File

        self.team.files_opened += 1
        return Hdf5File(self._source, None if isinstance(self._file, _LocalFile) else self._file)

    def close(self) -> None:
        if "hdf5" in vars(self):
            self.hdf5.close()
        self._file.close()


class SourceReader:
    """The core fetches and decodes where it can. All that it is unsure of goes through HDF5."""

    def __init__(
        self, file: SourceFile, dataset: Dataset, ledger: Ledger | None = None, step: int = 0
    ) -> None:
        self._file, self._dataset, self._ledger, self._step = file, dataset, ledger, step
        self.shape, self.check_unchanged = tuple(dataset.shape), file.check_unchanged
        self.chunks_read = 0
        self._core: native.BlockReader | None = None
        with suppress(native.DamagedError, OSError):
            seed = ledger.seed if ledger and not file.is_remote else 0
            self._core = native.BlockReader(
                dataset.SerializeToString(), file.storage, seed, file.team.threads
            )

    def parts_of(self, box: Box) -> Iterable[tuple[Dataset, Box]]:
        return [(self._dataset, box)]

    def _read_by_core(self, box: Box, out: Bytes) -> bool:
        if self._core is not None:
            with suppress(native.DamagedError, OSError):
                self._core.read(box.hyperslab, out)
                return True
        return False

    def read(self, box: Box, out: Bytes) -> None:
        dataset = self._dataset
        if dataset.chunk:
            self.chunks_read += Grid((0,) * len(box.size), tuple(dataset.chunk)).count(box)
        if not self._read_by_core(box, out := out[: box.elements * dataset.element_bytes]):
            self.check_unchanged()
            if dataset.format:
                raise SdsError("its values cannot be read; check the file with ncdump")
            self._file.hdf5.read(dataset, box, out)
        if self._ledger:  # comparing a remote source with hashes would take as long as a new build
            self._ledger.note(self._step, None if self._file.is_remote else self._core, box)
