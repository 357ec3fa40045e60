"""A recommendation as the message from which commands explain it."""

from math import inf

from sds.core.home.paths import replica_name
from sds.models import search
from sds.models.choice import Option
from sds.models.compression import source_bytes
from sds.models.recommender import Conditions, Recommendation
from sds.models.usages import with_pattern_names
from sds.models.verdicts import verdict_of, verdict_text
from sds.proto.array_pb2 import NONE
from sds.proto.service_pb2 import Assessment


def _add_candidate(assessment: Assessment, option: Option, reason: str) -> None:
    assessment.candidates.add(
        layout=option.layout.message(),
        bytes=option.size,
        seconds=option.seconds,
        build_seconds=option.build_seconds,
        replica_id="" if option.replica_id is None else replica_name(option.replica_id),
        chosen=option.chosen,
        reason=reason,
    )


def assessment(recommendation: Recommendation, conditions: Conditions, in_detail: bool) -> Assessment:
    """The candidates that lost, and the names of the patterns, come only `in_detail`."""
    costs, shortlist = recommendation.costs, recommendation.shortlist
    verdict = verdict_of(shortlist)
    result = Assessment(
        usage=recommendation.usage,
        original_seconds=shortlist.original,
        verdict=verdict,
        verdict_text=verdict_text(verdict, shortlist, conditions.terms, source_bytes(costs.dataset)),
        predicted_original=costs.predicted_original,
    )
    for option in shortlist.options:
        if in_detail or option.chosen:
            _add_candidate(result, option, option.reason.value)
    if not in_detail:
        return result
    with_pattern_names(result.usage)
    listed = {option.layout for option in shortlist.options}
    for layout in search.transpositions(costs) if costs.reads else []:
        if layout not in listed:
            _add_candidate(
                result, recommendation.option(layout, NONE), "a plain transposition, for comparison"
            )
    held = [
        costs.predicted(o.layout, o.compression, o.striping)
        for o in shortlist.options
        if o.replica_id is not None
    ]
    fastest = (min((each[index] for each in held), default=inf) for index in range(len(shortlist.original)))
    result.predicted_replica.extend(seconds if seconds < inf else 0 for seconds in fastest)
    return result
