import sys

import numpy as np
import pytest

from sds.models import regression
from sds.proto.model_pb2 import SOURCE_BYTES, Calibration
from support.model import COEFFICIENTS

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


def test_its_reads_show_the_cost_of_a_byte_through_noise(site):
    """The reads are the real ones. Their times are a known model's, so that the machine's load has no say."""
    site.plain([sys.executable, "-c", CALIBRATE])
    measurements = Calibration.FromString((site.folder / "measured").read_bytes()).measurements
    exact, rng = regression.predict(COEFFICIENTS, measurements), np.random.default_rng(0)
    for _ in range(20):
        for measurement, seconds in zip(measurements, exact, strict=True):
            measurement.seconds = seconds * rng.lognormal(0, 0.3)
        fitted = regression.fit("extended", measurements)
        assert fitted[SOURCE_BYTES] == pytest.approx(COEFFICIENTS[SOURCE_BYTES], rel=0.5)
