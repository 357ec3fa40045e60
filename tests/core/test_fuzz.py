import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from sds.core import native
from sds.proto.array_pb2 import RATIO, SPEED
from sds.proto.replica_pb2 import Manifest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.xdist_group("sanitized")


@pytest.fixture(scope="module")
def build():
    build = ROOT / "build" / "fuzz"
    configure = [
        "cmake",
        "-G",
        "Ninja",
        "-S",
        ROOT,
        "-B",
        build,
        "-DSDS_FUZZ=ON",
        f"-DPython_EXECUTABLE={sys.executable}",
    ]
    subprocess.run(configure, check=True)
    subprocess.run(["cmake", "--build", build, "-j", "2"], check=True)
    return build


def test_each_call_into_the_env_fails_in_turn(site, build):
    served, failed = map(int, site.plain([build / "failing_env", site.folder / "homes"]).stdout.split())
    assert served > 3 and failed > 20


def test_damaged_routes_manifests_indexes_and_tiles_trip_no_sanitizer(site, maps, build):
    """For a longer run, set SDS_FUZZ_ROUNDS and SDS_FUZZ_SEED."""
    table = site.folder / "table.h5"
    with h5py.File(table, "w") as file:
        file["data"] = np.rec.fromarrays(
            [np.arange(3000) * 7 % 1001, np.arange(3000, dtype="f4")], names="a,b"
        )
    layout = {"order": (2, 0, 1), "tile": (20, 30, 45)}
    wanted = [
        (maps, "data", layout),
        (maps, "data", layout | {"codec": RATIO}),
        (table, "data", {"sort_by": b"a", "codec": SPEED}),
    ]
    rounds, seed = os.environ.get("SDS_FUZZ_ROUNDS", "8000"), os.environ.get("SDS_FUZZ_SEED", "1")
    for replica in site.replicate(*wanted, ranks=2):
        source = Manifest.FromString(native.read_manifest(replica)).dataset.source
        route = site.home.routes / native.route_name(source.SerializeToString())
        output = site.plain([build / "fuzz_parsers", replica, route, rounds, seed], timeout=None).stdout
        accepted, refused = map(int, output.split())
        assert min(accepted, refused) > int(rounds) // 50
