"""Stands in for each file before xarray's decoder, and opens it only for what is not remembered of it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from itertools import count
from math import prod
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray, NetCDF4BackendEntrypoint
from xarray.core import indexing

from sds.client.archives import memory
from sds.client.archives.errors import TooIntricateError
from sds.client.archives.identities import identities_of, shows_mapped_writes
from sds.client.archives.libraries import libraries_text
from sds.client.archives.sources import Source
from sds.core.arrays.columns import Array

_MAX_REMEMBERED_BYTES = 256 << 20  # of different values, in one archive

_uses = count()


class _Values:
    """Equal coordinates of many files are kept once."""

    def __init__(self) -> None:
        self._known: dict[object, Array] = {}
        self.room = _MAX_REMEMBERED_BYTES

    def shared(self, values: Array) -> Array:
        content = id(values) if values.dtype.hasobject else blake2b(values.tobytes()).digest()
        if (key := (values.dtype, values.shape, content)) not in self._known:
            self._known[key] = values
            self.room -= values.nbytes
        return self._known[key]


class _RawArray(BackendArray):
    def __init__(self, file: "File", name: str) -> None:
        self._file, self._name = file, name
        self.shape, self.dtype = (file.record["variables"][name][part] for part in ("shape", "dtype"))

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda basic: self._file.read(self._name, basic)
        )


class File(AbstractDataStore):
    """Its record has what xarray's netCDF4 store gave, and all values that decoding and combining read."""

    decoded: xr.Dataset

    def __init__(self, source: Source, record: Any, values: _Values) -> None:
        self.path, self._source, self._values = source.path, source, values
        self.known = record if record is not None and record["identity"] == source.identity else None
        self.has_news = False
        self.last_use = 0  # by which xarray's file cache would order it
        self._raw: dict[str, xr.Variable] = {}

    @property
    def record(self) -> dict[str, Any]:
        """Made on first need, so that the file is still open when its values are decoded."""
        self.known = self.known or self._describe()
        return cast("dict[str, Any]", self.known)

    def __dask_tokenize__(self) -> object:
        return self.path, self.record["identity"]

    def note_use(self) -> None:
        self.last_use = next(_uses)

    def _describe(self) -> dict[str, Any]:
        from sds.client.archives.storage import describe_storage

        if not NetCDF4BackendEntrypoint().guess_can_open(self.path):
            raise TooIntricateError  # for xarray to choose an engine
        self.has_news = True
        if not shows_mapped_writes(self.path):
            self._source.identity = None
        with self._source.opened() as file:
            variables = {
                name: {part: getattr(v, part) for part in ("dims", "shape", "dtype", "attrs", "encoding")}
                for name, v in file.variables.items()
            }
            arrays = {
                name: variables[name]
                for name, v in file.variables.items()
                if v.ndim and v.size and v.dtype.kind in "iuf" and v.dims != (name,)
            }
            describe_storage(self.path, self._source.group or "", arrays)  # h5py may share netCDF4's HDF5
            return {
                "identity": self._source.identity,
                "variables": variables,
                "attrs": dict(file.store.get_attrs()),
                "encoding": file.store.get_encoding(),
                "values": {},
            }

    def read(self, name: str, key: tuple[int | slice, ...]) -> Array:
        variable, values = self.record["variables"][name], self.record["values"]
        self.note_use()
        taken = [range(side)[each] for side, each in zip(variable["shape"], key, strict=True)]
        whole = [range(side) for side in variable["shape"]]
        if (label := f"{name}/{taken}") not in values and variable["dims"] == (name,) and taken != whole:
            return np.asarray(self.read(name, (slice(None),))[(*key, ...)])  # its index will need all of it
        if label not in values:
            elements = prod(len(each) for each in taken if isinstance(each, range))
            if elements * variable["dtype"].itemsize > self._values.room:
                raise TooIntricateError
            with self._source.opened() as file:
                values[label] = self._values.shared(np.asarray(file.variables[name][key].data))
            self.has_news = True
        return np.array(values[label])  # a copy, as decoders may work in place

    def get_variables(self) -> dict[str, xr.Variable]:
        self._raw = {
            name: xr.Variable(
                each["dims"],
                indexing.LazilyIndexedArray(_RawArray(self, name)),
                each["attrs"],
                each["encoding"],
            )
            for name, each in self.record["variables"].items()
        }
        return self._raw

    def attrs_for_decoding(self, name: str) -> dict[str, Any]:
        """The decoder gives the bounds of times their units, and may take fill values away, both in place."""
        return dict(self.record["variables"][name]["attrs"] | self._raw[name].attrs)

    def get_attrs(self) -> Any:
        return self.record["attrs"]

    def get_encoding(self) -> Any:
        return self.record["encoding"] | {"source": self.path}

    def release(self) -> None:
        """This object is in a cycle, and would keep the file open for long."""
        del self._source


def _key_of(folder: Path, group: str | None) -> bytes:
    return os.fsencode(f"{folder}\0{group or ''}\0{libraries_text()}")


@contextmanager
def files_of(sources: Sequence[Source]) -> Iterator[list[File]]:
    """Records are kept together, under the folder that the files have in common."""
    paths, group = [source.path for source in sources], sources[0].group
    root = Path(os.path.commonpath(paths))
    records = memory.recall("files", _key_of(root, group)) or {}
    known = records.copy()
    if len(paths) > 1:  # the archive may have grown out of its folder, or be a part of another
        folders = {folder for path in paths if path not in records for folder in Path(path).parents}
        for folder in folders - {root}:
            known = (memory.recall("files", _key_of(folder, group)) or {}) | known
    values = _Values()
    files = [File(source, known.get(source.path), values) for source in sources]
    try:
        yield files
    finally:
        for file in files:
            file.release()
        if any(file.has_news or file.path not in records for file in files if file.known):
            records |= {file.path: file.known for file in files if file.known}
            current = {
                path: record
                for (path, record), now in zip(records.items(), identities_of(list(records)), strict=True)
                if record["identity"] == now.tolist()
            }
            memory.remember("files", _key_of(root, group), current)
