"""Describes a query as a pattern for the read path to trace, so that `sds optimize` can pick a sort key."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b

from sds.core import native
from sds.core.errors import SdsError
from sds.core.home.paths import Home
from sds.proto.array_pb2 import Dataset
from sds.proto.trace_pb2 import Axis, KeyShare, Pattern


def trace_query(
    path: native.ReadPath,
    table: Dataset,
    columns: Sequence[str],
    row_bytes: int,
    shares: Mapping[str, float],
    seconds: float,
    replica_id: int,
) -> None:
    """`shares` has each column of the condition. `replica_id` is 0 if none served it. It never fails."""
    rows, redirected = table.shape[0], bool(replica_id)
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
        replica=replica_id,
        visitors=1,
        members=len(columns),
        member_bytes=row_bytes,
        key_shares=[KeyShare(key=os.fsencode(name), share=share) for name, share in shares.items()],
    )
    traced = Dataset(
        source=table.source,
        address=table.address,
        name=table.name,
        shape=table.shape,
        element_bytes=table.element_bytes,
        group=table.group,
    )
    described = traced.SerializeToString() if rows and table.element_bytes else None
    path.trace_query(described, pattern.SerializeToString(), redirected)
    if path.home_is_missing():  # a query may be the first use of SDS
        with suppress(SdsError):
            Home.from_environment().create()
    path.finish()
