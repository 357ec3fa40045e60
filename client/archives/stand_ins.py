"""Has xarray's engines take a file's record in place of the file, during one call of the program's."""

from collections.abc import Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache
from typing import Any

from xarray.backends import StoreBackendEntrypoint
from xarray.backends.plugins import get_backend

from sds.client.archives.errors import LeftToXarrayError, UnavailableError
from sds.client.archives.files import File, files_of
from sds.client.archives.hook import as_xarrays, at_end, record_bug
from sds.client.archives.identities import unavailable_among
from sds.client.archives.options import DECODING
from sds.client.archives.recorded_stores import RecordedStore
from sds.client.archives.sources import sources_of


class StandIns:
    """They last until `call` is closed, for this thread and for those that run its dask tasks."""

    def __init__(self, engine: str, call: ExitStack) -> None:
        self.engine, self.outcome = engine, "served"
        _step_into(engine)
        call.callback(_current.reset, _current.set(self))

    def store_of(self, path: Any, group: str | None) -> RecordedStore | None:
        """Raises LeftToXarrayError."""
        raise NotImplementedError


class ArchiveStandIns(StandIns):
    def __init__(self, paths: Sequence[str], group: str | None, engine: str, call: ExitStack) -> None:
        if unavailable_among(paths):
            raise UnavailableError
        records = ExitStack()
        files = records.enter_context(files_of(sources_of(paths, group, engine)))
        at_end(call, records.close)
        self._waiting: dict[object, File] = {(file.path, group): file for file in files}
        super().__init__(engine, call)

    def store_of(self, path: Any, group: str | None) -> RecordedStore | None:
        """Only once, since `preprocess` may change a file and open it for itself."""
        file = self._waiting.pop((path, group), None) if type(path) is str else None
        is_wanted = self.outcome == "served"  # else the next file would likely be refused as well
        return RecordedStore(file) if file and is_wanted else None


_current: ContextVar[StandIns | None] = ContextVar("current", default=None)


def _store_of(path: Any, engine: str, options: dict[str, Any]) -> RecordedStore | None:
    if (
        (stand_ins := _current.get()) is None
        or stand_ins.engine != engine
        or options.keys() - DECODING - {"group"}
    ):
        return None
    try:
        return stand_ins.store_of(path, options.get("group"))
    except LeftToXarrayError as refusal:
        stand_ins.outcome = refusal.outcome
    except Exception as error:
        record_bug(error)
    return None


@cache
def _step_into(engine: str) -> None:
    entrypoint: Any = type(get_backend(engine))
    original = entrypoint.open_dataset

    def open_dataset(backend: Any, filename_or_obj: Any, **options: Any) -> Any:
        if (store := _store_of(filename_or_obj, engine, options)) is None:
            return original(backend, filename_or_obj, **options)
        options.pop("group", None)
        try:
            return StoreBackendEntrypoint().open_dataset(store, **options)
        except Exception:
            if engine == "netcdf4":  # the other leaves that to the garbage collector
                store.close()
            raise

    entrypoint.open_dataset = as_xarrays(open_dataset, original)
