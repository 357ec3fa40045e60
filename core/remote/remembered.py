"""What the home keeps of an object: its last version, how to reach it, and that version's metadata."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from sds.core.home.records import recall, remember


class Sighting(NamedTuple):
    digest: int  # of the version
    size: int
    options: dict[str, Any]  # for fsspec
    is_signed: bool  # its URL had more in it than is stored


def last_sighting(url: str) -> Sighting | None:
    found = recall("sighting", os.fsencode(url))
    return Sighting(*json.loads(found)) if found else None


def note_sighting(url: str, sighting: Sighting) -> None:
    remember("sighting", os.fsencode(url), json.dumps(sighting).encode())


def recall_metadata(url: str, digest: int) -> dict[int, bytes]:
    """By the offset."""
    header, _, data = (recall("metadata", os.fsencode(url)) or b"[0, []]").partition(b"\n")
    stored_digest, places = json.loads(header)
    blocks, at = {}, 0
    for offset, length in places if stored_digest == digest else []:
        blocks[offset], at = data[at : at + length], at + length
    return blocks


def remember_metadata(url: str, digest: int, blocks: Mapping[int, bytes]) -> None:
    """Blocks that touch or overlap are joined."""
    places: list[list[int]] = []
    data = bytearray()
    for offset, block in sorted(blocks.items()):
        if not places or offset > sum(places[-1]):
            places.append([offset, 0])
        data += (new := block[sum(places[-1]) - offset :])
        places[-1][1] += len(new)
    remember("metadata", os.fsencode(url), json.dumps([digest, places]).encode() + b"\n" + data)
