"""Stands in for each file before xarray's decoder, and opens it only for what is not remembered of it."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from math import prod
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray, NetCDF4DataStore
from xarray.core import indexing

from sds.client.archives import memory
from sds.client.archives.identities import Identities, has_settled, identities_of
from sds.client.archives.symbols import TooIntricateError
from sds.core.columns import Array

_MAX_REMEMBERED_BYTES = 256 << 20  # of different values, in one archive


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

    def __init__(self, path: str, group: str, identity: Identities, record: Any, values: _Values) -> None:
        self.path, self._group, self._values = path, group, values
        self.has_settled, self.has_news = has_settled(identity), False
        self._store: NetCDF4DataStore | None = None
        self._opened: dict[str, xr.Variable] = {}
        self.raw: dict[str, xr.Variable] = {}  # as the decoder left them, which adds to the bounds of times
        known = record is not None and identity.any() and record["identity"] == identity.tolist()
        self._identity, self.known = identity, record if known else None

    @property
    def record(self) -> dict[str, Any]:
        """Made on first need, so that the file is still open when its values are decoded."""
        self.known = self.known or self._describe(self._identity)
        return cast("dict[str, Any]", self.known)

    def __dask_tokenize__(self) -> object:
        return self.path, self.record["identity"]

    def _open(self) -> NetCDF4DataStore:
        if self._store is None:
            self._store = NetCDF4DataStore.open(self.path, group=self._group or None)
            self._opened, self.has_news = dict(self._store.get_variables()), True
        return self._store

    def _describe(self, identity: Identities) -> dict[str, Any]:
        from sds.client.archives.storage import describe_storage

        store = self._open()
        variables = {
            name: {
                "dims": v.dims,
                "shape": v.shape,
                "dtype": v.dtype,
                "attrs": v.attrs,
                "encoding": v.encoding,
            }
            for name, v in self._opened.items()
        }
        arrays = {
            name: variables[name]
            for name, v in self._opened.items()
            if v.ndim and v.size and v.dtype.kind in "iuf" and v.dims != (name,)
        }
        describe_storage(self.path, self._group, arrays)
        return {
            "identity": identity.tolist(),
            "variables": variables,
            "attrs": dict(store.get_attrs()),
            "encoding": store.get_encoding(),
            "values": {},
        }

    def read(self, name: str, key: tuple[int | slice, ...]) -> Array:
        variable, values = self.record["variables"][name], self.record["values"]
        taken = [range(side)[each] for side, each in zip(variable["shape"], key, strict=True)]
        whole = [range(side) for side in variable["shape"]]
        if (label := f"{name}/{taken}") not in values and variable["dims"] == (name,) and taken != whole:
            return np.asarray(self.read(name, (slice(None),))[(*key, ...)])  # its index will need all of it
        if label not in values:
            elements = prod(len(each) for each in taken if isinstance(each, range))
            if elements * variable["dtype"].itemsize > self._values.room:
                raise TooIntricateError
            self._open()
            values[label] = self._values.shared(np.asarray(self._opened[name][key].data))
        return np.asarray(values[label])

    def get_variables(self) -> dict[str, xr.Variable]:
        self.raw = {
            name: xr.Variable(
                each["dims"],
                indexing.LazilyIndexedArray(_RawArray(self, name)),
                each["attrs"],
                each["encoding"],
            )
            for name, each in self.record["variables"].items()
        }
        return self.raw

    def get_attrs(self) -> Any:
        return self.record["attrs"]

    def get_encoding(self) -> Any:
        return self.record["encoding"] | {"source": self.path}

    def hand_over(self) -> list[Callable[[], None]]:
        """What closes the file, if it is open. This object is in a cycle, and would keep it open for long."""
        store, self._store, self._opened = self._store, None, {}
        return [] if store is None else [store.close]

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
        self._store = None


def _records_in(folder: Path, group: str) -> dict[str, Any]:
    return memory.recall("files", os.fsencode(f"{folder}\0{group}")) or {}


@contextmanager
def files_of(paths: Sequence[str], identities: Identities, group: str) -> Iterator[list[File]]:
    """Records are kept together, under the folder that the files have in common.

    Those that had to be opened stay open, as xarray's would. netCDF was seen to crash at the next opening
    of a file with strings that had been closed here while the program had it open too.
    """
    root = Path(os.path.commonpath(paths))
    records = _records_in(root, group)
    known = records.copy()
    if len(paths) > 1:  # the archive may have grown out of its folder, or be a part of another
        for folder in {folder for path in paths if path not in records for folder in Path(path).parents} - {
            root
        }:
            known = _records_in(folder, group) | known
    values, began = _Values(), time.monotonic()
    files = [
        File(path, group, each, known.get(path), values) for path, each in zip(paths, identities, strict=True)
    ]
    try:
        yield files
    except BaseException:
        for file in files:
            file.close()
        raise
    finally:
        for file in (file for file in files if file.has_news and file.known):
            file.record.setdefault("seconds", (time.monotonic() - began) / len(files))  # about as for xarray
        if any(file.has_news or file.path not in records for file in files):
            records |= {file.path: file.known for file in files if file.known}
            unsettled = {file.path for file in files if not file.has_settled}
            current = {
                path: record
                for (path, record), now in zip(records.items(), identities_of(list(records)), strict=True)
                if record["identity"] == now.tolist() and path not in unsettled
            }
            memory.remember("files", os.fsencode(f"{root}\0{group}"), current)
