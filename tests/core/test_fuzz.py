import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest

from sds.core import native
from sds.core.arrays.hdf5 import describe
from sds.proto.array_pb2 import RATIO, SPEED, Datasets
from sds.proto.replica_pb2 import Manifest
from support.originals import BLOCKED_FILTERS, DECODED_FILTERS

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


def test_every_kind_of_storage_conforms(site, build):
    headers = "".join(path.read_text() for path in (ROOT / "core/src/storage").iterdir())
    passed = site.plain([build / "storage_conformance", site.folder]).stdout.split()
    passed.append("RemoteObject")  # which needs a Python, and has test_remote.py
    assert set(passed) == set(re.findall(r"class (\w+) final : public Storage", headers)) != set()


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


@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_damaged_sources_trip_no_sanitizer(site, build, version):
    """For a longer run, set SDS_FUZZ_ROUNDS and SDS_FUZZ_SEED."""
    values = np.arange(60 * 50, dtype="i4").reshape(60, 50) // 7
    with h5py.File(site.folder / "a.h5", "w", libver=version, userblock_size=512) as file:
        file["contiguous"] = values
        early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        file.create_dataset("implicit", data=values, chunks=(30, 25), dcpl=early)
        for most in None, (None, 50), (None, None):
            for chunk, gzip in ((60, 50), 1), ((20, 25), None), ((1, 2), 1):
                options = {"chunks": chunk, "maxshape": most, "compression": gzip}
                file.create_dataset(str(options), data=values, **options)
        paged = file.create_dataset("paged", (200_000,), "u1", chunks=(1,), maxshape=(None,))
        paged[:: 200_000 // 12 | 1] = 1
        for name, options in DECODED_FILTERS.items():
            file.create_dataset(name, data=values, chunks=(21, 25), **options)
        for name, options in BLOCKED_FILTERS.items():
            file.create_dataset(name, data=np.resize(values, (67, 500)), chunks=(67, 500), **options)
        arrays = [describe(h5py, data.id) for data in file.values()]
    for array in arrays:
        array.source.size = (site.folder / "a.h5").stat().st_size
    listed = Datasets(encoded=[array.SerializeToString() for array in arrays])
    (site.folder / "arrays").write_bytes(listed.SerializeToString())
    rounds = int(os.environ.get("SDS_FUZZ_ROUNDS", "8000")) // len(arrays)
    command = [build / "fuzz_original", "a.h5", "arrays", str(rounds), os.environ.get("SDS_FUZZ_SEED", "1")]
    lines = site.plain(command, timeout=None).stdout.splitlines()
    accepted, refused, mended = np.array([line.split() for line in lines], int).T
    assert len(lines) == len(arrays)
    assert min(*accepted, *refused) > rounds // 50
    assert version == "earliest" or mended.min() > 0


@pytest.mark.parametrize("kind", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
def test_damaged_netcdf3_headers_trip_no_sanitizer(site, build, kind):
    with netCDF4.Dataset(site.folder / "a.nc", "w", format=f"NETCDF3_{kind}") as file:
        file.createDimension("t"), file.createDimension("x", 3)
        for name, axes in {"a": ("t", "x"), "b": ("t",), "c": ("x",), "d": ()}.items():
            file.createVariable(name, "i2", axes).units = "m"
        file["a"][:4] = 1
    output = site.plain([build / "fuzz_original", "a.nc", "/dev/null", "3000", "1"]).stdout
    assert min(map(int, output.split()[:2])) > 3000 // 50
