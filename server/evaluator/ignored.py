"""The files and folders of `sds ignore`."""

import os
from collections.abc import Iterable

from sds.core.arrays.source import is_below, resolved
from sds.core.errors import SdsError
from sds.core.remote.urls import is_url
from sds.core.text.wording import name_text
from sds.proto.service_pb2 import PathList
from sds.server.access import ACCESS
from sds.server.catalog import ONLY, Catalog


class Ignored:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def paths(self) -> list[bytes]:
        return list((self._catalog.ignored.get(ONLY) or PathList()).paths)

    def change(self, given: Iterable[bytes], undo: bool) -> list[bytes]:
        """Returns those that are now ignored."""
        paths = set(map(resolved, given))
        with self._catalog.transaction():
            known = set(self.paths())
            for path in sorted(paths - known):
                if undo and is_below(path, known):
                    raise SdsError(f"{name_text(path)} is ignored with its folder; `sds ignore` lists that")
                if undo:
                    raise SdsError(f"{name_text(path)} is not ignored; `sds ignore` lists what is")
                if is_url(path):
                    ACCESS.require(path)
                elif not os.path.lexists(path):
                    raise SdsError(f"there is no {name_text(path)}; name a file or a folder that exists")
            now = sorted(known - paths if undo else known | paths)
            if paths:
                self._catalog.ignored.put(ONLY, PathList(paths=now))
        return now
