"""The choice of a replica's striping, with a model of disks that seek."""

from dataclasses import replace

from sds.models import stripes
from sds.models.layouts import Layout
from sds.models.recommender import Conditions, Recommender
from sds.models.stripes import Striping
from sds.models.targets import dataset_key
from sds.proto import model_pb2 as pb
from sds.proto.array_pb2 import ROW_MAJOR, Dataset, Source
from sds.proto.replica_pb2 import Manifest
from sds.proto.service_pb2 import Replica, Usage
from support.model import CALIBRATION, COEFFICIENTS, pattern

MIB = 1 << 20
SHAPE = (1024, 1024, 4096)
DATA = Dataset(source=Source(path=b"/a.h5", size=16 << 30), shape=SHAPE, element_bytes=4)
USUAL = Striping(2, MIB)
SEEK, ROW = 8e-3, 4096 / 250e6
DISKS = {
    **dict.fromkeys([pb.BLOCK_DEPTH, pb.OTHERS_DEPTH], ROW),
    **dict.fromkeys([pb.SOURCE_GAPS, pb.REPLICA_WAITS, pb.TARGET_GAPS, pb.OTHERS_GAPS], SEEK),
}
MODEL = pb.Model(coefficients=[DISKS.get(feature, each) for feature, each in enumerate(COEFFICIENTS)])
CONDITIONS = Conditions(CALIBRATION, MODEL, USUAL.message(), {}, 1 << 40, 256 * MIB, 100, targets=16)


def recommend(reads, replicas=(), **conditions):
    usage = Usage(dataset=DATA, patterns=[reads])
    recommender = Recommender(replace(CONDITIONS, **conditions))
    return recommender.recommend([usage], replicas, {dataset_key(DATA)})[dataset_key(DATA)]


def planes(ranks=1):
    return pattern((1024, 1024, 1), SHAPE, processes=ranks)


def test_a_lone_reader_gets_small_stripes_and_many_ranks_get_larger_ones():
    (alone,), (together,) = (recommend(planes(ranks)).to_build for ranks in (1, 64))
    assert alone.striping.size < MIB < together.striping.size
    assert min(alone.striping.stripes, together.striping.stripes) > USUAL.stripes


def test_a_stride_that_the_count_divides_gets_a_prime_count():
    cubes = Layout((0, 1, 2), (32, 128, 256), ROW_MAJOR, (0, 0, 0), SHAPE)  # a row of 16 tiles of 4 MiB
    usage = Usage(dataset=DATA, patterns=[planes()])
    assert Recommender(CONDITIONS).best_striping(DATA, usage, cubes).stripes == 13


def test_reads_that_no_striping_speeds_up_keep_the_usual_one():
    (option,) = recommend(pattern((1024, 1, 1), SHAPE)).to_build
    assert option.striping == USUAL


def test_a_file_system_without_stripes_gets_none():
    (option,) = recommend(planes(), targets=0).to_build
    assert option.striping is None


def test_an_existing_replica_is_predicted_with_its_own_striping():
    (option,) = recommend(planes()).to_build

    def seconds(striping):
        manifest = Manifest(id=1, dataset=DATA, layout=option.layout.message(), striping=striping.message())
        return recommend(planes(), [Replica(manifest=manifest, bytes=1)]).shortlist.options[0].seconds[0]

    assert seconds(option.striping) == option.seconds[0] < seconds(Striping(1, MIB)) / 1.3


def test_a_small_replica_gets_no_stripes_that_would_stay_empty():
    found = stripes.candidates(USUAL, targets=500, replica_bytes=3 * MIB)
    assert found[0] == USUAL and max(each.stripes for each in found) == 6
