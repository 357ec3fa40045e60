"""Remembers that stored variables are equal, so that only the first file's has to be read."""

import os
from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from sds.client.archives.identities import has_settled, identities_of, shows_mapped_writes, unavailable_among
from sds.client.archives.libraries import libraries_text
from sds.client.archives.options import settings_text
from sds.core.arrays.columns import Array
from sds.core.home.records import recall, remember

_FACT_BYTES = 16
_MOST_FACTS = 1 << 17  # for one folder. The oldest go first


def digest_of(values: Array) -> bytes:
    return blake2b(f"{values.dtype}{values.shape}{settings_text()}".encode() + values.tobytes()).digest()


def _holds_all_its_data(path: str) -> bool:
    import h5py

    from sds.client.archives.scattering import is_self_contained

    with NETCDF4_PYTHON_LOCK:  # as h5py may share netCDF4's HDF5
        try:
            if not h5py.is_hdf5(path):
                return True
            with h5py.File(path, "r") as file:
                return is_self_contained(file)
        except (OSError, RuntimeError, KeyError):
            return False


class Equalities:
    """A fact is a digest of a file's identity, the name of a dask array of it, and that array's values.

    xarray makes that name of the path, the variable and all the arguments of the open.
    """

    def __init__(self, paths: Sequence[str], engine: str) -> None:
        """Before xarray opens the files."""
        identities = zip(paths, identities_of(paths), strict=True)
        self._identities: dict[str, Any] = {
            path: each.tolist() for path, each in identities if has_settled(each)
        }
        self._folder, self._engine = os.path.commonpath(paths), engine
        self._is_recordable: dict[str, bool] = {}
        self._has_news = False

    @cached_property
    def _key(self) -> bytes:
        return os.fsencode(f"{self._folder}\0{libraries_text(self._engine)}")

    @cached_property
    def _facts(self) -> dict[bytes, None]:
        joined = recall("equal", self._key) or b""
        return dict.fromkeys(joined[at : at + _FACT_BYTES] for at in range(0, len(joined), _FACT_BYTES))

    def _fact(self, path: str, name: str, digest: bytes) -> bytes:
        return blake2b(
            ascii((self._identities.get(path), name, digest)).encode(), digest_size=_FACT_BYTES
        ).digest()

    def _is_unchanged(self, path: str) -> bool:
        is_same = self._identities.get(path) == identities_of([path])[0].tolist()
        return is_same and not unavailable_among([path])

    def is_known(self, path: str, name: str, digest: bytes) -> bool:
        return self._fact(path, name, digest) in self._facts and self._is_unchanged(path)

    def can_learn(self, path: str) -> bool:
        """Asked before the values are read."""
        if path not in self._is_recordable:
            is_trusted = path in self._identities and shows_mapped_writes(path)
            self._is_recordable[path] = is_trusted and _holds_all_its_data(path)
        return self._is_recordable[path]

    def learn(self, path: str, name: str, digest: bytes) -> None:
        if self._is_unchanged(path):
            self._facts[self._fact(path, name, digest)], self._has_news = None, True

    def save(self) -> None:
        if self._has_news:
            remember("equal", self._key, b"".join(list(self._facts)[-_MOST_FACTS:]))
