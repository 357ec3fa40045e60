"""Decides which replicas there should be, and says why."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod

from sds.core.home import replica_name
from sds.core.wording import seconds_text, size_text
from sds.models import patterns, search, smart_io
from sds.models.choice import MIN_SPEEDUP, Case, Option, Reason, choose
from sds.models.demand import Compression, Demand, Site
from sds.models.layouts import Layout
from sds.proto.array_pb2 import AUTO, RATIO, Codec, Dataset
from sds.proto.model_pb2 import Calibration, Model
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Assessment, Replica, Usage
from sds.server.catalog import dataset_key
from sds.server.settings import Settings
from sds.server.storage import Storage

_DECODE_SECONDS_PER_BYTE = {AUTO: 0.5e-9, RATIO: 1e-9}  # before a job has measured it
_CLEARLY = 0.9


@dataclass
class Advice:
    """For one dataset."""

    usage: Usage
    demand: Demand
    case: Case

    @property
    def to_build(self) -> list[Option]:
        return [option for option in self.case.options if option.reason is Reason.BUILD]

    def offer(self, option: Option) -> None:
        if option.layout not in [known.layout for known in self.case.options]:
            self.case.options.append(option)

    def compressed(self, option: Option, codec: Codec.ValueType) -> Option:
        """Until a replica shows better, the data is taken to shrink as in the source, or else by half."""
        dataset = self.usage.dataset
        in_source = (
            dataset.stored_bytes / (prod(dataset.shape) * dataset.element_bytes) if dataset.filters else 0.5
        )
        compression = Compression(self.usage.stored_share or in_source, _DECODE_SECONDS_PER_BYTE[codec])
        return _option(self.demand, search.compressed(self.demand, option.layout, codec), compression)


def compression_of(manifest: Manifest) -> Compression:
    if not manifest.layout.codec:
        return Compression()
    plain = prod(manifest.layout.region.size) * manifest.dataset.element_bytes
    return Compression(max(1, sum(manifest.subfile_bytes)) / plain, manifest.decode_seconds_per_byte)


def with_pattern_names(usage: Usage) -> Usage:
    usage.pattern_names[:] = [patterns.name(pattern, usage.dataset.shape) for pattern in usage.patterns]
    return usage


class Recommender:
    """Made for one evaluation."""

    def __init__(
        self, calibration: Calibration, model: Model, settings: Settings, storage: Storage, budget: int
    ) -> None:
        self._settings, self._storage, self._budget = settings, storage, budget
        self._site = Site(
            coefficients=list(model.coefficients),
            replica_striping=storage.replica_striping.SerializeToString(),
            tile_cache_bytes=settings.tile_cache,
            optimized_chunk_bytes=smart_io.optimized_chunk_size(
                calibration.bytes_per_second, 0, calibration.seek_seconds
            ),
            build_bytes_per_second=calibration.build_bytes_per_second,
        )

    def demand(self, usage: Usage) -> Demand:
        dataset = usage.dataset
        if not dataset.stored_bytes:  # a trace does not say, and opening every source would be slow
            dataset.stored_bytes = min(dataset.source.size, prod(dataset.shape) * dataset.element_bytes)
        striping = self._storage.striping(dataset.source.path).SerializeToString()
        return Demand(dataset, usage.patterns, self._site, striping, self._budget)

    def _advice(self, usage: Usage, existing: Sequence[Replica], may_build: bool) -> Advice:
        demand = self.demand(usage)
        case = Case(demand.original)
        for replica in existing:
            layout = Layout.of(replica.manifest.layout)
            compression = compression_of(replica.manifest)
            seconds = demand.seconds(layout, compression)
            case.options.append(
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
        advice = Advice(usage, demand, case)
        for layout in search.candidates(demand) if may_build and usage.patterns else []:
            option = _option(demand, layout)
            if (
                not layout.sort_by
                and prod(layout.tile) * demand.element_bytes >= search.MIN_COMPRESSED_TILE_BYTES
            ):
                lighter = advice.compressed(option, AUTO)
                option = lighter if sum(lighter.seconds) < _CLEARLY * sum(option.seconds) else option
            advice.offer(option)
        return advice

    def advise(
        self, usages: Sequence[Usage], replicas: Sequence[Replica], buildable: set[bytes]
    ) -> list[Advice]:
        """All replicas compete for the budget, but only the datasets with these keys get new candidates."""
        existing = defaultdict(list)
        for replica in replicas:
            existing[dataset_key(replica.manifest.dataset)].append(replica)
        by_key = {key: Usage(dataset=held[0].manifest.dataset) for key, held in existing.items()}
        for usage in usages:
            key = dataset_key(usage.dataset)
            if key in buildable or (key in by_key and by_key[key].dataset.shape == usage.dataset.shape):
                by_key[key] = usage
        self._storage.stripings(usage.dataset.source.path for usage in by_key.values())  # in few calls
        advice = [
            self._advice(usage, existing.get(key, ()), key in buildable) for key, usage in by_key.items()
        ]
        cases = [each.case for each in advice]
        choose(cases, self._budget, self._settings.payback_runs)
        crowded = [
            (each, o)
            for each in advice
            for o in each.case.options
            if o.reason is Reason.NO_ROOM and o.replica_id is None
        ]
        for each, option in crowded:
            each.offer(each.compressed(option, RATIO))
        if crowded:
            choose(cases, self._budget, self._settings.payback_runs)
        return advice

    def _verdict(self, case: Case) -> str:
        before, after = sum(case.original), sum(case.seconds())
        reasons = {option.reason for option in case.options}
        if not case.original:
            return "no reads of it have been traced lately"
        if Reason.BUILD in reasons or (after < before and Reason.NO_ROOM not in reasons):
            action = "build" if Reason.BUILD in reasons else "keep what there is"
            return (
                f"{action}: the traced reads would take {seconds_text(after)} instead of "
                f"{seconds_text(before)}"
            )
        if Reason.NO_ROOM in reasons:
            return f"a replica would help, but does not fit in the budget of {size_text(self._budget)}"
        if Reason.TOO_DEAR in reasons:
            return (
                "the reads took too little time for a build to repay itself in "
                f"{self._settings.payback_runs:g} runs"
            )
        return f"the original is good: no layout is predicted to be {MIN_SPEEDUP:g} times as fast"

    def assessment(self, advice: Advice, with_transpositions: bool) -> Assessment:
        demand, case = advice.demand, advice.case
        result = Assessment(
            usage=with_pattern_names(advice.usage),
            original_seconds=case.original,
            verdict=self._verdict(case),
            predicted_original=demand.predicted_original,
        )
        for option in case.options:
            result.candidates.append(_candidate(option))
        if with_transpositions and case.original:
            listed = {option.layout for option in case.options}
            for layout in search.transpositions(demand) if demand.reads else []:
                if layout not in listed:
                    result.candidates.append(
                        _candidate(_option(demand, layout), "a plain transposition, for comparison")
                    )
            held = [
                demand.predicted(option.layout, option.compression)
                for option in case.options
                if option.replica_id is not None
            ]
            fastest = [
                min(each[index] for each in held) if held else inf for index in range(len(case.original))
            ]
            result.predicted_replica.extend(seconds if seconds < inf else 0 for seconds in fastest)
        return result

    def best_whole(self, dataset: Dataset, usage: Usage, asked: Layout) -> Layout:
        demand = self.demand(Usage(dataset=dataset, patterns=usage.patterns))
        best = search.best_whole(demand, asked.order, asked.split_fields, bool(asked.codec))
        return best._replace(tile_order=asked.tile_order or best.tile_order, codec=asked.codec)


def _option(demand: Demand, layout: Layout, compression: Compression = Compression()) -> Option:  # noqa: B008
    size = layout.stored_bytes(demand.element_bytes, compression.stored_share)
    return Option(
        layout,
        size,
        demand.seconds(layout, compression),
        demand.build_seconds(layout),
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
