"""The files of an open archive. They take the places in xarray's file cache that its own would have."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import CachingFileManager
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from sds.client.archives.identities import has_settled, identities_of, unavailable_among
from sds.client.archives.open_files import OpenFile, opener_of
from sds.client.archives.selections import Key
from sds.core.arrays.columns import Array, Dtype
from sds.core.remote.urls import is_url

_is_only_checking = ContextVar("is_only_checking", default=False)


class Source:
    """Its file closes with the last reference to it, and opens again on need."""

    def __init__(
        self, path: str, group: str | None, engine: str, identity: list[int] | None, label: object
    ) -> None:
        self.remote = None  # it keeps to the version that it has opened
        if is_url(path):
            from sds.core.remote.opening import opened

            self.remote = opened(os.fsencode(path))
        self.path, self.group, self.engine, self._label = path, group, engine, label
        self.identity = identity  # None if it may miss a write: then only the engine reads the file
        self.last_descriptor = -1  # which may be another file's by now

    def of_group(self, group: str) -> "Source":
        """It shares the open file."""
        return Source(self.path, group, self.engine, self.identity, self._label)

    @cached_property
    def _manager(self) -> CachingFileManager[OpenFile]:
        return CachingFileManager(
            opener_of(self.engine),
            self.remote or self.path,
            mode="r",
            lock=NETCDF4_PYTHON_LOCK,
            manager_id=self._label,
        )

    @contextmanager
    def opened(self) -> Iterator[OpenFile]:
        # The library is not thread-safe, and xarray takes its lock only for a part of what is done with it.
        with NETCDF4_PYTHON_LOCK:
            yield self._manager.acquire(needs_lock=False)

    def _check(self, name: str, is_alike: bool) -> None:
        if not is_alike:
            raise OSError(
                f"{self.path} has changed since it was opened, and {name!r} now has another shape or type; "
                "open the files again"
            )

    def read_stored(self, name: str, key: Key, dtype: Dtype) -> Array:
        indexers: list[Any] = []
        for each in key:
            if isinstance(each, range):
                indexers.append(slice(each.start, each.stop, each.step))
            else:
                indexers += [xr.Variable("point", column) for column in each.T] if each.ndim == 2 else [each]
        with self.opened() as file:
            values = np.asarray(file.variables(self.group)[name][tuple(indexers)].values)
        self._check(name, values.shape == tuple(map(len, key)) and np.can_cast(values.dtype, dtype))
        return values

    def read_decoded(self, name: str, decoders: Mapping[str, Any], shape: tuple[int, ...]) -> Array:
        with self.opened() as file:
            store = file.store(self.group)
            dataset = xr.open_dataset(store, engine="store", create_default_indexes=False, **decoders)
            values: Array = dataset.variables[name].values
        self._check(name, values.ndim == len(shape) and all(np.greater_equal(values.shape, shape)))
        corner: Any = (*map(slice, shape), ...)  # the file may have grown
        return np.asarray(values[corner])

    def can_decode(self, filters: Sequence[int]) -> bool:
        """Where the engine cannot, the read has to fail."""
        with NETCDF4_PYTHON_LOCK:
            return all(map(opener_of(self.engine).has_filter, filters))

    def close(self) -> None:
        self._manager.close()


def sources_of(paths: Sequence[str], group: str | None, engine: str) -> list[Source]:
    label = os.urandom(16)  # which a pickled copy shares, and with it the open file
    return [
        Source(path, group, engine, each.tolist() if has_settled(each) else None, (label, number))
        for number, (path, each) in enumerate(zip(paths, identities_of(paths), strict=True))
    ]


@contextmanager
def only_checking(is_wanted: bool) -> Iterator[None]:
    """For a caller that will fill the whole cache afterwards."""
    token = _is_only_checking.set(is_wanted)
    try:
        yield
    finally:
        _is_only_checking.reset(token)


def open_in_turn(sources: Sequence[Source]) -> list[int]:
    """Leaves open the files that xarray would after reading these. Returns those that SDS may not read.

    Files that would be pushed out of the cache again are only checked.
    """
    room = 0 if _is_only_checking.get() else xr.get_options()["file_cache_maxsize"]
    first = max(0, len(sources) - room)
    found = unavailable_among([source.path for source in sources[:first]])
    with NETCDF4_PYTHON_LOCK:
        for number, source in enumerate(sources[first:], first):
            file = source._manager.acquire(needs_lock=False)
            source.last_descriptor = file.descriptor
            if file.is_being_written:
                found.append(number)
    return found


def are_unchanged(sources: Sequence[Source]) -> bool:
    now: list[list[int]] = identities_of([each.path for each in sources]).tolist()
    return [each.identity for each in sources] == now
