"""The three things that a replica can be of. Each is stored as a Dataset message."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from sds.proto.array_pb2 import Dataset
from sds.proto.replica_pb2 import Manifest, Step


@dataclass(frozen=True)
class Array:
    """One HDF5 dataset."""

    dataset: Dataset


@dataclass(frozen=True)
class ColumnGroup:
    """An HDF5 group whose datasets have one length, seen as a table."""

    dataset: Dataset  # its members are the columns

    def has_column(self, array: Dataset) -> bool:
        return self.dataset.source == array.source and any(
            member.address == array.address for member in self.dataset.members
        )

    def key_column(self, stored_name: bytes) -> bytes | None:
        """The name by which a query knows it, if its values can be compared."""
        members = self.dataset.members
        return next((m.name for m in members if (m.stored_name or m.name) == stored_name and m.dtype), None)


@dataclass(frozen=True)
class Series:
    """Arrays laid end to end in time."""

    dataset: Dataset  # no file has it: its source, address and name are only labels
    steps: Sequence[Step]
    replaces: Sequence[int] = ()  # the ids of the replicas that have some of its steps, and are to go


Target = Array | ColumnGroup | Series


def target_of(dataset: Dataset, steps: Sequence[Step] = ()) -> Target:
    if steps:
        return Series(dataset, steps)
    return ColumnGroup(dataset) if dataset.group else Array(dataset)


def in_files(target: Target) -> list[Dataset]:
    """What a build opens."""
    return [step.dataset for step in target.steps] if isinstance(target, Series) else [target.dataset]


def held_by(manifest: Manifest) -> list[Dataset]:
    """The datasets in files of which it is a replica."""
    return in_files(target_of(manifest.dataset, manifest.steps))


@lru_cache(1024)
def source_key(path: bytes) -> bytes:
    """Begins the catalog's keys of a file's usages and replicas, so that they can be listed by it."""
    return hashlib.blake2b(path, digest_size=16).digest()


def dataset_key(dataset: Dataset) -> bytes:
    return source_key(dataset.source.path) + dataset.address.to_bytes(8, "big")
