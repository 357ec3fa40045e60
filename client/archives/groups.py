"""Remembers the groups of one file. netCDF4 reads the metadata of them all whenever one is opened."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any, TypeVar

from xarray.backends.common import _iter_nc_groups

from sds.client.archives.errors import LeftToXarrayError, UnavailableError, library_may_refuse
from sds.client.archives.files import File, Values
from sds.client.archives.hook import at_end, record
from sds.client.archives.identities import unavailable_among
from sds.client.archives.libraries import libraries_text
from sds.client.archives.recorded_stores import RecordedStore, small_values_of
from sds.client.archives.sources import Source, are_unchanged, open_in_turn, sources_of
from sds.client.archives.stand_ins import StandIns
from sds.client.archives.unchanged import absolute
from sds.core.home.records import recall, remember
from sds.proto import archive_pb2 as pb

# The time for recording groups that the program has not asked for, as shares of one open by netCDF4.
_AHEAD_AT_FIRST, _AHEAD_FOR_EACH_SAVED = 0.05, 0.5

Found = TypeVar("Found")


class _Groups:
    """Of one version of a file."""

    def __init__(self, path: str, engine: str, identity: tuple[int, ...]) -> None:
        self._key, self._values = os.fsencode(f"{path}\0{libraries_text(engine)}"), Values()
        known = pb.Folder.FromString(recall("groups", self._key) or b"")
        if not known.files or tuple(known.files[0].identity) != identity:
            known.Clear()
        self._values.by_digest.update(known.values)
        self._records, self._names = {each.group: each for each in known.files}, known.groups[:]
        self._saved_opens, self._has_news = 0, False
        self.refusal = ""  # the outcome of the first, after which the file is left to xarray

    def _file(self, source: Source) -> File:
        file = File(source, self._records.get(source.group or ""), self._values)
        file.is_checked = bool(self._records)
        return file

    def _keep(self, file: File) -> None:
        if file.source.identity is None:  # its file system may hide a write
            self.refusal = UnavailableError.outcome
        elif file.has_news:
            file.record.group = file.source.group or ""
            self._records[file.record.group], self._has_news = file.record, True

    def _list(self, source: Source) -> list[str]:
        if not self._names:
            with library_may_refuse(), source.opened() as file:
                self._names, self._has_news = list(_iter_nc_groups(file.store(None).ds)), True
        return self._names

    def _record_ahead(self, source: Source, opening_seconds: float) -> None:
        """The next groups, for at most half of the time that the record has saved."""
        share, self._saved_opens = _AHEAD_AT_FIRST + _AHEAD_FOR_EACH_SAVED * self._saved_opens, 0
        end = time.monotonic() + share * opening_seconds
        names = self._list(source)
        here = names.index(source.group) if source.group in names else 0
        for name in (each for each in names[here:] + names[:here] if each not in self._records):
            with suppress(LeftToXarrayError), library_may_refuse():
                small_values_of(file := self._file(source.of_group(name)))
                self._keep(file)
            if time.monotonic() > end:
                break

    def store_of(self, source: Source) -> RecordedStore:
        began = time.monotonic()
        store = RecordedStore(file := self._file(source))
        self._keep(file)
        if not file.has_news:
            self._saved_opens += 1
        elif source.engine == "netcdf4" and not self.refusal:  # h5netcdf reads only the groups that it needs
            self._record_ahead(source, time.monotonic() - began)
            source.close()  # netCDF4 has read strings that xarray would not, which HDF5 must forget
            with library_may_refuse():
                open_in_turn([source])
        return store

    def stores_of(self, source: Source) -> dict[str, RecordedStore]:
        return {name: self.store_of(source.of_group(name)) for name in self._list(source)}

    def save(self, source: Source) -> None:
        if not are_unchanged([source]):
            self._records, self._names = {}, []
        elif self._has_news:
            self._has_news, values = False, self._values.by_digest
            folder = pb.Folder(files=list(self._records.values()), values=dict(values), groups=self._names)
            remember("groups", self._key, folder.SerializeToString())


_groups_of = lru_cache(8)(_Groups)


class GroupStandIns(StandIns):
    """For one call of `open_dataset`, `open_datatree` or `open_groups`."""

    def __init__(self, engine: str, call: ExitStack) -> None:
        super().__init__(engine, call)
        self.outcome = "argument_engine"  # unless xarray comes to choose this one
        at_end(call, lambda: record(self.outcome, of_groups=True))

    def _with_groups(
        self, path: Any, group: str | None, work: Callable[[_Groups, Source], Found]
    ) -> Found | None:
        (source,) = sources_of([absolute(path)], f"/{(group or '').strip('/')}", self.engine)
        if source.identity is None or unavailable_among([source.path]):
            raise UnavailableError
        groups = _groups_of(source.path, self.engine, tuple(source.identity))
        if groups.refusal:
            self.outcome = groups.refusal
            return None
        try:
            self.outcome = "served"
            return work(groups, source)
        except BaseException as error:
            groups.refusal = getattr(error, "outcome", "")
            source.close()
            raise
        finally:
            groups.save(source)

    def store_of(self, path: Any, group: str | None) -> RecordedStore | None:
        return self._with_groups(path, group, _Groups.store_of)

    def stores_of(self, path: Any) -> dict[str, RecordedStore] | None:
        return self._with_groups(path, None, _Groups.stores_of)
