"""The server's durable state."""

from sds.models.targets import dataset_key, source_key
from sds.server.catalog.database import (
    MERGED,
    ONLY,
    VERSION,
    Catalog,
    DamagedCatalogError,
    Table,
    open_catalog,
    replica_key,
)

__all__ = [
    "MERGED",
    "ONLY",
    "VERSION",
    "Catalog",
    "DamagedCatalogError",
    "Table",
    "dataset_key",
    "open_catalog",
    "replica_key",
    "source_key",
]
