import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Before the server's code is imported. The tests' files are on a local disk, whose timestamps tick finely.
os.environ["SDS_TEST_SETTLE_SECONDS"] = "0.1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin for 80 ms in each program that a test starts
# Tests share the cores, where a rank that spins keeps the one that it waits for from running.
os.environ["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = os.environ["MPIR_CVAR_POLLS_BEFORE_YIELD"] = "1"
os.environ["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "256"

from sds.core import native
from support.data import SERIES_LAYOUT, write_maps
from support.site import Site

if native.is_only_in_memory(Path(tempfile.gettempdir()).stat().st_dev):  # files there get no replicas
    tempfile.tempdir = "/var/tmp"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(scope="session")
def _replicated_maps(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("maps"))
    path = write_maps(site.folder / "maps.h5")
    site.replicate((path, "data", SERIES_LAYOUT), ranks=2)
    return site, path


@pytest.fixture
def maps(_replicated_maps):
    """A source that tests must not change. It is old enough for a job to start at once."""
    return _replicated_maps[1]


@pytest.fixture
def served(_replicated_maps, tmp_path):
    """A site with a replica of `maps`."""
    shutil.copytree(_replicated_maps[0].home.root, tmp_path / "home")
    return Site(tmp_path, calibrated=False)


@pytest.fixture
def uncalibrated(tmp_path):
    return Site(tmp_path, calibrated=False)
