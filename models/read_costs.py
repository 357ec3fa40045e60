"""What one dataset's reads cost now, and would cost under another layout."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import inf, prod
from operator import add

from sds.core.native import MAX_SORTED_SHARE, Workload, is_known_filter
from sds.core.remote.urls import is_url
from sds.models import expectation, experience, patterns, stripes
from sds.models.compression import MOST_GROWTH, Compression, plain_bytes
from sds.models.downloads import LINK_BYTES_RANGE, download_seconds
from sds.models.layouts import Layout
from sds.models.stripes import Striping
from sds.proto import model_pb2
from sds.proto.array_pb2 import Dataset
from sds.proto.model_pb2 import GATHERED_ELEMENTS, INFLATED_BYTES, REPLICA_OPENS
from sds.proto.trace_pb2 import Axis, Pattern

_DECODE_FACTOR_RANGE = (0.25, 100.0)
_STORAGE_FACTOR_RANGE = (2.0, 1e4)  # less is within the model's error, or the page cache's doing
_GATHERS_PER_SORTED_ROW = 20  # of putting rows back in order
_STREAMED_BYTES = 8 << 20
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
    targets: int = 0  # over which a replica may be striped; 0 if its file system has no stripes


def _first_share(pattern: Pattern) -> float:
    """Of its reads, those that are the first of their process. A hint is taken to be of one process."""
    return min(1, (1 if pattern.declared else pattern.visitors) / max(pattern.reads, 1e-9))


class ReadCosts:
    """Lists of seconds are by pattern, for all of its reads. Those of an MPI job are wall time.

    Each pattern counts for what its reads really took: the model gives only the ratio between layouts. So
    reads that always found the page cache warm do not win a replica on the strength of their cold cost.
    """

    def __init__(
        self,
        dataset: Dataset,
        traced: Sequence[Pattern],
        profile: StorageProfile,
        striping: bytes,
        budget: int,
        on_other_storage: bool = False,
    ) -> None:
        """The dataset's `storage_factor` holds unless its own reads were timed."""
        self.dataset, self.profile, self._striping = deepcopy(dataset), profile, striping
        self.shape = tuple(dataset.shape)
        self.element_bytes = dataset.element_bytes
        whole_fits = plain_bytes(dataset) <= budget or 0 < MOST_GROWTH * dataset.stored_bytes <= budget
        self.patterns = [
            pattern if pattern.key_shares else expectation.generalized(pattern, dataset, whole_fits)
            for pattern in traced
        ]
        self.reads = [
            index for index, each in enumerate(traced) if not each.key_shares
        ]  # the rest are queries
        self.bounds = [([a.low for a in each.axes], [a.high for a in each.axes]) for each in self.patterns]
        # These two are the same for all layouts. No replica that is not sorted serves a query.
        opening = profile.coefficients[REPLICA_OPENS]
        self._opening = [inf if each.key_shares else opening * _first_share(each) for each in traced]
        self._gained_nothing = any(map(experience.has_gained_nothing, traced))
        encoded = [pattern.SerializeToString() for pattern in self.patterns]
        measured = [patterns.original_mean_seconds(pattern) for pattern in traced]

        self.dataset.ClearField("decode_factor")
        if any(measured):
            self.dataset.ClearField("storage_factor")
        self.workload = self._workload_of(encoded)
        may_wait = on_other_storage and all(map(is_known_filter, dataset.filters))
        if is_url(dataset.source.path):
            self._refine_link(encoded, measured)
        elif (may_wait and self._refine_storage(measured)) or (
            dataset.filters and self._refine_decoding(measured)
        ):
            self.workload = self._workload_of(encoded)

        self.predicted_original = [max(sum(tiers), 1e-9) for tiers in self.workload.original_seconds()]
        self.original = [
            pattern.reads * patterns.wall_share(pattern) * (mean or predicted)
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

    def _timed(self, measured: Sequence[float | None]) -> list[tuple[float, float, Sequence[float]]]:
        """The reads, their traced mean and the model's tiers."""
        rows = zip(self.patterns, measured, self.workload.original_seconds(), strict=True)
        return [(each.reads, mean, tiers) for each, mean, tiers in rows if mean and not each.key_shares]

    def _refine_storage(self, measured: Sequence[float | None]) -> bool:
        """Only the home's file system is calibrated. What another takes beyond that is waiting."""
        timed = self._timed(measured)
        predicted = sum(reads * storage for reads, _, (storage, _, _) in timed)
        actual = sum(reads * (mean - fetch - call) for reads, mean, (_, fetch, call) in timed)
        low, high = _STORAGE_FACTOR_RANGE
        if predicted == 0 or actual < low * predicted:
            return False
        self.dataset.storage_factor = min(actual / predicted, high)
        return True

    def _refine_link(self, encoded: Sequence[bytes], measured: Sequence[float | None]) -> None:
        """The client has timed a round trip. The rest of what the reads waited for was the bytes."""
        if not self._timed(measured):
            return
        low, high = LINK_BYTES_RANGE
        totals = []
        for rate in low, high:
            self.dataset.link.bytes_per_second = rate
            self.workload = self._workload_of(encoded)
            totals.append(sum(reads * (sum(tiers) - mean) for reads, mean, tiers in self._timed(measured)))
        too_slow, too_fast = totals
        share = min(max(-too_fast / (too_slow - too_fast), 0), 1) if too_slow > too_fast else 0
        self.dataset.link.bytes_per_second = 1 / (share / low + (1 - share) / high)
        self.workload = self._workload_of(encoded)

    def _refine_decoding(self, measured: Sequence[float | None]) -> bool:
        """Filters and data differ too much to calibrate them all, so traces correct the decoding cost."""
        predicted = actual = 0.0
        for reads, mean, (storage, fetch, call) in self._timed(measured):
            if fetch > call:
                predicted += reads * fetch
                actual += reads * (mean - call - storage / 2)  # it may have been cold or warm
        if predicted == 0:
            return False
        low, high = _DECODE_FACTOR_RANGE
        self.dataset.decode_factor = min(max(actual / predicted, low), high)
        return True

    def _query_seconds(
        self, pattern: Pattern, layout: Layout, compression: Compression, striping: bytes | None
    ) -> float:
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
        workload = self._workload_of([run.SerializeToString()])
        reading = workload.replica_seconds(layout, compression, False, striping)[0]
        return reading + rows * _GATHERS_PER_SORTED_ROW * self.profile.coefficients[GATHERED_ELEMENTS]

    def predicted(
        self, layout: Layout, compression: Compression, striping: Striping | None = None
    ) -> list[float]:
        """The model's seconds for one read of each pattern.

        Infinite where the client would not use the replica.
        """
        encoded = striping.message().SerializeToString() if striping else None
        if layout.sort_by:
            opening = self.profile.coefficients[REPLICA_OPENS]
            return [
                opening + self._query_seconds(pattern, layout, compression, encoded)
                for pattern in self.patterns
            ]
        return list(
            map(add, self.workload.replica_seconds(layout, compression, True, encoded), self._opening)
        )

    def seconds(
        self,
        layout: Layout,
        compression: Compression = Compression(),  # noqa: B008
        striping: Striping | None = None,
    ) -> list[float]:
        """The model cannot predict a query's scan, so there the replica's time counts as it is."""
        predicted = self.predicted(layout, compression, striping)
        rows = zip(
            self.patterns, self.original, predicted, self.predicted_original, self._opening, strict=True
        )
        result = []
        for pattern, total, replica, original, opening in rows:
            reads = pattern.reads * patterns.wall_share(pattern)
            if layout.sort_by or replica == inf:
                result.append(min(total, replica * reads))
                continue
            # That the reads took longer than predicted says nothing about opening a replica.
            corrected = total / original
            result.append(min(total, (replica - opening) * corrected + opening * min(reads, corrected)))
        return result

    def best_striping(self, layout: Layout, compression: Compression) -> Striping | None:
        """None where the file system has no stripes."""
        if not self.profile.targets:
            return None
        usual = Striping.of(model_pb2.Striping.FromString(self.profile.replica_striping))
        size = layout.held(self.dataset).stored_bytes(self.element_bytes, compression.stored_share)
        choices = stripes.candidates(usual, self.profile.targets, size)
        return stripes.best(
            {each: self.seconds(layout, compression, each) for each in choices}, self.original
        )

    def within_reason(self, seconds: Sequence[float], compression: Compression) -> list[float]:
        """A long run of a contiguous source streams, so on the same disk only fewer bytes are faster."""
        dataset = self.dataset
        is_elsewhere = dataset.storage_factor or is_url(dataset.source.path) or self.profile.targets
        if dataset.chunk or dataset.mapped.names or is_elsewhere:
            return list(seconds)
        return [
            max(each, min(compression.stored_share, 1) * original)
            if patterns.is_contiguous(pattern, self.shape)
            and not (pattern.key_shares or pattern.member_bytes)
            and prod(axis.length for axis in pattern.axes) * self.element_bytes >= _STREAMED_BYTES
            else each
            for pattern, original, each in zip(self.patterns, self.original, seconds, strict=True)
        ]

    def as_experienced(self, seconds: Sequence[float], exists: bool) -> list[float]:
        """Without the gains that traces have disproved."""
        if not self._gained_nothing:
            return list(seconds)
        return [
            original if experience.is_disproved(pattern, original / max(each, 1e-12), exists) else each
            for pattern, original, each in zip(self.patterns, self.original, seconds, strict=True)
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
    plain = prod(layout.held(dataset).size) * dataset.element_bytes
    return _SECONDS_PER_BUILD + plain * (writing + decoding) + download_seconds(dataset, layout)
