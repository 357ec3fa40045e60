"""Leaves a query in the spool, as the engine does a read, so that `sds optimize` can pick a sort key."""

import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from sds.core import native
from sds.core.errors import SdsError
from sds.core.home import Home
from sds.proto.array_pb2 import Dataset
from sds.proto.trace_pb2 import NO_REPLICA, SERVED, Activity, Axis, KeyShare, Pattern, Trace


def trace_query(
    home: Home,
    table: Dataset,
    columns: Sequence[str],
    row_bytes: int,
    shares: Mapping[str, float],
    seconds: float,
    redirected: bool,
) -> None:
    """`shares` has each column of the condition. Like the engine, it never fails."""
    rows = table.shape[0]
    pattern = Pattern(
        key=int.from_bytes(
            blake2b(ascii([sorted(shares), sorted(columns)]).encode(), digest_size=8).digest()
        ),
        axes=[Axis(length=rows, stride=1, block=1, high=rows)],
        pieces=1,
        reads=1,
        seconds=seconds,
        redirected=redirected,
        redirected_seconds=seconds * redirected,
        visitors=1,
        members=len(columns),
        member_bytes=row_bytes,
        key_shares=[KeyShare(key=os.fsencode(name), share=share) for name, share in shares.items()],
    )
    trace = Trace(
        outcomes=[int(n == (SERVED if redirected else NO_REPLICA)) for n in range(NO_REPLICA + 1)], last=True
    )
    if rows and table.element_bytes:
        traced = Dataset(
            source=table.source,
            address=table.address,
            name=table.name,
            shape=table.shape,
            element_bytes=table.element_bytes,
            group=table.group,
        )
        trace.activities.append(Activity(dataset=traced, patterns=[pattern]))
    sealed, name = (
        native.seal(native.Format.TRACE, trace.SerializeToString()),
        f"{secrets.token_hex(8)}.trace",
    )
    for folder in filter(
        None, [home.spool if native.is_trusted_home(home.root) else None, os.environ.get("SDS_REPORT_FOLDER")]
    ):
        with suppress(OSError, SdsError):
            if not home.spool.is_dir():
                home.create()
            Path(folder, name).write_bytes(sealed)
            Path(folder, name).chmod(0o640)  # for the server of a shared home
