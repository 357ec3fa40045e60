"""What one dataset's reads cost now, and would cost under another layout."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import inf, prod
from typing import NamedTuple

from sds.core.native import MAX_SORTED_SHARE, Workload
from sds.models import patterns
from sds.models.layouts import Layout
from sds.proto.array_pb2 import Dataset
from sds.proto.model_pb2 import INFLATED_BYTES
from sds.proto.trace_pb2 import Axis, Pattern

_DECODE_FACTOR_RANGE = (0.25, 100.0)
_SECONDS_PER_QUERY = 5e-4
_SECONDS_PER_SORTED_ROW = 3e-8  # of putting rows back in order
_SECONDS_PER_BUILD = 0.02  # syncs and catalog entries; a job's start is shared by all its builds


@dataclass(frozen=True)
class StorageProfile:
    """What is the same for all datasets."""

    coefficients: list[float]
    replica_striping: bytes  # an encoded Striping
    tile_cache_bytes: int
    optimized_chunk_bytes: float
    build_bytes_per_second: float
    direct_threads: int = 0  # on which SDS reads an original by itself; 0 if it does not


class Compression(NamedTuple):
    stored_share: float = 1
    decode_seconds_per_byte: float = 0


class ReadCosts:
    """Lists of seconds are by pattern, for all of its reads.

    Each pattern weighs what its reads really took: the model gives only the ratio between layouts. So reads
    that always found the page cache warm do not win a replica on the strength of their cold cost.
    """

    def __init__(
        self,
        dataset: Dataset,
        traced: Sequence[Pattern],
        profile: StorageProfile,
        striping: bytes,
        budget: int,
    ) -> None:
        self.dataset, self.profile, self._striping = deepcopy(dataset), profile, striping
        self.shape = tuple(dataset.shape)
        self.element_bytes = dataset.element_bytes
        whole_fits = prod(self.shape) * self.element_bytes <= budget
        self.patterns = [
            pattern if pattern.key_shares else patterns.generalized(pattern, self.shape, whole_fits)
            for pattern in traced
        ]
        self.reads = [
            index for index, pattern in enumerate(traced) if not pattern.key_shares
        ]  # the others are queries
        self._encoded = [pattern.SerializeToString() for pattern in self.patterns]
        measured = [patterns.original_mean_seconds(pattern) for pattern in traced]

        self.dataset.ClearField("decode_factor")
        self._workload = self._workload_of(self._encoded)
        if dataset.filters and self._refine_decoding(measured):
            self._workload = self._workload_of(self._encoded)

        self.predicted_original = [max(sum(tiers), 1e-9) for tiers in self._workload.original_seconds()]
        self.original = [
            pattern.reads * (mean or predicted)
            for pattern, mean, predicted in zip(traced, measured, self.predicted_original, strict=True)
        ]

    def _workload_of(self, encoded: Sequence[bytes]) -> Workload:
        profile, dataset = self.profile, self.dataset.SerializeToString()
        return Workload(
            dataset,
            encoded,
            profile.coefficients,
            self._striping,
            profile.replica_striping,
            profile.tile_cache_bytes,
            profile.direct_threads,
        )

    def _refine_decoding(self, measured: Sequence[float | None]) -> bool:
        """Filters and data differ too much to calibrate them all, so traces correct the decoding cost."""
        predicted = actual = 0.0
        for pattern, mean, (storage, fetch, call) in zip(
            self.patterns, measured, self._workload.original_seconds(), strict=True
        ):
            if mean is not None and fetch > call:
                predicted += pattern.reads * fetch
                actual += pattern.reads * (mean - call - storage / 2)  # it may have been cold or warm
        if predicted == 0:
            return False
        low, high = _DECODE_FACTOR_RANGE
        self.dataset.decode_factor = min(max(actual / predicted, low), high)
        return True

    def workload(self, indices: Sequence[int]) -> Workload:
        """Of only these patterns."""
        return (
            self._workload
            if len(indices) == len(self.patterns)
            else self._workload_of([self._encoded[i] for i in indices])
        )

    def _query_seconds(self, pattern: Pattern, layout: Layout, compression: Compression) -> float:
        """A sorted replica turns it into one run of rows, of its columns and the row numbers."""
        share = next((each.share for each in pattern.key_shares if each.key == layout.sort_by), 1)
        if share > MAX_SORTED_SHARE:
            return inf
        rows = min(self.shape[0], int(share * self.shape[0]) + layout.tile[0])
        axis = Axis(length=rows, stride=1, block=1, high=self.shape[0], alignment=1)
        run = Pattern(
            axes=[axis],
            reads=1,
            visitors=1,
            members=pattern.members + 1,
            member_bytes=pattern.member_bytes + 4,
        )
        reading = self._workload_of([run.SerializeToString()]).replica_seconds(layout, compression, False)[0]
        return reading + _SECONDS_PER_QUERY + rows * _SECONDS_PER_SORTED_ROW

    def predicted(self, layout: Layout, compression: Compression) -> list[float]:
        """The model's seconds for one read of each pattern.

        Infinite where the client would not use the replica.
        """
        if layout.sort_by:
            return [self._query_seconds(pattern, layout, compression) for pattern in self.patterns]
        seconds = self._workload.replica_seconds(layout, compression, True)
        return [
            inf if pattern.key_shares else each for pattern, each in zip(self.patterns, seconds, strict=True)
        ]

    def seconds(self, layout: Layout, compression: Compression = Compression()) -> list[float]:  # noqa: B008
        """The model cannot predict a query's scan, so there the replica's time counts as it is."""
        return [
            min(total, replica * (pattern.reads if layout.sort_by else total / original))
            for pattern, total, replica, original in zip(
                self.patterns,
                self.original,
                self.predicted(layout, compression),
                self.predicted_original,
                strict=True,
            )
        ]

    def build_seconds(self, layout: Layout) -> float:
        return build_seconds(
            self.dataset, layout, self.profile.coefficients, self.profile.build_bytes_per_second
        )


def build_seconds(
    dataset: Dataset, layout: Layout, coefficients: Sequence[float], bytes_per_second: float
) -> float:
    writing = (2 if layout.sort_by or layout.codec else 1) / bytes_per_second
    decoding = coefficients[INFLATED_BYTES] if dataset.filters else 0.0
    return _SECONDS_PER_BUILD + prod(layout.size) * dataset.element_bytes * (writing + decoding)
