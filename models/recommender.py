"""Decides which replicas there should be, and says why."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import dataclass
from math import inf, prod

from sds.core.home import replica_name
from sds.core.wording import seconds_text, size_text
from sds.models import patterns, search, smart_io
from sds.models.choice import MIN_SPEEDUP, Option, Reason, Shortlist, choose
from sds.models.layouts import Layout
from sds.models.read_costs import Compression, ReadCosts, StorageProfile
from sds.models.targets import dataset_key
from sds.proto.array_pb2 import AUTO, RATIO, Codec, Dataset
from sds.proto.model_pb2 import Calibration, Model, Striping
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Assessment, Replica, Usage

_DECODE_SECONDS_PER_BYTE = {AUTO: 0.5e-9, RATIO: 1e-9}  # before a job has measured it
_CLEARLY = 0.9


@dataclass(frozen=True)
class Conditions:
    """The storage and the settings under which replicas are weighed."""

    calibration: Calibration
    model: Model
    replica_striping: Striping
    source_stripings: Mapping[bytes, Striping]  # by path
    budget: int
    tile_cache_bytes: int
    payback_runs: float
    direct_threads: int = 0  # as in StorageProfile


@dataclass
class Recommendation:
    """For one dataset."""

    usage: Usage  # its dataset has the estimates of size and decoding that the costs rest on
    costs: ReadCosts
    shortlist: Shortlist

    @property
    def to_build(self) -> list[Option]:
        return [option for option in self.shortlist.options if option.reason is Reason.BUILD]

    def offer(self, option: Option) -> None:
        if option.layout not in [known.layout for known in self.shortlist.options]:
            self.shortlist.options.append(option)

    def compressed(self, option: Option, codec: Codec.ValueType) -> Option:
        """Until a replica shows better, the data is taken to shrink as in the source, or else by half."""
        dataset = self.usage.dataset
        in_source = (
            dataset.stored_bytes / (prod(dataset.shape) * dataset.element_bytes) if dataset.filters else 0.5
        )
        compression = Compression(self.usage.stored_share or in_source, _DECODE_SECONDS_PER_BYTE[codec])
        return _option(self.costs, search.compressed(self.costs, option.layout, codec), compression)


def compression_of(manifest: Manifest) -> Compression:
    if not manifest.layout.codec:
        return Compression()
    plain = prod(manifest.layout.region.size) * manifest.dataset.element_bytes
    return Compression(max(1, sum(manifest.subfile_bytes)) / plain, manifest.decode_seconds_per_byte)


def with_pattern_names(usage: Usage) -> Usage:
    named = deepcopy(usage)
    named.pattern_names[:] = [patterns.name(pattern, usage.dataset.shape) for pattern in usage.patterns]
    return named


class Recommender:
    def __init__(self, conditions: Conditions) -> None:
        self._stripings, calibration = conditions.source_stripings, conditions.calibration
        self._budget, self._payback_runs = conditions.budget, conditions.payback_runs
        self._profile = StorageProfile(
            coefficients=list(conditions.model.coefficients),
            replica_striping=conditions.replica_striping.SerializeToString(),
            tile_cache_bytes=conditions.tile_cache_bytes,
            direct_threads=conditions.direct_threads,
            optimized_chunk_bytes=smart_io.optimized_chunk_size(
                calibration.bytes_per_second, 0, calibration.seek_seconds
            ),
            build_bytes_per_second=calibration.build_bytes_per_second,
        )

    def _costs(self, usage: Usage) -> ReadCosts:
        dataset = deepcopy(usage.dataset)
        if not dataset.stored_bytes:  # a trace does not say, and opening every source would be slow
            dataset.stored_bytes = min(dataset.source.size, prod(dataset.shape) * dataset.element_bytes)
        striping = self._stripings[dataset.source.path].SerializeToString()
        return ReadCosts(dataset, usage.patterns, self._profile, striping, self._budget)

    def _recommendation(self, usage: Usage, existing: Sequence[Replica], may_build: bool) -> Recommendation:
        costs = self._costs(usage)
        shortlist = Shortlist(costs.original)
        for replica in existing:
            layout = Layout.of(replica.manifest.layout)
            compression = compression_of(replica.manifest)
            seconds = costs.seconds(layout, compression)
            shortlist.options.append(
                Option(
                    layout,
                    replica.bytes,
                    seconds,
                    0,
                    replica.manifest.id,
                    replica.pinned,
                    compression=compression,
                )
            )
        refined = deepcopy(usage)
        refined.dataset.CopyFrom(costs.dataset)
        recommendation = Recommendation(refined, costs, shortlist)
        for layout in search.candidates(costs) if may_build and usage.patterns else []:
            option = _option(costs, layout)
            if (
                not layout.sort_by
                and prod(layout.tile) * costs.element_bytes >= search.MIN_COMPRESSED_TILE_BYTES
            ):
                lighter = recommendation.compressed(option, AUTO)
                option = lighter if sum(lighter.seconds) < _CLEARLY * sum(option.seconds) else option
            recommendation.offer(option)
        return recommendation

    def recommend(
        self, usages: Sequence[Usage], replicas: Sequence[Replica], buildable: Set[bytes]
    ) -> list[Recommendation]:
        """All replicas compete for the budget, but only the datasets with these keys get new candidates."""
        existing = defaultdict(list)
        for replica in replicas:
            existing[dataset_key(replica.manifest.dataset)].append(replica)
        by_key = {key: Usage(dataset=held[0].manifest.dataset) for key, held in existing.items()}
        for usage in usages:
            key = dataset_key(usage.dataset)
            if key in buildable or (key in by_key and by_key[key].dataset.shape == usage.dataset.shape):
                by_key[key] = usage
        recommendations = [
            self._recommendation(usage, existing.get(key, ()), key in buildable)
            for key, usage in by_key.items()
        ]
        shortlists = [each.shortlist for each in recommendations]
        choose(shortlists, self._budget, self._payback_runs)
        crowded = [
            (each, o)
            for each in recommendations
            for o in each.shortlist.options
            if o.reason is Reason.NO_ROOM and o.replica_id is None
        ]
        for each, option in crowded:
            each.offer(each.compressed(option, RATIO))
        if crowded:
            choose(shortlists, self._budget, self._payback_runs)
        return recommendations

    def _verdict(self, shortlist: Shortlist) -> str:
        before, after = sum(shortlist.original), sum(shortlist.seconds())
        reasons = {option.reason for option in shortlist.options}
        if not shortlist.original:
            return "no reads of it have been traced lately"
        if Reason.BUILD in reasons or (after < before and Reason.NO_ROOM not in reasons):
            action = "build" if Reason.BUILD in reasons else "keep what there is"
            return (
                f"{action}: the traced reads would take {seconds_text(after)} instead of "
                f"{seconds_text(before)}"
            )
        if Reason.NO_ROOM in reasons:
            return f"a replica would help, but does not fit in the budget of {size_text(self._budget)}"
        if Reason.NO_PAYBACK in reasons:
            return (
                f"the reads took too little time for a build to repay itself in {self._payback_runs:g} runs"
            )
        return f"the original is good: no layout is predicted to be {MIN_SPEEDUP:g} times as fast"

    def assessment(self, recommendation: Recommendation, with_transpositions: bool) -> Assessment:
        costs, shortlist = recommendation.costs, recommendation.shortlist
        result = Assessment(
            usage=with_pattern_names(recommendation.usage),
            original_seconds=shortlist.original,
            verdict=self._verdict(shortlist),
            predicted_original=costs.predicted_original,
        )
        for option in shortlist.options:
            result.candidates.append(_candidate(option))
        if with_transpositions and shortlist.original:
            listed = {option.layout for option in shortlist.options}
            for layout in search.transpositions(costs) if costs.reads else []:
                if layout not in listed:
                    result.candidates.append(
                        _candidate(_option(costs, layout), "a plain transposition, for comparison")
                    )
            held = [
                costs.predicted(option.layout, option.compression)
                for option in shortlist.options
                if option.replica_id is not None
            ]
            fastest = [
                min(each[index] for each in held) if held else inf for index in range(len(shortlist.original))
            ]
            result.predicted_replica.extend(seconds if seconds < inf else 0 for seconds in fastest)
        return result

    def best_whole(self, dataset: Dataset, usage: Usage, asked: Layout) -> Layout:
        costs = self._costs(Usage(dataset=dataset, patterns=usage.patterns))
        best = search.best_whole(costs, asked.order, asked.split_fields, bool(asked.codec))
        return best._replace(tile_order=asked.tile_order or best.tile_order, codec=asked.codec)


def _option(costs: ReadCosts, layout: Layout, compression: Compression = Compression()) -> Option:  # noqa: B008
    size = layout.stored_bytes(costs.element_bytes, compression.stored_share)
    return Option(
        layout,
        size,
        costs.seconds(layout, compression),
        costs.build_seconds(layout),
        compression=compression,
    )


def _candidate(option: Option, reason: str = "") -> Assessment.Candidate:
    return Assessment.Candidate(
        layout=option.layout.message(),
        bytes=option.size,
        seconds=option.seconds,
        build_seconds=option.build_seconds,
        replica_id="" if option.replica_id is None else replica_name(option.replica_id),
        chosen=option.chosen,
        reason=reason or option.reason.value,
    )
