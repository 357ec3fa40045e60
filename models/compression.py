"""What opening a source shows, and the codec that `sds reorganize` picks by that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from sds.proto.array_pb2 import AUTO, NONE, RATIO, SPEED, Codec, Dataset
from sds.proto.replica_pb2 import Manifest

MOST_GROWTH = 3  # of a replica over its source's stored bytes
SMALL_BYTES = 4 << 20  # nobody minds a replica of this size
CODECS = (SPEED, AUTO, RATIO)


class Compression(NamedTuple):
    stored_share: float = 1
    decode_seconds_per_byte: float = 0


@dataclass(frozen=True)
class SourceDetails:
    """A trace does not tell how much of a dataset is stored, nor how well it compresses."""

    dataset: Dataset  # as inspected; of a series, one step
    samples: Mapping[Codec.ValueType, Compression] = field(default_factory=dict)


def compression_of(manifest: Manifest) -> Compression:
    if not manifest.layout.codec:
        return Compression()
    plain = prod(manifest.layout.region.size) * manifest.dataset.element_bytes
    return Compression(max(1, sum(manifest.subfile_bytes)) / plain, manifest.decode_seconds_per_byte)


def plain_bytes(dataset: Dataset) -> int:
    """Of a replica of all that was written."""
    return prod(dataset.written.size or dataset.shape) * dataset.element_bytes


def source_bytes(dataset: Dataset) -> int:
    """Of its file or files. A virtual dataset's own file holds none of its data."""
    return max(dataset.source.size, dataset.stored_bytes)


def written_share(dataset: Dataset) -> float:
    """Of the box that holds the written chunks."""
    if not dataset.written_chunks:
        return 1
    sides = zip(dataset.written.size, dataset.chunk, strict=True)
    return dataset.written_chunks / prod(-(-size // side) for size, side in sides)


def is_swollen(dataset: Dataset) -> bool:
    """Whether a replica with no codec would be too large for its source."""
    return bool(dataset.stored_bytes) and plain_bytes(dataset) > max(
        SMALL_BYTES, MOST_GROWTH * dataset.stored_bytes
    )


def default_codec(dataset: Dataset, samples: Mapping[Codec.ValueType, Compression]) -> Codec.ValueType:
    """The fastest that keeps a replica in proportion. If none does, the fastest that at least halves it."""
    if not is_swollen(dataset):
        return NONE
    for most in (MOST_GROWTH * dataset.stored_bytes / plain_bytes(dataset), 0.5):
        for codec in (SPEED, RATIO):
            if samples.get(codec, Compression()).stored_share <= most:
                return codec
    return NONE
