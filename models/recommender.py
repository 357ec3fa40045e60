"""Decides which replicas there should be, and says why."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import dataclass, field
from math import inf, prod
from statistics import median

from sds.core.home.paths import replica_name
from sds.models import patterns, search, smart_io
from sds.models.choice import FELT_SHARE, Option, Reason, Shortlist, choose
from sds.models.compression import Compression, Look, compression_of, default_codec
from sds.models.layouts import Layout
from sds.models.read_costs import ReadCosts, StorageProfile
from sds.models.targets import dataset_key
from sds.models.verdicts import verdict
from sds.proto.array_pb2 import AUTO, NONE, RATIO, Codec, Dataset
from sds.proto.model_pb2 import Calibration, Model, Striping
from sds.proto.service_pb2 import Assessment, Replica, Usage

_CLEARLY = 0.9
_UNSAMPLED = Compression(0.5, 1e-9)
_DATASETS_PER_FILE_SYSTEM = 20  # by which it is judged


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
    codec: Codec.ValueType | None = None  # of all new replicas, if the settings name one
    scratch_bytes: float = inf  # that a job may use
    other_devices: Mapping[bytes, int] = field(
        default_factory=dict
    )  # by the paths that are not on the home's
    looks: Mapping[bytes, Look] = field(default_factory=dict)  # by dataset_key
    searched: Mapping[bytes, Sequence[Layout]] = field(default_factory=dict)  # likewise, by an earlier plan


@dataclass
class Recommendation:
    """For one dataset."""

    usage: Usage  # its dataset has the estimates of size, decoding and waiting that the costs rest on
    costs: ReadCosts
    shortlist: Shortlist
    look: Look | None
    scratch_bytes: float
    searched: Sequence[Layout] = ()

    @property
    def to_build(self) -> list[Option]:
        return [option for option in self.shortlist.options if option.reason is Reason.BUILD]

    def promised_speedups(self) -> dict[int, float]:
        """By the key of each pattern that a new replica is for."""
        fastest = map(min, self.shortlist.original, *(option.seconds for option in self.to_build))
        rows = zip(self.usage.patterns, self.shortlist.original, fastest, strict=True)
        return {pattern.key: before / after for pattern, before, after in rows if 0 < after < before}

    def offer(self, option: Option) -> None:
        if option.layout not in [known.layout for known in self.shortlist.options]:
            self.shortlist.options.append(option)

    def option(self, layout: Layout, codec: Codec.ValueType) -> Option:
        """The size of the dataset's last compressed replica counts for more than a sample's."""
        costs, compression = self.costs, Compression()
        if codec:
            layout = search.compressed(costs, layout, codec)
            compression = self.look.samples.get(codec, _UNSAMPLED) if self.look else _UNSAMPLED
            if codec != AUTO and self.usage.stored_share:
                compression = compression._replace(stored_share=self.usage.stored_share)
        held, promised = layout.held(costs.dataset), costs.seconds(layout, compression)
        seconds = costs.as_experienced(promised, exists=False)
        return Option(
            layout,
            held.stored_bytes(costs.element_bytes, compression.stored_share),
            seconds,
            costs.build_seconds(layout),
            compression=compression,
            disproved=seconds != promised,
            buildable=prod(held.size) * costs.element_bytes <= self.scratch_bytes,
        )

    def existing(self, replica: Replica) -> Option:
        layout, compression = Layout.of(replica.manifest.layout), compression_of(replica.manifest)
        promised = self.costs.seconds(layout, compression)
        seconds = self.costs.as_experienced(promised, exists=True)
        return Option(
            layout,
            replica.bytes,
            seconds,
            replica_id=replica.manifest.id,
            pinned=replica.pinned,
            compression=compression,
            disproved=seconds != promised,
        )


def _as_stored(traced: Dataset, inspected: Dataset | None) -> Dataset:
    """Until a source has been opened, its dataset is taken to be all of its file."""
    dataset, plain = deepcopy(traced), prod(traced.shape) * traced.element_bytes
    if inspected and inspected.shape == traced.shape and inspected.chunk == traced.chunk:
        dataset.stored_bytes, dataset.written_chunks = inspected.stored_bytes, inspected.written_chunks
        if inspected.written_chunks:
            dataset.written.CopyFrom(inspected.written)
    elif inspected and not dataset.stored_bytes:
        dataset.stored_bytes = inspected.stored_bytes * prod(traced.shape) // prod(inspected.shape)
    dataset.stored_bytes = dataset.stored_bytes or min(dataset.source.size, plain)
    return dataset


def with_pattern_names(usage: Usage) -> Usage:
    named = deepcopy(usage)
    named.pattern_names[:] = [patterns.name(pattern, usage.dataset.shape) for pattern in usage.patterns]
    return named


class Recommender:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions, calibration = conditions, conditions.calibration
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

    def _costs(self, dataset: Dataset, usage: Usage) -> ReadCosts:
        conditions, path = self._conditions, dataset.source.path
        striping = conditions.source_stripings.get(path, conditions.replica_striping).SerializeToString()
        elsewhere = path in conditions.other_devices
        return ReadCosts(dataset, usage.patterns, self._profile, striping, self._budget, elsewhere)

    def _storage_factors(self, usages: Sequence[Usage]) -> dict[int, float]:
        """Of each file system but the home's, by the datasets on it whose reads took longest."""
        factors = defaultdict[int, list[float]](list)
        timed = [usage for usage in usages if any(map(patterns.original_mean_seconds, usage.patterns))]
        for usage in sorted(timed, key=lambda usage: -sum(each.seconds for each in usage.patterns)):
            device = self._conditions.other_devices.get(usage.dataset.source.path)
            if device is not None and len(factors[device]) < _DATASETS_PER_FILE_SYSTEM:
                factors[device].append(
                    self._costs(_as_stored(usage.dataset, None), usage).dataset.storage_factor or 1
                )
        return {device: median(found) for device, found in factors.items()}

    def _new_option(self, recommendation: Recommendation, layout: Layout) -> Option:
        look = recommendation.look
        if self._conditions.codec is not None:
            return recommendation.option(layout, self._conditions.codec)
        option = recommendation.option(
            layout, default_codec(recommendation.usage.dataset, look.samples) if look else NONE
        )
        is_large = prod(layout.tile) * recommendation.costs.element_bytes >= search.MIN_COMPRESSED_TILE_BYTES
        if option.layout.codec or layout.sort_by or not (is_large and look and AUTO in look.samples):
            return option
        lighter = recommendation.option(layout, AUTO)
        return lighter if sum(lighter.seconds) < _CLEARLY * sum(option.seconds) else option

    def _recommendation(
        self, usage: Usage, existing: Sequence[Replica], may_build: bool, storage_factors: Mapping[int, float]
    ) -> Recommendation:
        look = self._conditions.looks.get(key := dataset_key(usage.dataset))
        inspected = look.dataset if look else existing[0].manifest.dataset if existing else None
        dataset = _as_stored(usage.dataset, inspected)
        if (device := self._conditions.other_devices.get(dataset.source.path, -1)) in storage_factors:
            dataset.storage_factor = storage_factors[device]
        costs, refined = self._costs(dataset, usage), deepcopy(usage)
        refined.dataset.CopyFrom(costs.dataset)
        shortlist = Shortlist(costs.original)
        recommendation = Recommendation(refined, costs, shortlist, look, self._conditions.scratch_bytes)
        shortlist.options += map(recommendation.existing, existing)
        if not may_build or not usage.patterns:
            return recommendation
        if not any(pattern.declared for pattern in usage.patterns):
            reading = sum(
                map(min, costs.original, *(each.seconds for each in shortlist.options), costs.original)
            )
            shortlist.least_saving = FELT_SHARE * (
                reading + sum(each.outside_seconds for each in usage.patterns)
            )
        known = None if look else self._conditions.searched.get(key)
        recommendation.searched = list(search.candidates(costs)) if known is None else known
        for layout in recommendation.searched:
            recommendation.offer(self._new_option(recommendation, layout))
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
        storage_factors = self._storage_factors(usages)
        recommendations = [
            self._recommendation(usage, existing.get(key, ()), key in buildable, storage_factors)
            for key, usage in by_key.items()
        ]
        shortlists = [each.shortlist for each in recommendations]
        choose(shortlists, self._budget, self._payback_runs)
        crowded = [
            (each, o)
            for each in recommendations
            for o in each.shortlist.options
            if o.reason is Reason.NO_ROOM and o.replica_id is None and self._conditions.codec is None
        ]
        for each, option in crowded:
            each.offer(each.option(option.layout, RATIO))
        if crowded:
            choose(shortlists, self._budget, self._payback_runs)
        return recommendations

    def assessment(self, recommendation: Recommendation, with_transpositions: bool) -> Assessment:
        costs, shortlist = recommendation.costs, recommendation.shortlist
        rest = sum(pattern.rest_seconds for pattern in recommendation.usage.patterns)
        result = Assessment(
            usage=with_pattern_names(recommendation.usage),
            original_seconds=shortlist.original,
            verdict=verdict(shortlist, rest, self._budget, self._payback_runs),
            predicted_original=costs.predicted_original,
        )
        for option in shortlist.options:
            result.candidates.append(_candidate(option))
        if with_transpositions and shortlist.original:
            listed = {option.layout for option in shortlist.options}
            for layout in search.transpositions(costs) if costs.reads else []:
                if layout not in listed:
                    result.candidates.append(
                        _candidate(
                            recommendation.option(layout, NONE), "a plain transposition, for comparison"
                        )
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
        costs = self._costs(_as_stored(dataset, None), usage)
        best = search.best_whole(costs, asked.order, asked.split_fields, bool(asked.codec))
        return best._replace(tile_order=asked.tile_order or best.tile_order, codec=asked.codec)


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
