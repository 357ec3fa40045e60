"""Has the kernel fetch a local job's sources from a local disk, while its ranks are still starting."""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from sds.proto.array_pb2 import Dataset
from sds.server.access import ACCESS

_SECONDS = 0.6  # after which it would hold up the ranks' own requests
_MOST_BYTES = 1 << 30  # where hints queue up without a wait
_HINT_BYTES = 512 << 10  # Linux cuts a longer hint down
_LEAST_SHARE = 0.9


def files_filled_by(datasets: Iterable[Dataset]) -> list[bytes]:
    """Those of which a build of these datasets reads nearly all."""
    wanted: Counter[tuple[bytes, int]] = Counter()
    for dataset in datasets:
        wanted[dataset.source.path, dataset.source.size] += dataset.stored_bytes
    return [path for (path, size), stored in wanted.items() if stored >= _LEAST_SHARE * size]


def _fetch(paths: Sequence[bytes]) -> None:
    left, deadline = _MOST_BYTES, time.monotonic() + _SECONDS
    for path in paths:
        if left <= 0 or ACCESS.refusal(path):
            return
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:  # noqa: PTH123
            if not os.major((status := os.fstat(file.fileno())).st_dev):
                return  # through a network it gains nothing, and what it fetched may be fetched again
            for offset in range(0, size := min(left, status.st_size), _HINT_BYTES):
                if time.monotonic() > deadline:
                    return
                os.posix_fadvise(file.fileno(), offset, _HINT_BYTES, os.POSIX_FADV_WILLNEED)
            left -= size


def start_fetching(paths: Sequence[bytes]) -> None:
    threading.Thread(target=_fetch, args=[paths], daemon=True).start()
