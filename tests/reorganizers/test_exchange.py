"""What real ranks read, send and write."""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import slowfs
from support.data import read_replica
from support.originals import settle

HERE = Path(__file__).parent


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_way_of_building_gives_the_bytes_the_places_and_the_hashes(site, ranks):
    mpirun = shutil.which("mpirun", path=Path(sys.executable).parent) or "mpirun"
    program = [sys.executable, "-m", "mpi4py", HERE / "random_builds.py", site.folder, str(ranks)]
    ways = json.loads(site.plain([mpirun, "-n", str(ranks), *program], PYTHONPATH=str(HERE.parent)).stdout)
    assert ways.keys() == {"direct", "one round", "rounds", "parts of tiles", "one spill", "stages"}
    assert min(ways.values()) >= 3


@slowfs.needs_fuse
def test_a_build_larger_than_the_memory_reads_once_and_writes_once(site, tmp_path_factory):
    backing, values = tmp_path_factory.mktemp("backing"), np.arange(128 * 512 * 128.0).reshape(128, 512, 128)
    with h5py.File(backing / "a.h5", "w") as file:
        file["data"] = values
    with slowfs.mounted(backing, tmp_path_factory.mktemp("slow") / "mount") as slow:
        site.sds("status")
        shutil.copytree(site.home.root, slow.mount / "home")
        options = ["--order", "2,0,1", "--tile", "128,512,1", "--ranks", "2", "--memory", "32M"]
        home, before = {"SDS_HOME": str(slow.mount / "home")}, slow.requests()
        site.sds("reorganize", slow.mount / "a.h5", "--dataset", "data", *options, **home)
        moved = {name: count - before[name] for name, count in slow.requests().items()}
        (job,) = json.loads(site.sds("jobs", "--json", **home).stdout)
    assert values.nbytes <= moved["bytes_read"] < 1.1 * values.nbytes
    assert values.nbytes <= moved["bytes_written"] < 1.1 * values.nbytes
    assert job["messages"] > 0 and job["peak_bytes"] < 32 << 20
    (folder,) = (backing / "home/replicas").iterdir()
    assert np.array_equal(read_replica(folder, (0, 0, 0), values.shape, "f8"), values)


WIDTHS = {"large": 50, "middle": 30, "small": 10}


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("days"), np.random.default_rng(0)
    values = {name: rng.normal(size=(36, 60, width)) for name, width in WIDTHS.items()}
    for day in range(36):
        with h5py.File(folder / f"day_{day}.h5", "w") as file:
            for name, each in values.items():
                file.create_dataset(name, data=each[day], compression=1)
    settle()
    return sorted(folder.iterdir()), values


def merge(site, files, scheme, ranks):
    site.configure(f'partitioning = "{scheme}"')
    names = [word for name in WIDTHS for word in ("--dataset", name)]
    return ["reorganize", *files, *names, "--tile", "36,2,2", "--ranks", str(ranks)]


# With 9 ranks the groups have 4, 3 and 2. On one node LPS has one of all, and 8 of them get equal shares.
# A rank reads its 4 files in 2 blocks. Each member gets a piece of each block that it has not read itself.
# Under IPS a member hears from the others of its group and from at most 4 ranks outside: 5 in all.
@pytest.mark.parametrize(
    ("scheme", "opens", "senders", "writers"),
    [
        ("bps", 36, 8, [4, 3, 2]),
        ("ips", 36, 5, [4, 3, 2]),
        ("lps", 36, 8, [8, 8, 8]),
        ("serial", 108, 8, [8, 8, 8]),
    ],
)
def test_each_file_of_a_merge_is_opened_once(site, days, scheme, opens, senders, writers):
    site.sds(*merge(site, days[0], scheme, 9))
    (job,), replicas = site.listed("jobs"), site.listed("replicas")
    assert (job["files_opened"], job["most_senders"]) == (opens, senders)
    assert job["messages"] == sum(writers) * (9 - 1) * 2
    assert [len(list(Path(replica["path"]).glob("tiles.*"))) for replica in replicas] == writers
    for replica, expected in zip(replicas, days[1].values(), strict=True):
        assert np.array_equal(read_replica(replica["path"], (0, 0, 0), expected.shape, "f8"), expected)


def test_a_variable_that_cannot_be_read_does_not_take_the_others_of_its_files_with_it(site, days):
    files = [shutil.copy(path, site.folder) for path in days[0]]
    with h5py.File(files[20], "r+") as file:
        file["middle"].id.write_direct_chunk((0, 0), b"not deflate")
    assert "middle: HDF5 cannot read it" in site.refusal(*merge(site, files, "ips", 5))
    for replica, name in zip(site.listed("replicas"), ("large", "small"), strict=True):
        assert np.array_equal(
            read_replica(replica["path"], (0, 0, 0), days[1][name].shape, "f8"), days[1][name]
        )
