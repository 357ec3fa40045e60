"""The modules that most commands need. Each is imported at its first use, so that help starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["connection", "events", "pb", "tables"]


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    from sds.client.cli import events, tables
    from sds.client.control import connection
    from sds.proto import service_pb2 as pb
else:
    events, tables = _Module("sds.client.cli.events"), _Module("sds.client.cli.tables")
    connection, pb = _Module("sds.client.control.connection"), _Module("sds.proto.service_pb2")
