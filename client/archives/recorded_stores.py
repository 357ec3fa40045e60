"""A store for xarray to decode, index and chunk as it would the engine's, made from a file's record."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from math import prod
from types import SimpleNamespace
from typing import Any

import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray
from xarray.core import indexing

from sds.client.archives.arrays import ArchiveArray
from sds.client.archives.decoding import no_decoding
from sds.client.archives.errors import TooIntricateError, UnavailableError, library_may_refuse
from sds.client.archives.files import File, is_for_read_path
from sds.client.archives.messages import unpack_dtype, unpack_variable
from sds.client.archives.sources import are_unchanged, open_in_turn
from sds.core.arrays.columns import Array
from sds.proto import archive_pb2 as pb

_MAX_SMALL_ELEMENTS = 4096  # of a variable that is remembered because the read path cannot take it


class _StoredArray(BackendArray):
    """A variable's values as the engine's own array gives them. It can be pickled.

    `datastore` has as much of the engine's as merging.py asks for.
    """

    def __init__(self, file: File, variable: pb.Variable, values: Array | None) -> None:
        self.shape, self.dtype = tuple(variable.shape), unpack_dtype(variable.dtype)
        self._source, self._variable, self._values = file.source, variable, values
        self._storage = file.record.storage.get(variable.name)
        self.datastore = SimpleNamespace(_filename=file.path, _acquire=partial(open_in_turn, [file.source]))

    @cached_property
    def _by_read_path(self) -> ArchiveArray:
        variable, decoding = self._variable, no_decoding(self._variable.dtype)
        steps = pb.Plan.Steps(
            name=variable.name, lengths=self.shape[:1], storage=self._storage, decoding=decoding
        )
        combined = pb.Recipe.Combined(variable=variable, plan=pb.Plan(steps=steps, files=[0]))
        return ArchiveArray(combined, {0: self._source}, {})

    def _is_as_recorded(self) -> bool:
        return not open_in_turn([self._source]) and are_unchanged([self._source])

    def _remembered(self, key: tuple[int | slice, ...]) -> Array:
        assert self._values is not None
        values: Array = self._values[(*key, ...)].copy()
        return values

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        with suppress(IndexError):  # which is for the engine to word
            if self._is_as_recorded():
                if self._values is not None:
                    basic = indexing.IndexingSupport.BASIC
                    return indexing.explicit_indexing_adapter(key, self.shape, basic, self._remembered)
                if self._storage is not None:
                    return self._by_read_path[key]
        with self._source.opened() as file:
            lazy: Any = file.variables(self._source.group)[self._variable.name]._data
            return lazy.array[key]


def small_values_of(file: File) -> dict[str, Array]:
    """Coordinates, and the little else for which xarray would bring in the engine while it opens the file."""
    found = {}
    for name, variable in file.variables.items():
        is_small = prod(variable.shape) <= _MAX_SMALL_ELEMENTS and not is_for_read_path(variable)
        if file.source.identity is not None and (is_small or variable.dims[:] == [name]):
            with suppress(TooIntricateError):
                found[name] = file.read(name, (slice(None),) * len(variable.shape))
    return found


class RecordedStore(AbstractDataStore):
    """It opens the file. Raises LeftToXarrayError."""

    def __init__(self, file: File) -> None:
        try:
            with library_may_refuse():
                if open_in_turn([file.source]):
                    raise UnavailableError
                values = small_values_of(file)
        except BaseException:
            file.source.close()
            raise
        self._source, self._attrs, self._encoding = file.source, file.get_attrs(), file.get_encoding()
        del self._encoding["source"]  # which xarray adds later
        self._variables = {
            name: unpack_variable(
                each, indexing.LazilyIndexedArray(_StoredArray(file, each, values.get(name)))
            )
            for name, each in file.variables.items()
        }

    def get_variables(self) -> dict[str, xr.Variable]:
        return self._variables

    def get_attrs(self) -> Any:
        return self._attrs

    def get_encoding(self) -> Any:
        return self._encoding

    @property
    def close(self) -> Callable[[], None]:
        """The Dataset keeps this, and should not keep all the metadata with it."""
        return self._source.close
