"""Has xarray's engines take a file's record in place of the file, during one call of the program's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from xarray.backends import StoreBackendEntrypoint
from xarray.backends.plugins import get_backend
from xarray.core.utils import close_on_error

from sds.client.archives.errors import LeftToXarrayError, UnavailableError
from sds.client.archives.files import File, files_of
from sds.client.archives.hook import as_xarrays, at_end, in_xarrays_folder, record_bug
from sds.client.archives.identities import unavailable_among
from sds.client.archives.options import DECODING
from sds.client.archives.recorded_stores import RecordedStore
from sds.client.archives.sources import sources_of

Found = TypeVar("Found")


class StandIns:
    """They last until `call` is closed, for this thread and for those that run its dask tasks."""

    def __init__(self, engine: str, call: ExitStack) -> None:
        self.engine, self.outcome = engine, "served"
        _step_into(engine)
        call.callback(_current.reset, _current.set(self))

    def store_of(self, path: Any, group: str | None) -> RecordedStore | None:
        """None or LeftToXarrayError leaves the file to the engine."""
        return None

    def stores_of(self, path: Any) -> dict[str, RecordedStore] | None:
        """Likewise, for all of its groups."""
        return None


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


def _asked(engine: str, question: Callable[[StandIns], Found | None]) -> Found | None:
    if (stand_ins := _current.get()) is None or stand_ins.engine != engine:
        return None
    try:
        return question(stand_ins)
    except LeftToXarrayError as refusal:
        stand_ins.outcome = refusal.outcome
    except Exception as error:
        record_bug(error)
    return None


@cache
def _step_into(engine: str) -> None:
    entrypoint: Any = type(get_backend(engine))
    open_by_engine, open_groups_by_engine = entrypoint.open_dataset, entrypoint.open_groups_as_dict

    @in_xarrays_folder
    def decoded(store: RecordedStore, options: Mapping[str, Any]) -> Any:
        with close_on_error(store):
            return StoreBackendEntrypoint().open_dataset(
                store, **{key: options[key] for key in options.keys() & DECODING}
            )

    def open_dataset(backend: Any, filename_or_obj: Any, **options: Any) -> Any:
        store = None
        if options.keys() <= DECODING | {"group"}:  # `preprocess` may open files in any way
            store = _asked(engine, lambda each: each.store_of(filename_or_obj, options.get("group")))
        return decoded(store, options) if store else open_by_engine(backend, filename_or_obj, **options)

    def open_groups_as_dict(backend: Any, filename_or_obj: Any, **options: Any) -> Any:
        if (stores := _asked(engine, lambda each: each.stores_of(filename_or_obj))) is None:
            return open_groups_by_engine(backend, filename_or_obj, **options)
        datasets = {}
        for name, store in stores.items():  # a comprehension would be a caller outside xarray's folder
            datasets[name] = decoded(store, options)
        return datasets

    entrypoint.open_dataset = as_xarrays(open_dataset, open_by_engine)
    entrypoint.open_groups_as_dict = as_xarrays(open_groups_as_dict, open_groups_by_engine)
