"""For the engine: a second way to an object that libnetcdf has opened as URL#mode=bytes."""

import os
from collections import deque

from sds.core.remote.reader import Reader
from sds.core.remote.transports import PlainHttp

_SETTINGS = ".ncrc", ".daprc", ".dodsrc"
_MOST_BUSY = 16

_busy = deque[Reader]()  # the engine does not see a file close


def _has_own_settings() -> bool:
    """Of proxies, certificates or passwords, which SDS would pass by."""
    folders = ".", os.environ.get("NCRCENV_HOME") or os.path.expanduser("~")  # noqa: PTH111
    paths = [f"{folder}/{name}" for folder in folders for name in _SETTINGS]
    return bool(os.environ.keys() & {"NCRCENV_RC", "ALL_PROXY", "all_proxy"}) or any(
        map(os.path.exists, paths)
    )


def reader_of(name: bytes, size: int) -> Reader | None:
    url, _, fragment = os.fsdecode(name).partition("#")
    is_wanted = os.environ.get("SDS_OBJECT_STORES") == "1" and os.environ.get("SDS_ROUTE") != "never"
    has_password = "@" in url.split("/")[2:3][0] if "://" in url else True
    if not is_wanted or "bytes" not in fragment or has_password or _has_own_settings():
        return None
    transport = PlainHttp(url)
    transport.size = size
    if not isinstance(reader := Reader.open(transport), Reader):
        return None
    _busy.append(reader)
    if len(_busy) > _MOST_BUSY:
        _busy.popleft().rest()
    return reader
