import sys

import numpy as np
import pytest

from sds.models import regression
from sds.proto.model_pb2 import BLOCK_DEPTH, SOURCE_BYTES, STREAMED_DEPTH, Calibration
from support.model import COEFFICIENTS
from support.site import Site

CALIBRATE = """
from pathlib import Path
from mpi4py import MPI
from sds.proto.model_pb2 import Striping
from sds.reorganizers import calibration
from sds.reorganizers.team import Team

calibration._SECONDS = 1e9
team = Team(MPI.COMM_WORLD, 1 << 28, False, Path("progress"), 1, 1e9)
measured = calibration.calibrate(team, Path(), Striping(count=1, bytes=1 << 20))
Path("measured").write_bytes(measured.SerializeToString())
"""


@pytest.fixture(scope="module")
def measurements(tmp_path_factory):
    """The reads are the real ones. Tests give them a known model's times, so that the load has no say."""
    site = Site(tmp_path_factory.mktemp("calibration"), calibrated=False)
    site.plain([sys.executable, "-c", CALIBRATE])
    return Calibration.FromString((site.folder / "measured").read_bytes()).measurements


def test_its_reads_show_what_streaming_saves(measurements):
    truth = np.array(COEFFICIENTS)
    truth[STREAMED_DEPTH] = 0.6 * truth[BLOCK_DEPTH]
    for measurement, seconds in zip(measurements, regression.predict(truth, measurements), strict=True):
        measurement.seconds = seconds
    best = regression.fit_all(measurements)[0]
    assert best.coefficients[STREAMED_DEPTH] == pytest.approx(truth[STREAMED_DEPTH], rel=0.05)
    assert best.r_squared > 0.99


def test_its_reads_show_the_cost_of_a_byte_through_noise(measurements):
    exact, rng = regression.predict(COEFFICIENTS, measurements), np.random.default_rng(0)
    for _ in range(20):
        for measurement, seconds in zip(measurements, exact, strict=True):
            measurement.seconds = seconds * rng.lognormal(0, 0.3)
        fitted = regression.fit("extended", measurements)
        assert fitted[SOURCE_BYTES] == pytest.approx(COEFFICIENTS[SOURCE_BYTES], rel=0.5)
