"""Decisions on cases that are too large, or too dependent on time, to be run."""

from dataclasses import replace

import pytest

from sds.core.planning.shapes import Means
from sds.models import assessments
from sds.models.choice import Reason
from sds.models.compression import Compression, SourceDetails
from sds.models.downloads import download_notes
from sds.models.programs import note_program
from sds.models.recommender import Conditions, Recommender
from sds.models.targets import dataset_key
from sds.models.usages import absorb
from sds.proto.array_pb2 import NONE, RATIO, SPEED, Dataset, Source
from sds.proto.model_pb2 import REPLICA_OPENS, Striping
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Assessment, Replica, Usage
from sds.proto.trace_pb2 import Trace
from support.model import CALIBRATION, COEFFICIENTS, pattern

SHAPE = (500, 256, 512)
CONDITIONS = Conditions(
    CALIBRATION, CALIBRATION.models[0], Striping(), {}, 1 << 40, 256 << 20, 100, 2, least_gain=0.1
)


def dataset(shape=SHAPE, path=b"/data/a.h5", **storage):
    return Dataset(
        source=Source(path=path, size=1 << 28),
        shape=shape,
        element_bytes=4,
        chunk_cache_bytes=1 << 20,
        **storage,
    )


MAPS = dataset(chunk=(1, 256, 512), filters=[1])


def recommend(data, *patterns, replicas=(), others=(), **conditions):
    conditions = replace(CONDITIONS, **conditions)
    usages = [Usage(dataset=data, patterns=patterns), *others]
    (found,) = Recommender(conditions).recommend(usages, replicas, {dataset_key(data)}).values()
    return found, assessments.assessment(found, conditions, in_detail=True)


def built(found):
    (option,) = found.to_build
    return Replica(
        manifest=Manifest(id=1, dataset=found.usage.dataset, layout=option.layout.message()),
        bytes=option.size,
    )


def test_a_whole_read_of_a_narrow_table_gets_blocks_of_rows():
    shape = (1_000_000, 40)
    table = dataset(shape, chunk=(1_000_000, 10), filters=[32000])
    (option,) = recommend(table, pattern(shape, shape, reads=3, visitors=3))[0].to_build
    assert (option.layout.order, option.layout.tile[1]) == ((0, 1), 40)


@pytest.mark.parametrize(
    "storage", [{}, {"chunk": (50, 64, 64), "filters": [1]}, {"chunk": (1, 256, 512), "filters": [1]}]
)
def test_no_listed_layout_beats_the_choice(storage):
    stations, maps = pattern((500, 1, 1), SHAPE, reads=2), pattern((1, 256, 512), SHAPE, reads=500)
    stations.pieces, maps.axes[0].steps, maps.axes[0].step = 200, 499, 1
    found, assessment = recommend(dataset(**storage), pattern((500, 1, 1), SHAPE), stations, maps)
    assert found.to_build
    assert sum(found.shortlist.seconds()) <= 1.03 * min(sum(each.seconds) for each in assessment.candidates)


def traced(*runs):
    """Each run is its other seconds, and its patterns by the name of their variable. Gives those of `a`."""
    usage = Usage()
    for rest, reads in runs:
        trace = Trace(startup_seconds=rest + sum(each.seconds for each in reads.values()))
        for name, each in reads.items():
            trace.activities.add(dataset=Dataset(name=name.encode()), patterns=[each])
        note_program([trace])
        absorb(usage, MAPS, trace.activities[0].patterns)
    return usage.patterns


def series(seconds):
    return pattern((500, 1, 1), SHAPE, seconds=seconds, key=1)


@pytest.mark.parametrize("other", [pattern((1, 256, 512), SHAPE, seconds=0.002, key=2), series(1)])
def test_each_program_is_judged_by_itself(other):
    found, assessment = recommend(MAPS, *traced((0.2, {"a": series(1)}), (800, {"a": other})))
    assert found.to_build and "the program that gains most" in assessment.verdict_text
    assert "instead of 1.2 s" in assessment.verdict_text
    assert not recommend(MAPS, *traced((800, {"a": other})))[0].to_build


def test_variables_that_take_equally_long_are_judged_together():
    twenty = {name: series(1) for name in "abcdefghijklmnopqrst"}
    assert recommend(MAPS, *traced((5, twenty)))[0].to_build
    assert not recommend(MAPS, *traced((5, {"a": series(1), "b": series(19)})))[0].to_build


@pytest.mark.parametrize(("rest", "codec"), [(5, RATIO), (0.05, SPEED), (0, NONE)])
def test_the_tightest_codec_that_the_program_would_not_feel(rest, codec):
    samples = {SPEED: Compression(0.7, 2e-9), RATIO: Compression(0.4, 2e-7)}
    usage = Usage(dataset=MAPS, patterns=traced((rest, {"a": series(1)})))
    key, details = dataset_key(MAPS), SourceDetails(MAPS, samples)
    (found,) = Recommender(CONDITIONS).recommend([usage], [], {key}, {key: details}).values()
    assert [each.layout.codec for each in found.to_build] == [codec]


def test_a_replica_larger_than_its_source_needs_a_large_gain_and_is_announced():
    small = dataset(chunk=(1, 256, 512), filters=[1], stored_bytes=1 << 26)
    small.source.size = 1 << 26
    found, assessment = recommend(small, *traced((1, {"a": series(1)})), max_size_ratio=1)
    assert found.to_build and "more than their source's 64 MiB" in assessment.verdict_text
    found, assessment = recommend(small, *traced((5, {"a": series(1)})), max_size_ratio=1)
    assert (found.to_build, assessment.verdict) == ([], Assessment.TOO_LARGE)


