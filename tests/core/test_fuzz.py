import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_damaged_routes_manifests_and_indexes_trip_no_sanitizer(site, maps):
    """For a longer run, set SDS_FUZZ_ROUNDS and SDS_FUZZ_SEED."""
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
    (replica,) = site.replicate((maps, "data", {"order": (2, 0, 1), "tile": (20, 30, 45)}), ranks=2)
    (route,) = site.home.routes.iterdir()
    rounds, seed = os.environ.get("SDS_FUZZ_ROUNDS", "40000"), os.environ.get("SDS_FUZZ_SEED", "1")
    output = site.plain([build / "fuzz_parsers", replica, route, rounds, seed], timeout=None).stdout
    accepted, refused = map(int, output.split())
    assert min(accepted, refused) > int(rounds) // 20
