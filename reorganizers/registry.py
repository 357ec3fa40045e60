"""Finds the reorganizer for a replica, among the modules in the entry point group `sds.reorganizers`."""

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Protocol

from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.team import Team


class Reorganizer(Protocol):
    def bid(self, manifest: Manifest) -> int:
        """0 if it cannot build that replica. The highest bid wins."""

    def build(self, team: Team, manifest: Manifest, folder: Path) -> None:
        """Collective."""


@cache
def _installed() -> list[Reorganizer]:
    """By name, so that all ranks break a tie alike."""
    return [point.load() for point in sorted(entry_points(group="sds.reorganizers"), key=lambda p: p.name)]


def reorganizer_for(manifest: Manifest) -> Reorganizer:
    return max(_installed(), key=lambda each: each.bid(manifest))
