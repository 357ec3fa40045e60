"""Stands in for each file before xarray's decoder, and opens it only for what is not remembered of it."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from hashlib import blake2b
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray
from xarray.core import indexing

from sds.client.archives.errors import TooIntricateError
from sds.client.archives.identities import identities_of, shows_mapped_writes
from sds.client.archives.libraries import libraries_text
from sds.client.archives.messages import (
    pack,
    pack_array,
    pack_variable,
    unpack,
    unpack_array,
    unpack_dtype,
    unpack_variable,
)
from sds.client.archives.sources import Source
from sds.core import native
from sds.core.arrays.columns import Array
from sds.core.home.records import recall, remember
from sds.proto import archive_pb2 as pb

_MAX_REMEMBERED_BYTES = 256 << 20  # of different values, in one archive

_uses = count()


class Values:
    """Equal coordinates of many files are kept once."""

    def __init__(self) -> None:
        self.by_digest: dict[str, pb.Array] = {}
        self.room = _MAX_REMEMBERED_BYTES

    def add(self, values: Array) -> str:
        message = pack_array(values)
        if (digest := blake2b(message.SerializeToString(), digest_size=16).hexdigest()) not in self.by_digest:
            self.by_digest[digest] = message
            self.room -= values.nbytes
        return digest


def is_for_read_path(variable: pb.Variable) -> bool:
    is_array = bool(variable.shape) and all(variable.shape) and variable.dims[:] != [variable.name]
    return is_array and unpack_dtype(variable.dtype).kind in "iuf"


class _RawArray(BackendArray):
    def __init__(self, file: "File", variable: pb.Variable) -> None:
        self._file, self._name = file, variable.name
        self.shape, self.dtype = tuple(variable.shape), unpack_dtype(variable.dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda basic: self._file.read(self._name, basic)
        )


class File(AbstractDataStore):
    decoded: xr.Dataset

    def __init__(self, source: Source, record: pb.File | None, values: Values) -> None:
        self.path, self.source, self._values = source.path, source, values
        self.known = record if record is not None and record.identity[:] == source.identity else None
        self.has_news = False
        self.is_checked = False  # it is known to hold all of its data
        self.last_use = 0  # by which xarray's file cache would order it
        self._raw: dict[str, xr.Variable] = {}

    @property
    def record(self) -> pb.File:
        """Made on first need, so that the file is still open when its values are decoded."""
        self.known = self.known or self._describe()
        return self.known

    @cached_property
    def variables(self) -> dict[str, pb.Variable]:
        return {each.name: each for each in self.record.variables}

    def __dask_tokenize__(self) -> object:
        return self.path, self.record.identity[:]

    def note_use(self) -> None:
        self.last_use = next(_uses)

    def _describe(self) -> pb.File:
        from sds.client.archives.storage import describe_storage

        self.has_news = True
        if not shows_mapped_writes(self.path):
            self.source.identity = None
        group = self.source.group
        with self.source.opened() as file:
            if not file.can_be_recorded(group):
                raise TooIntricateError
            store, variables = file.store(group), file.variables(group)
            record = pb.File(
                path=os.fsencode(self.path),
                identity=self.source.identity,
                variables=[pack_variable(*each) for each in variables.items()],
                attrs=pack(file.attrs(group)),
                encoding=pack(store.get_encoding()),
            )
            arrays = list(filter(is_for_read_path, record.variables))
            # Under netCDF4's lock, as h5py may share its HDF5.
            record.MergeFrom(pb.File(storage=describe_storage(self.source, arrays, self.is_checked)))
        return record

    def read(self, name: str, key: tuple[int | slice, ...]) -> Array:
        variable, digests = self.variables[name], self.record.digests
        self.note_use()
        taken = [range(side)[each] for side, each in zip(variable.shape, key, strict=True)]
        whole = [range(side) for side in variable.shape]
        if (label := f"{name}/{taken}") not in digests and variable.dims[:] == [name] and taken != whole:
            return np.asarray(self.read(name, (slice(None),))[(*key, ...)])  # its index will need all of it
        if label not in digests:
            elements = prod(len(each) for each in taken if isinstance(each, range))
            if elements * unpack_dtype(variable.dtype).itemsize > self._values.room:
                raise TooIntricateError
            with self.source.opened() as file:
                stored = file.variables(group := self.source.group)[name]
                # HDF5 remembers through which opening strings were last read. If that is closed while another
                # stays, as ours is when xarray has to take over, the next opening crashes.
                if stored.dtype.hasobject and file.is_shared:
                    raise TooIntricateError
                digests[label] = self._values.add(np.asarray(file.read(group, name, key)))
            self.has_news = True
        return unpack_array(self._values.by_digest[digests[label]])

    def get_variables(self) -> dict[str, xr.Variable]:
        for name, each in self.variables.items():
            self._raw[name] = unpack_variable(each, indexing.LazilyIndexedArray(_RawArray(self, each)))
        return self._raw

    def attrs_for_decoding(self, name: str) -> dict[str, Any]:
        """The decoder gives the bounds of times their units, and may take fill values away, both in place."""
        return dict(unpack(self.variables[name].attrs) | self._raw[name].attrs)

    def get_attrs(self) -> Any:
        return unpack(self.record.attrs)

    def get_encoding(self) -> Any:
        return unpack(self.record.encoding) | {"source": self.path}

    def release(self) -> None:
        """This object is in a cycle, and would keep the file open for long."""
        del self.source


def _key_of(folder: Path, like: Source) -> bytes:
    return os.fsencode(f"{folder}\0{like.group or ''}\0{libraries_text(like.engine)}")


@contextmanager
def files_of(sources: Sequence[Source]) -> Iterator[list[File]]:
    """Records are kept together, under the folder that the files have in common."""
    paths, first = [source.path for source in sources], sources[0]
    root, values = Path(os.path.commonpath(paths)), Values()

    def records_in(folder: Path) -> dict[str, pb.File]:
        found = pb.Folder.FromString(recall("files", _key_of(folder, first)) or b"")
        values.by_digest.update(found.values)
        return {os.fsdecode(record.path): record for record in found.files}

    records = records_in(root)
    known = records.copy()
    if len(paths) > 1:  # the archive may have grown out of its folder, or be a part of another
        folders = {folder for path in paths if path not in records for folder in Path(path).parents}
        for folder in folders - {root}:
            known = records_in(folder) | known
    files = [File(source, known.get(source.path), values) for source in sources]
    unknown, began = [file for file in files if not file.known], time.monotonic()
    try:
        yield files
    finally:
        for file in files:
            file.release()
        if any(file.has_news or file.path not in records for file in files if file.known):
            records |= {file.path: file.known for file in files if file.known}
            now = identities_of(list(records)).tolist()
            current = [
                record
                for record, each in zip(records.values(), now, strict=True)
                if record.identity[:] == each
            ]
            used = {digest: values.by_digest[digest] for each in current for digest in each.digests.values()}
            remember("files", _key_of(root, first), pb.Folder(files=current, values=used).SerializeToString())
            recorded = sum(bool(file.known and file.known.identity) for file in unknown)
            native.note_one_time((time.monotonic() - began) * recorded / len(files))
