"""Decides which replicas there should be, and says why."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import dataclass, field, replace
from math import inf, prod
from statistics import median

from sds.core.planning.shapes import Means
from sds.core.planning.space import peak_bytes
from sds.core.remote.urls import host_of, is_url
from sds.models import patterns, search, smart_io, stripes
from sds.models.choice import CLEARLY_SMALLER, Option, Reason, Shortlist, Terms, choose, is_worth_reading
from sds.models.compression import Compression, SourceDetails, compression_of, source_bytes
from sds.models.layouts import Layout
from sds.models.programs import programs_of
from sds.models.read_costs import ReadCosts, StorageProfile
from sds.models.targets import dataset_key
from sds.proto.array_pb2 import AUTO, NONE, RATIO, Codec, Dataset
from sds.proto.model_pb2 import Calibration, Model, Striping
from sds.proto.service_pb2 import Replica, Usage

_CLEARLY = 0.9
_UNSAMPLED = Compression(0.5, 1e-9)
_INDEX_SHARE = 1.04  # an uncompressed replica of an uncompressed source is larger by its index
_MANIFEST_BYTES = 64 << 10
_DATASETS_PER_FILE_SYSTEM = 20  # by which it is judged


@dataclass(frozen=True)
class Conditions:
    """The storage and the settings under which replicas are compared."""

    calibration: Calibration
    model: Model
    replica_striping: Striping
    source_stripings: Mapping[bytes, Striping]  # by path
    budget: int
    tile_cache_bytes: int
    payback_runs: float
    direct_threads: int = 0  # as in StorageProfile
    codec: Codec.ValueType | None = None  # of all new replicas, if the settings name one
    least_gain: float = 0  # as in Terms
    max_size_ratio: float = inf  # of a source's replicas to the source
    room: float = inf  # the bytes that a job may write
    means: Means = Means(1, 1 << 28, firm=False)  # noqa: RUF009  (of a job)
    other_devices: Mapping[bytes, int] = field(default_factory=dict)  # by the paths not on the home's
    targets: int = 0  # as in StorageProfile

    @property
    def terms(self) -> Terms:
        return Terms(self.budget, self.payback_runs, self.least_gain)


@dataclass
class Recommendation:
    """For one dataset."""

    usage: Usage  # its dataset has the estimates of size, decoding and waiting that the costs rest on
    costs: ReadCosts
    shortlist: Shortlist
    details: SourceDetails | None
    conditions: Conditions
    uncrowded: int = 0  # how many options it had before the budget called for compressed ones

    def undecided(self) -> "Recommendation":
        """A copy to choose from once more."""
        options = [Option(**vars(each)) for each in self.shortlist.options[: self.uncrowded]]
        return replace(self, shortlist=replace(self.shortlist, options=options))

    @property
    def to_build(self) -> list[Option]:
        return [option for option in self.shortlist.options if option.reason is Reason.BUILD]

    def promised_speedups(self) -> dict[int, float]:
        """By the key of each pattern that a new replica is for."""
        fastest = map(min, self.shortlist.original, *(option.seconds for option in self.to_build))
        rows = zip(self.usage.patterns, self.shortlist.original, fastest, strict=True)
        return {pattern.key: before / after for pattern, before, after in rows if 0 < after < before}

    def promised_bytes(self) -> int:
        """For the replicas of its source. 0 if the verdict has set no limit."""
        return 0 if self.shortlist.outgrown_to else int(min(self.shortlist.allowance, 1 << 62))

    def add(self, option: Option) -> None:
        if option.layout not in [known.layout for known in self.shortlist.options]:
            self.shortlist.options.append(option)

    def _has_room_for(self, held: Layout, size: int) -> bool:
        dataset, room = self.costs.dataset, self.conditions.room
        if 3 * held.stored_bytes(dataset.element_bytes) <= room:  # whatever its plan is
            return True
        return peak_bytes(dataset, held.message(), size, self.conditions.means) <= room

    def option(self, layout: Layout, codec: Codec.ValueType) -> Option:
        """The size of the dataset's last compressed replica counts for more than a sample's."""
        costs, compression = self.costs, Compression()
        if codec:
            layout = search.compressed(costs, layout, codec)
            compression = self.details.samples.get(codec, _UNSAMPLED) if self.details else _UNSAMPLED
            if known := self.usage.stored_share:  # a faster codec does no better than the last one did
                is_faster = codec != RATIO and compression is not _UNSAMPLED
                compression = compression._replace(
                    stored_share=max(known, is_faster * compression.stored_share)
                )
        striping = costs.best_striping(layout, compression)
        held = layout.held(costs.dataset)
        promised = costs.within_reason(costs.seconds(layout, compression, striping), compression)
        seconds = costs.as_experienced(promised, exists=False)
        size = held.stored_bytes(costs.element_bytes, compression.stored_share)
        return Option(
            layout,
            size,
            seconds,
            costs.build_seconds(layout),
            compression=compression,
            disproved=seconds != promised,
            buildable=self._has_room_for(held, size),
            striping=striping,
        )

    def with_each_codec(self, layout: Layout) -> list[Option]:
        """The fastest comes first, and each of the others is slower and smaller than the one before."""
        is_large = prod(layout.tile) * self.costs.element_bytes >= search.MIN_COMPRESSED_TILE_BYTES
        sampled = self.details.samples if self.details else {}
        codecs = [each for each in sampled if each != AUTO or (is_large and not layout.sort_by)]
        plain, *others = (self.option(layout, codec) for codec in (NONE, *codecs))
        others.sort(key=lambda each: sum(each.seconds))
        ladder = [others[0] if others and sum(others[0].seconds) < _CLEARLY * sum(plain.seconds) else plain]
        for option in (each for each in others if each.layout.codec != AUTO):  # which promises no size
            ladder += [option] * (option.size < _CLEARLY * ladder[-1].size)
        return ladder

    def existing(self, replica: Replica) -> Option:
        layout, compression = Layout.of(replica.manifest.layout), compression_of(replica.manifest)
        striping = stripes.Striping.of(replica.manifest.striping) if self.costs.profile.targets else None
        promised = self.costs.seconds(layout, compression, striping)
        seconds = self.costs.as_experienced(promised, exists=True)
        return Option(
            layout,
            replica.bytes,
            seconds,
            replica_id=replica.manifest.id,
            pinned=replica.pinned,
            compression=compression,
            disproved=seconds != promised,
            striping=striping,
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


class Recommender:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions, calibration = conditions, conditions.calibration
        self._budget, self._terms = conditions.budget, conditions.terms
        self._profile = StorageProfile(
            coefficients=list(conditions.model.coefficients),
            replica_striping=conditions.replica_striping.SerializeToString(),
            tile_cache_bytes=conditions.tile_cache_bytes,
            direct_threads=conditions.direct_threads,
            targets=conditions.targets,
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

    def _storage_of(self, dataset: Dataset) -> int | str | None:
        """Its host, or its device. None for the home's."""
        path = dataset.source.path
        return host_of(path.decode("latin-1")) if is_url(path) else self._conditions.other_devices.get(path)

    def _timed_by_storage(self, usages: Sequence[Usage]) -> dict[int | str | None, list[Dataset]]:
        """On each but the home's, the datasets whose reads took longest, with what those have shown."""
        found = defaultdict[int | str | None, list[Dataset]](list)
        timed = [usage for usage in usages if any(map(patterns.original_mean_seconds, usage.patterns))]
        for usage in sorted(timed, key=lambda usage: -sum(each.seconds for each in usage.patterns)):
            storage = self._storage_of(usage.dataset)
            if storage is not None and len(found[storage]) < _DATASETS_PER_FILE_SYSTEM:
                found[storage].append(self._costs(_as_stored(usage.dataset, None), usage).dataset)
        return found

    def _new_options(self, recommendation: Recommendation, layout: Layout) -> list[Option]:
        """With the tightest codec that no program would feel, and with tighter ones, for want of room."""
        if self._conditions.codec is not None:
            return [recommendation.option(layout, self._conditions.codec)]
        ladder, shortlist = recommendation.with_each_codec(layout), recommendation.shortlist
        least_gain, original = self._terms.least_gain, shortlist.original
        unfelt = [
            each.size
            for each in ladder
            if is_worth_reading(each, original)
            and shortlist.gain(each.seconds, ladder[0].seconds) < least_gain
            and shortlist.gain(original, each.seconds) >= least_gain
        ]
        return [each for each in ladder if CLEARLY_SMALLER * each.size <= min(unfelt, default=inf)]

    def _recommendation(
        self,
        usage: Usage,
        existing: Sequence[Replica],
        may_build: bool,
        details: SourceDetails | None,
        timed_by_storage: Mapping[int | str | None, Sequence[Dataset]],
    ) -> Recommendation:
        inspected = details.dataset if details else existing[0].manifest.dataset if existing else None
        dataset = _as_stored(usage.dataset, inspected)
        if (timed := timed_by_storage.get(self._storage_of(dataset))) and is_url(dataset.source.path):
            dataset.link.round_trip_seconds = median(each.link.round_trip_seconds for each in timed)
            # The best, since small reads hide it.
            dataset.link.bytes_per_second = max(each.link.bytes_per_second for each in timed)
        elif timed:
            dataset.storage_factor = median(each.storage_factor or 1 for each in timed)
        costs = self._costs(dataset, usage)
        refined = Usage(dataset=costs.dataset, patterns=usage.patterns, stored_share=usage.stored_share)
        shortlist = Shortlist(
            costs.original,
            programs=programs_of(usage.patterns),
            source=(dataset.source.path, dataset.source.size),
            allowance=self._conditions.max_size_ratio * _INDEX_SHARE * source_bytes(dataset)
            + _MANIFEST_BYTES,
        )
        recommendation = Recommendation(refined, costs, shortlist, details, self._conditions)
        shortlist.options += map(recommendation.existing, existing)
        if not may_build or not usage.patterns:
            return recommendation
        for layout in search.candidates(costs):
            for option in self._new_options(recommendation, layout):
                recommendation.add(option)
        return recommendation

    def recommend(
        self,
        usages: Sequence[Usage],
        replicas: Sequence[Replica],
        buildable: Set[bytes],
        details: Mapping[bytes, SourceDetails] = {},
        earlier: Mapping[bytes, Recommendation] = {},
    ) -> dict[bytes, Recommendation]:
        """All replicas compete for the budget, but only the datasets in `buildable` get new candidates.

        Keys are those of `dataset_key`. The options of an `earlier` result hold where there are no details.
        """
        existing = defaultdict(list)
        for replica in replicas:
            existing[dataset_key(replica.manifest.dataset)].append(replica)
        by_key = {key: Usage(dataset=held[0].manifest.dataset) for key, held in existing.items()}
        for usage in usages:
            key = dataset_key(usage.dataset)
            if key in buildable or (key in by_key and by_key[key].dataset.shape == usage.dataset.shape):
                by_key[key] = usage
        timed_by_storage = self._timed_by_storage(usages)
        recommendations = {
            key: earlier[key].undecided()
            if key in earlier and key not in details
            else self._recommendation(
                usage, existing[key], key in buildable, details.get(key), timed_by_storage
            )
            for key, usage in by_key.items()
        }
        for each in recommendations.values():
            each.uncrowded = len(each.shortlist.options)
        shortlists = [each.shortlist for each in recommendations.values()]
        choose(shortlists, self._terms)
        crowded = [
            (each, option)
            for each in recommendations.values()
            for option in each.shortlist.options
            if option.reason is Reason.NO_ROOM and option.replica_id is None
        ]
        if crowded and self._conditions.codec is None:
            for each, option in crowded:
                each.add(each.option(option.layout, RATIO))
            choose(shortlists, self._terms)
        return recommendations

    def best_whole(self, dataset: Dataset, usage: Usage, asked: Layout) -> Layout:
        costs = self._costs(_as_stored(dataset, None), usage)
        best = search.best_whole(costs, asked.order, asked.split_fields, bool(asked.codec))
        return best._replace(tile_order=asked.tile_order or best.tile_order, codec=asked.codec)

    def best_striping(self, dataset: Dataset, usage: Usage, layout: Layout) -> stripes.Striping | None:
        return self._costs(_as_stored(dataset, None), usage).best_striping(layout, Compression())
