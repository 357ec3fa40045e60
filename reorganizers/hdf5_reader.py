"""Has HDF5 read what the core cannot. Most jobs never import this."""

from math import prod
from typing import TYPE_CHECKING

import h5py
import hdf5plugin  # noqa: F401  (registers its filters)
from h5py import h5d, h5s

from sds.core.arrays.hdf5 import describe
from sds.core.arrays.source import source_behind, will_show_changes
from sds.core.errors import SOURCE_CHANGED, SdsError
from sds.core.planning.blocks import Box, Grid, slab
from sds.proto.array_pb2 import Dataset, Source
from sds.reorganizers.buffers import Bytes

if TYPE_CHECKING:
    from sds.reorganizers.remote_source import RemoteSource

_CHUNKS_PER_READ = 512  # HDF5 takes kilobytes of memory for each chunk that a read touches


class Hdf5File:
    def __init__(self, source: Source, remote: "RemoteSource | None" = None) -> None:
        self._source, self._remote = source, remote
        self._open: dict[bytes, h5d.DatasetID] = {}
        try:
            # With no lock, a job never keeps a writer out. `_check_unchanged` notices one.
            self._file = (
                h5py.File(remote.opened.in_hdf5(h5py, for_command=True))
                if remote
                else h5py.File(source.path, "r", locking=False, rdcc_nbytes=0)
            )
        except OSError as error:
            raise SdsError(SOURCE_CHANGED) from error
        self.close = self._file.close
        if not remote and not will_show_changes(source, self._file.id.get_vfd_handle()):
            raise SdsError(SOURCE_CHANGED)

    def _check_unchanged(self) -> None:
        if self._remote:
            self._remote.check_unchanged()
        elif source_behind(self._file.id.get_vfd_handle()) != self._source:
            raise SdsError(SOURCE_CHANGED)

    def _data(self, name: bytes) -> h5d.DatasetID:
        try:
            return self._open.get(name) or self._open.setdefault(name, h5d.open(self._file.id, name))
        except (OSError, KeyError) as error:
            raise SdsError(SOURCE_CHANGED) from error

    def describe(self, name: bytes) -> Dataset:
        return describe(h5py, self._data(name))

    def read(self, dataset: Dataset, box: Box, out: Bytes) -> None:
        data, chunk = self._data(dataset.name), dataset.chunk or dataset.shape
        batch = slab(chunk, dataset.shape, range(len(chunk)), _CHUNKS_PER_READ * prod(chunk))
        space, memory = data.get_space(), h5s.create_simple(box.size)
        for part in Grid((0,) * len(chunk), batch).cut(box):
            if data.rank:  # a scalar is selected as it is
                space.select_hyperslab(part.start, part.size)
            memory.select_hyperslab(tuple(each.start for each in part.slices_in(box)), part.size)
            try:
                data.read(memory, space, out, mtype=data.get_type())
            except (OSError, RuntimeError, ValueError) as error:
                self._check_unchanged()
                raise SdsError(f"HDF5 cannot read it ({error}); check the file with h5dump") from error
