"""Hashes the stored bytes that a replica is built from, so that it can outlive a change to its file."""

import os
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from sds.core import native
from sds.core.source import is_below, source_behind
from sds.proto.array_pb2 import Box, Dataset, Hashes
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.team import Team


def _hash_part(
    dataset: Dataset, box: Box, replica: int, part: tuple[int, int], left_out: bool
) -> tuple[bytes, bytes] | None:
    """The description and the hashes. None if the stored bytes are not found; the build goes without."""
    try:
        with Path(os.fsdecode(dataset.source.path)).open("rb") as file:
            if source_behind(file.fileno()) != dataset.source:
                return None
            hasher = native.Hasher(dataset.SerializeToString(), file.fileno(), replica)
            encoded = box.SerializeToString()
            return hasher.describe(encoded), b"" if left_out else hasher.hash_part(encoded, *part)
    except (native.DamagedError, OSError):
        return None


def write_hashes(team: Team, manifest: Manifest, append_only: Sequence[bytes], path: Path) -> None:
    """Collective. The ranks share the steps, or else the cells. It fills in the manifest's descriptions."""
    units = [
        (s.dataset, Box(start=[0] * len(s.dataset.shape), size=s.dataset.shape), s.hashes)
        for s in manifest.steps
    ]
    units = units or [(manifest.dataset, manifest.layout.region, manifest.hashes)]
    parts = 1 if manifest.steps else team.size
    shares = [(number, part) for number in range(len(units)) for part in range(parts)]
    own = {}
    for number, part in shares[team.rank :: team.size]:
        dataset, box, _ = units[number]
        own[number, part] = _hash_part(
            dataset, box, manifest.id, (part, parts), is_below(dataset.source.path, append_only)
        )
    team.wait_for_all()
    told = team.comm.allgather({share: each and (each[0], len(each[1])) for share, each in own.items()})
    found = {share: each for some in told for share, each in some.items()}
    offsets = dict(
        zip(shares, accumulate((found[s][1] if found[s] else 0 for s in shares), initial=0), strict=False)
    )
    for number, (dataset, _, hashes) in enumerate(units):
        if all(found[number, part] for part in range(parts)):
            hashes.CopyFrom(Hashes.FromString(found[number, 0][0]))
            hashes.first = offsets[number, 0] // native.HASH_BYTES
            hashes.left_out = is_below(dataset.source.path, append_only)
    with team.step():
        for share, hashed in own.items():
            if hashed and hashed[1]:
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:  # noqa: PTH123
                    file.seek(offsets[share])
                    file.write(hashed[1])