def test_a_build_with_no_scratch_files_needs_only_room_for_its_replica():
    def verdict(room, memory):
        return recommend(MAPS, series(1), room=room * (250 << 20), means=Means(2, memory))[1].verdict

    assert verdict(1.1, 256 << 20) == verdict(2.1, 16 << 20) == Assessment.BUILD
    assert verdict(0.4, 256 << 20) == verdict(1.1, 16 << 20) == Assessment.NO_ROOM_TO_BUILD


def test_a_contiguous_dataset_that_is_read_whole_gets_no_copy():
    found, assessment = recommend(dataset(), pattern(SHAPE, SHAPE, seconds=100))
    assert all(option.seconds == found.shortlist.original for option in found.shortlist.options)
    assert assessment.verdict == Assessment.ORIGINAL_IS_GOOD


def test_many_scattered_series_get_small_tiles_though_the_cache_could_hold_large_ones():
    shape = (400, 180, 360)
    (option,) = recommend(dataset(shape), pattern((400, 1, 1), shape, reads=1000, seconds=1))[0].to_build
    assert option.layout.tile[0] == 400 and option.layout.tile[1] * option.layout.tile[2] < 100


def test_a_program_that_spends_its_time_elsewhere_gets_no_replica():
    assert recommend(MAPS, pattern((500, 1, 1), SHAPE, seconds=2, rest_seconds=15))[0].to_build
    found, assessment = recommend(MAPS, pattern((500, 1, 1), SHAPE, seconds=2, rest_seconds=19))
    assert (found.to_build, assessment.verdict) == ([], Assessment.TIME_GOES_ELSEWHERE)
    assert "spend their time elsewhere" in assessment.verdict_text


@pytest.mark.parametrize("seconds", [1e-3, 1e-2, 1])
def test_an_array_smaller_than_a_tile_gets_no_replica_however_long_its_reads_were_held_up(seconds):
    times, reads = dataset((9, 12), chunk=(1, 512)), pattern((1, 12), (9, 12), 9, seconds)
    times.element_bytes, reads.axes[0].steps, reads.axes[0].step = 8, 8, 1
    found, assessment = recommend(times, reads, payback_runs=1e6)
    assert (found.to_build, assessment.verdict) == ([], Assessment.ORIGINAL_IS_GOOD)


def test_opening_a_replica_is_in_the_prediction():
    def seconds(visitors):
        found = recommend(MAPS, pattern((500, 1, 1), SHAPE, visitors=visitors))[0]
        return found.to_build[0].seconds[0]

    assert seconds(10) - seconds(1) == pytest.approx(9 * COEFFICIENTS[REPLICA_OPENS], rel=0.05)


@pytest.mark.parametrize(
    ("trial", "stays"),
    [
        ({"trial_reads": 10, "trial_redirected": 10, "trial_seconds": 0.1}, True),
        ({"trial_reads": 1, "trial_redirected": 1, "trial_seconds": 5}, True),
        ({"trial_reads": 10, "trial_redirected": 10, "trial_seconds": 2}, False),
        ({"trial_reads": 10, "trial_seconds": 1}, False),
    ],
    ids=["faster", "too few to tell", "no faster", "declined"],
)
def test_a_replica_that_proves_no_gain_goes_and_is_not_built_again(trial, stays):
    first = recommend(MAPS, pattern((500, 1, 1), SHAPE, seconds=2))[0]
    (promise,) = first.promised_speedups().values()
    tried = pattern((500, 1, 1), SHAPE, seconds=2, promised_speedup=promise, **trial)
    again = recommend(MAPS, tried, replicas=[built(first)])[0]
    assert (again.shortlist.options[0].reason, again.to_build) == (
        Reason.KEEP if stays else Reason.DISPROVED,
        [],
    )
    assert bool(recommend(MAPS, tried)[0].to_build) == stays


def test_slow_sources_beside_a_fast_home_are_a_reason_to_build():
    slow = pattern((1, 256, 512), SHAPE, seconds=0.5)
    elsewhere = {b"/data/a.h5": 7, b"/data/b.h5": 7}
    assert not recommend(dataset(), slow)[0].to_build
    assert built(recommend(dataset(), slow, other_devices=elsewhere)[0]).manifest.dataset.storage_factor > 20

    hinted, neighbour = pattern((1, 256, 512), SHAPE, declared=True), dataset(path=b"/data/b.h5")
    assert not recommend(dataset(), hinted, other_devices=elsewhere)[0].to_build
    others = [Usage(dataset=neighbour, patterns=[slow])]
    assert recommend(dataset(), hinted, others=others, other_devices=elsewhere)[0].to_build


def test_a_hosts_bandwidth_comes_from_the_traces_and_holds_for_its_other_datasets():
    def remote(name):
        return dataset(path=b"https://host/" + name, link={"round_trip_seconds": 0.03})

    plane_bytes, hinted = 256 * 512 * 4, pattern((1, 256, 512), SHAPE, declared=True)
    for rate in 1e6, 1e7:
        traced = pattern((1, 256, 512), SHAPE, reads=1, seconds=0.03 + plane_bytes / rate)
        others = [Usage(dataset=remote(b"b.h5"), patterns=[traced])]
        for found, _ in recommend(remote(b"a.h5"), traced), recommend(remote(b"a.h5"), hinted, others=others):
            assert found.usage.dataset.link.bytes_per_second == pytest.approx(rate, rel=0.2)
    (note,) = download_notes([(found.usage.dataset, found.to_build[0].layout)], "Downloading")
    assert note.startswith("Downloading about 250 MiB from https://host, where reads have had about 30 ms a")
    assert not recommend(dataset(), hinted)[0].to_build
