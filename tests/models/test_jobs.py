from dataclasses import replace

import pytest

from sds.core import native
from sds.models import jobs, patterns
from sds.models.choice import Reason
from sds.models.recommender import Conditions, Recommender
from sds.models.targets import dataset_key
from sds.models.usages import absorb
from sds.proto import model_pb2 as pb
from sds.proto.array_pb2 import Box, Dataset, Layout, Source
from sds.proto.service_pb2 import Usage
from support.model import CALIBRATION, pattern

SHAPE = (512, 256, 512)
CONDITIONS = Conditions(
    CALIBRATION, CALIBRATION.models[0], pb.Striping(), {}, 1 << 40, 256 << 20, 100, least_gain=0.1
)


def dataset(path=b"/a.h5"):
    return Dataset(source=Source(path=path, size=1 << 28), shape=SHAPE, element_bytes=4)


def traced(reads, ranks, data=None, ranks_stood_for=1):
    """Each read is a rank, its start, its lengths, its seconds and those of the rest of its program."""
    usage = Usage()
    for rank, start, lengths, seconds, outside in reads:
        one = pattern(lengths, SHAPE, 1, seconds, moves=0, processes=ranks, rest_seconds=outside)
        one.key = native.pattern_key([(length, 1, 1) for length in lengths])
        for axis, first in zip(one.axes, start, strict=True):
            axis.first, axis.low, axis.high = first, first, first + axis.length
        jobs.note_rank(one, rank, ranks_stood_for)
        absorb(usage, data or dataset(), [one])
    return usage


def seen(*arguments, **options):
    jobs.see_as_jobs([usage := traced(*arguments, **options)])
    return usage


def lines(ranks, seconds, outside=0.0):
    return [(rank, (0, 16 * rank, 7), (512, 1, 1), seconds, outside) for rank in range(ranks)]


def reasons(usage, **conditions):
    recommender = Recommender(replace(CONDITIONS, **conditions))
    (found,) = recommender.recommend([usage], [], {dataset_key(usage.dataset)}).values()
    return {option.reason for option in found.shortlist.options}


def test_two_reads_of_each_rank_stay_two_patterns_and_so_do_unlike_reads_of_two_ranks():
    both = [(rank, (0, 9 * rank, 0), (512, n, 1), 1, 0) for rank in range(2) for n in (4, 7)]
    unlike = [(0, (0, 0, 0), (512, 256, 1), 1, 0), (1, (0, 0, 0), (1, 256, 512), 1, 0)]
    assert [len(seen(reads, 2).patterns) for reads in (both, unlike)] == [2, 2]


def test_jobs_of_two_sizes_are_two_patterns_whose_times_add_up():
    usage = traced(lines(4, 1.0), 4)
    absorb(usage, dataset(), traced(lines(8, 2.0), 8).patterns)
    jobs.see_as_jobs([usage])
    assert [(each.readers, each.job_seconds) for each in usage.patterns] == [(4, 1), (8, 2)]


def test_ranks_that_each_read_a_file_of_their_own_do_so_at_the_same_time():
    usages = [traced([read], 4, dataset(b"/%d.h5" % read[0])) for read in lines(4, 2.0)]
    jobs.see_as_jobs(usages)
    assert sum(usage.patterns[0].job_seconds for usage in usages) == pytest.approx(2)


def test_the_grid_of_ranks_is_found_also_from_a_sample():
    blocks = [(rank, (0, 64 * (rank // 2), 100 * (rank % 2)), (1, 64, 100), 1, 0) for rank in range(8)]
    (found,) = seen(blocks, 8).patterns
    assert [(axis.rank_places, axis.rank_step) for axis in found.axes] == [(1, 0), (4, 64), (2, 100)]
    assert patterns.name(found, SHAPE).endswith("over 8 ranks: sub-plane")
    (found,) = seen(lines(16, 1.0)[::5], 16, ranks_stood_for=4).patterns
    assert (found.reads, found.axes[1].rank_places, found.axes[1].rank_step) == (16, 16, 16)
    (found,) = seen([(r, (0, 9 * r, 7 * r), (512, 1, 1), 1, 0) for r in range(8)], 8).patterns
    assert not any(axis.rank_places for axis in found.axes)


def test_a_build_has_to_repay_itself_in_wall_time():
    assert Reason.BUILD in reasons(seen(lines(16, 0.5), 16), payback_runs=10)
    assert reasons(seen(lines(16, 0.05), 16), payback_runs=10) == {Reason.NO_PAYBACK}


def test_the_slowest_rank_decides_whether_a_saving_is_felt():
    one_slow = [*lines(16, 0.01, outside=10)[1:], lines(1, 2.0, outside=8)[0]]
    assert Reason.BUILD in reasons(seen(one_slow, 16))
    assert reasons(seen(lines(16, 0.2, outside=10), 16)) == {Reason.UNFELT}


def queued(tile, step, stripes=1):
    """The depth and the gaps that 15 other ranks add, each of which reads one row of a plane."""
    layout = Layout(order=(0, 1, 2), tile=tile, region=Box(start=(0, 0, 0), size=SHAPE))
    features = native.read_features(
        dataset().SerializeToString(),
        layout.SerializeToString(),
        [(0, 1, 1, 1), (0, 1, 1, 1), (0, 1, 512, 1)],
        pb.Striping(count=stripes, bytes=1 << 19).SerializeToString(),
        processes=16,
        rank_grid=step,
    )
    return features[pb.OTHERS_DEPTH], features[pb.OTHERS_GAPS]


def test_ranks_that_share_a_tile_queue_for_it_once():
    side_by_side = [(1, 0), (16, 1), (1, 0)]
    assert queued((1, 16, 512), side_by_side) == (0, 0)
    assert queued((1, 4, 512), side_by_side) == pytest.approx((6, 3), rel=0.4)  # 3 more tiles of 8 KiB


def test_ranks_contend_only_on_the_target_that_they_share():
    plane_each, every_fourth = [(16, 1), (1, 0), (1, 0)], [(16, 4), (1, 0), (1, 0)]
    assert queued((1, 16, 512), plane_each, stripes=16)[0] < 8  # only for the index
    assert queued((1, 16, 512), every_fourth, stripes=4)[0] >= 15 * 8
