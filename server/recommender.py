"""Decides which replicas there should be, and says why."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod

from sds.core.home import replica_name
from sds.core.wording import seconds_text, size_text
from sds.models import patterns, search, smart_io
from sds.models.choice import MIN_SPEEDUP, Case, Option, Reason, choose
from sds.models.demand import Demand, Site
from sds.models.layouts import Layout
from sds.proto.array_pb2 import Dataset
from sds.proto.model_pb2 import Calibration, Model
from sds.proto.service_pb2 import Assessment, Replica, Usage
from sds.server.catalog import dataset_key
from sds.server.settings import Settings
from sds.server.storage import Storage


@dataclass
class Advice:
    """For one dataset."""

    usage: Usage
    demand: Demand
    case: Case

    @property
    def to_build(self) -> list[Option]:
        return [option for option in self.case.options if option.reason is Reason.BUILD]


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
            case.options.append(
                Option(layout, replica.bytes, demand.seconds(layout), 0, replica.manifest.id, replica.pinned)
            )
        if may_build and usage.patterns:
            known = {option.layout for option in case.options}
            case.options += [
                _option(demand, layout) for layout in search.candidates(demand) if layout not in known
            ]
        return Advice(usage, demand, case)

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
        advice = [
            self._advice(usage, existing.get(key, ()), key in buildable) for key, usage in by_key.items()
        ]
        choose([each.case for each in advice], self._budget, self._settings.payback_runs)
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
            for layout in search.transpositions(demand):
                if layout not in listed:
                    result.candidates.append(
                        _candidate(_option(demand, layout), "a plain transposition, for comparison")
                    )
            held = [
                demand.predicted(option.layout) for option in case.options if option.replica_id is not None
            ]
            fastest = [
                min(each[index] for each in held) if held else inf for index in range(len(case.original))
            ]
            result.predicted_replica.extend(seconds if seconds < inf else 0 for seconds in fastest)
        return result

    def best_whole(self, dataset: Dataset, usage: Usage, order: Sequence[int]) -> Layout:
        demand = self.demand(Usage(dataset=dataset, patterns=usage.patterns))
        return search.best_whole(demand, tuple(order))


def _option(demand: Demand, layout: Layout) -> Option:
    return Option(
        layout,
        layout.stored_bytes(demand.element_bytes),
        demand.seconds(layout),
        demand.build_seconds(layout),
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
