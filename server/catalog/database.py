"""The server's durable state: tables of messages in one transactional Berkeley DB."""

import errno
import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from berkeleydb import db
from google.protobuf.message import Message

from sds.core.errors import SdsError
from sds.models.targets import dataset_key
from sds.proto.model_pb2 import Calibration
from sds.proto.replica_pb2 import Route
from sds.proto.service_pb2 import Job, Replica, SpoolMark, Totals, Usage

_VERSION = b"1"
ONLY = b""  # the key in a table of one row
MERGED = bytes(16)  # begins the keys of merged replicas, which have many sources

Row = TypeVar("Row", bound=Message)


def replica_key(replica: Replica) -> bytes:
    prefix = MERGED if replica.manifest.steps else dataset_key(replica.manifest.dataset)
    return prefix + replica.manifest.id.to_bytes(8, "big")


class DamagedCatalogError(SdsError):
    pass


def _failure(error: Any) -> SdsError:
    number, text = error.args[0], error.args[-1]
    if number in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EIO, errno.EFBIG):
        return SdsError(f"cannot use the catalog: {text}; check the space and rights in SDS_HOME")
    return DamagedCatalogError(f"the catalog has failed: {text}; restart the server, which recovers it")


class Table(Generic[Row]):
    """Each call is a transaction of its own, unless it is made inside one."""

    def __init__(self, catalog: "Catalog", name: bytes, row: type[Row]) -> None:
        self._catalog, self._prefix, self._row = catalog, name + b"/", row

    def get(self, key: bytes) -> Row | None:
        with self._catalog.transaction() as txn:
            stored = self._catalog.database.get(self._prefix + key, txn=txn)
        return None if stored is None else self._row.FromString(stored)

    def put(self, key: bytes, row: Row) -> None:
        with self._catalog.transaction() as txn:
            self._catalog.database.put(self._prefix + key, row.SerializeToString(), txn=txn)

    def delete(self, key: bytes) -> None:
        with self._catalog.transaction() as txn:
            if self._catalog.database.exists(self._prefix + key, txn=txn):
                self._catalog.database.delete(self._prefix + key, txn=txn)

    def items(self, prefix: bytes = b"") -> list[tuple[bytes, Row]]:
        wanted, found = self._prefix + prefix, []
        with self._catalog.transaction() as txn:
            cursor = self._catalog.database.cursor(txn)
            try:
                entry = cursor.set_range(wanted)
                while entry and entry[0].startswith(wanted):
                    found.append(entry)
                    entry = cursor.next()
            finally:
                cursor.close()
        return [(key[len(self._prefix) :], self._row.FromString(stored)) for key, stored in found]

    def count(self) -> int:
        with self._catalog.transaction() as txn, closing(self._catalog.database.cursor(txn)) as cursor:
            entry, count = cursor.set_range(self._prefix, dlen=0, doff=0), 0
            while entry and entry[0].startswith(self._prefix):
                entry, count = cursor.next(dlen=0, doff=0), count + 1
        return count

    def rows(self, prefix: bytes = b"") -> list[Row]:
        return [row for _, row in self.items(prefix)]


class Catalog:
    """Safe for threads, which take turns. Only the holder of the home's lease may open it."""

    def __init__(self, folder: Path, require_lease: Callable[[], None] = lambda: None) -> None:
        self._lock, self._require_lease = threading.RLock(), require_lease
        self._txn: Any = None
        require_lease()  # recovery writes
        self._environment = db.DBEnv()
        self._environment.set_cachesize(0, 8 << 20)
        self._environment.set_lg_max(1 << 20)
        self._environment.log_set_config(db.DB_LOG_AUTO_REMOVE, True)
        # Private, as shared regions are not safe on a network file system. Turns make its own locks needless.
        flags = db.DB_CREATE | db.DB_PRIVATE | db.DB_THREAD | db.DB_RECOVER
        try:
            self._environment.open(str(folder), flags | db.DB_INIT_MPOOL | db.DB_INIT_LOG | db.DB_INIT_TXN)
            self.database = db.DB(self._environment)
            self.database.open(
                "catalog.db", dbtype=db.DB_BTREE, flags=db.DB_CREATE | db.DB_AUTO_COMMIT | db.DB_THREAD
            )
            with self.transaction() as txn:
                version = self.database.get(b"version", txn=txn)
                if version is None:
                    self.database.put(b"version", _VERSION, txn=txn)
        except db.DBError as error:
            with suppress(db.DBError):
                self._environment.close()
            raise _failure(error) from error
        if version not in (None, _VERSION):
            raise SdsError(
                f"the catalog in {folder} is from a later release of SDS; upgrade, or set another SDS_HOME"
            )

        self.usages = Table(self, b"usage", Usage)  # by dataset_key
        self.replicas = Table(self, b"replica", Replica)  # by replica_key
        self.jobs = Table(self, b"job", Job)  # by id
        self.spool_marks = Table(self, b"spool", SpoolMark)  # by file name
        self.totals = Table(self, b"totals", Totals)
        self.calibration = Table(self, b"calibration", Calibration)
        self.route_terms = Table(self, b"terms", Route)  # what all routes were last written with

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        with self._lock:
            if self._txn is not None:
                yield self._txn
                return
            self._require_lease()
            try:
                self._txn = txn = self._environment.txn_begin()
                try:
                    yield txn
                    self._require_lease()
                except BaseException:
                    txn.abort()
                    raise
                txn.commit()
                self._environment.txn_checkpoint(1024)  # after so many kilobytes of log
            except db.DBError as error:
                raise _failure(error) from error
            finally:
                self._txn = None

    def close(self) -> None:
        with self._lock, suppress(db.DBError):  # the log has all that was committed
            self._environment.txn_checkpoint()
            self.database.close()
            self._environment.close()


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
