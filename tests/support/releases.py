"""Sites that run a released commit, as `make test` has built it.

Identities hold inodes and ctimes, so a home of that release cannot be stored, and is made by its own code.
"""

import os
import subprocess
from pathlib import Path

import pytest

from support.model import CALIBRATION
from support.site import Site, python

ROOT = Path(__file__).parents[2]
COMMITS = (ROOT / "tests" / "released-commits.txt").read_text().split()
_CALIBRATE = """
    from sds.core.home import Home
    from sds.proto.model_pb2 import Calibration, Feature
    from sds.server import catalog

    assert catalog.__file__.startswith(os.environ["PYTHONPATH"])
    calibration = Calibration.FromString(bytes.fromhex(sys.argv[1]))
    del calibration.models[0].coefficients[len(Feature.keys()) :]
    (home := Home.from_environment()).create()
    opened = catalog.Catalog(home.catalog)
    opened.calibration.put(catalog.ONLY, calibration)
    opened.close()
"""


def _installed(commit):
    folder = ROOT / "build" / "released" / commit
    if folder.is_dir():
        return folder
    known = subprocess.run(["git", "cat-file", "-e", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True)
    reason = (
        f"this checkout lacks the commit {commit}" if known.returncode else f"`make test` builds {folder}"
    )
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def then_and_now(folder, commit):
    """Two sites with one home, which the release has made and calibrated."""
    old, new = Site(folder, calibrated=False), Site(folder, calibrated=False)
    old.environment["PYTHONPATH"] = str(_installed(commit))
    old.lenient = []  # it does not know those settings
    old.plain(python(_CALIBRATE, CALIBRATION.SerializeToString().hex()))
    return old, new
