"""The server's durable state: tables of messages in one transactional Berkeley DB."""

import errno
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from google.protobuf.message import Message

from sds.core.errors import SdsError
from sds.models.targets import dataset_key as dataset_key
from sds.models.targets import source_key as source_key
from sds.proto.model_pb2 import Calibration
from sds.proto.replica_pb2 import Route
from sds.proto.service_pb2 import Job, PathList, Refusals, Replica, Savings, SpoolMark, Totals, Usage
from sds.server.catalog.berkeley import BerkeleyError, Database

VERSION = 2  # of the whole home. server/migration.py brings an earlier one up to it.
_CHECKPOINT_KILOBYTES = 1024  # of log
_STORAGE_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EIO, errno.EFBIG
ONLY = b""  # the key in a table of one row
MERGED = bytes(16)  # begins the keys of merged replicas, which have many sources

Row = TypeVar("Row", bound=Message)


def replica_key(replica: Replica) -> bytes:
    prefix = MERGED if replica.manifest.steps else dataset_key(replica.manifest.dataset)
    return prefix + replica.manifest.id.to_bytes(8, "big")


class DamagedCatalogError(SdsError):
    pass


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except BerkeleyError as error:
        number, text = error.args
        if number in _STORAGE_ERRORS:
            raise SdsError(
                f"cannot use the catalog: {text}; check the space and rights in SDS_HOME"
            ) from error
        raise DamagedCatalogError(
            f"the catalog has failed: {text}; restart the server, which recovers it"
        ) from error


class Table(Generic[Row]):
    """Each call is a transaction of its own, unless it is made inside one."""

    def __init__(self, catalog: "Catalog", name: bytes, row: type[Row]) -> None:
        self._catalog, self._prefix, self._row = catalog, name + b"/", row

    def get(self, key: bytes) -> Row | None:
        with self._catalog.transaction() as database:
            stored = database.get(self._prefix + key)
        return None if stored is None else self._row.FromString(stored)

    def put(self, key: bytes, row: Row) -> None:
        with self._catalog.transaction() as database:
            database.put(self._prefix + key, row.SerializeToString())

    def delete(self, key: bytes) -> None:
        with self._catalog.transaction() as database:
            database.delete(self._prefix + key)

    def items(self, prefix: bytes = b"") -> list[tuple[bytes, Row]]:
        with self._catalog.transaction() as database:
            found = database.items(self._prefix + prefix, True)
        return [(key[len(self._prefix) :], self._row.FromString(stored)) for key, stored in found]

    def keys(self) -> list[bytes]:
        with self._catalog.transaction() as database:
            return [key[len(self._prefix) :] for key, _ in database.items(self._prefix, False)]

    def clear(self) -> None:
        with self._catalog.transaction():
            for key in self.keys():
                self.delete(key)

    def rows(self, prefix: bytes = b"") -> list[Row]:
        return [row for _, row in self.items(prefix)]


class Catalog:
    """Safe for threads, which take turns. Only the holder of the home's lease may open it."""

    def __init__(self, folder: Path, require_lease: Callable[[], None] = lambda: None) -> None:
        self._lock, self._require_lease = threading.RLock(), require_lease
        self._database, self._is_in_transaction = Database(), False
        require_lease()  # recovery writes
        try:
            with _reporting():
                self._database.open(os.fsencode(folder))
            with self.transaction() as database:
                if database.get(b"version") is None:
                    self.mark_as_current()
                version = database.get(b"version") or b""
        except DamagedCatalogError:
            self._database.close()
            raise
        if not version.isdigit() or int(version) > VERSION:
            self._database.close()
            raise SdsError(
                f"{folder.parent} is from a later release of SDS; upgrade, or set another SDS_HOME"
            )
        self.version = int(version)

        self.usages = Table(self, b"usage", Usage)  # by dataset_key
        self.replicas = Table(self, b"replica", Replica)  # by replica_key
        self.savings = Table(self, b"savings", Savings)  # by the replica's id
        self.jobs = Table(self, b"job", Job)  # by id
        self.spool_marks = Table(self, b"spool", SpoolMark)  # by file name
        self.refusals = Table(self, b"refusals", Refusals)  # by source_key
        self.ignored = Table(self, b"ignored", PathList)
        self.totals = Table(self, b"totals", Totals)
        self.calibration = Table(self, b"calibration", Calibration)
        self.route_terms = Table(self, b"terms", Route)  # what all routes were last written with

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        with self._lock:
            if self._is_in_transaction:
                yield self._database
                return
            self._require_lease()
            with _reporting():
                self._database.begin()
                try:
                    self._is_in_transaction = True
                    yield self._database
                    self._require_lease()
                except BaseException:
                    self._database.abort()
                    raise
                finally:
                    self._is_in_transaction = False
                self._database.commit()
                self._database.checkpoint(_CHECKPOINT_KILOBYTES)

    def mark_as_current(self) -> None:
        with self.transaction() as database:
            database.put(b"version", b"%d" % VERSION)
        self.version = VERSION

    def close(self) -> None:
        with self._lock:
            with suppress(BerkeleyError):  # the log has all that was committed
                self._database.checkpoint(0)
            self._database.close()


def open_catalog(folder: Path, require_lease: Callable[[], None]) -> Catalog:
    """A catalog that recovery cannot mend is set aside. The store then makes a new one from the manifests."""
    try:
        return Catalog(folder, require_lease)
    except DamagedCatalogError as error:
        require_lease()
        aside = Path(tempfile.mkdtemp(prefix="damaged-", dir=folder))
        for file in filter(Path.is_file, folder.iterdir()):
            file.rename(aside / file.name)
        logging.getLogger(__name__).warning(
            "the catalog was set aside in %s", aside, extra={"error": str(error)}
        )
        return Catalog(folder, require_lease)
