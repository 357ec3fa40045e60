"""A change to a file costs its replica only what changed."""

import os
import shutil
import time

import h5py
import numpy as np
import pytest

from support.data import flip
from support.site import python

SHAPE = (40, 60, 90)
LAYOUT = {"order": (1, 2, 0), "tile": (40, 4, 4)}
READ = """
    with h5py.File(sys.argv[1], "r") as file:
        for y, x in [(1, 2), (59, 89), (30, 7)]:
            print(file["data"][:, y, x].tolist())
"""


def write(path, shape=SHAPE, **storage):
    storage = storage or {"chunks": (1, *shape[1:]), "compression": "gzip", "maxshape": (None, *shape[1:])}
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=np.random.default_rng(0).random(shape, "f4"), **storage)
    return path


def append(path, steps=1):
    with h5py.File(path, "r+") as file:
        data = file["data"]
        data.resize(len(data) + steps, axis=0)
        data[-steps:] = np.random.default_rng(len(data)).random((steps, *data.shape[1:]))
    return path


def edit(path, where=np.s_[3]):
    with h5py.File(path, "r+") as file:
        file["data"][where] = -1
    return path


def stamp(path):
    with h5py.File(path, "r+") as file:
        file.attrs["history"] = file["data"].attrs["history"] = str(time.time())
    return path


def touch(path):
    path.touch()
    return path


def chmod(path):
    path.chmod(0o600)
    return path


def link(path):
    os.link(path, path.with_name("linked.h5"))
    return path.with_name("linked.h5")


def rename_folder(path):
    return path.parent.rename(path.parent.with_name("renamed")) / path.name


def restore_elsewhere(path):
    restored = shutil.copy2(path, path.parent.parent / "restored.h5")
    path.unlink()
    return restored


def read(path):
    return python(READ, path)


@pytest.fixture
def source(site):
    path = write(site.folder / "data" / "a.h5")
    site.replicate((path, "data", LAYOUT), ranks=2)
    return path


@pytest.mark.parametrize("change", [append, edit, stamp, chmod, link, rename_folder, restore_elsewhere])
def test_a_replica_serves_on_and_is_kept(site, source, change):
    (before,) = site.listed("replicas")
    path = change(source)
    assert site.compare(read(path)).redirected == 3
    assert "Kept" in site.sds("optimize").stdout
    kept = {each["id"]: each for each in site.listed("replicas")}
    assert not kept[before["id"]]["stale"]
    assert sum(each["bytes"] for each in kept.values()) < 1.05 * before["bytes"]
    assert site.compare(read(path)).redirected == 3
    site.sds("verify")


def test_a_contiguous_dataset_is_proven_in_stretches(site):
    path = write(site.folder / "a.h5", (200, 60, 90), chunks=None)
    site.replicate((path, "data", LAYOUT))
    assert site.compare(read(edit(path))).redirected == 3


def test_a_copy_does_not_take_the_replica_of_a_file_that_is_still_there(site, source):
    copy = shutil.copy2(source, site.folder / "copy.h5")
    assert site.compare(read(copy)).fallbacks == {"no_replica": 3}
    site.sds("optimize", source)
    assert site.compare(read(source)).redirected == 3


@pytest.mark.parametrize("difference", ["values", "type", "fill value"])
def test_the_same_name_and_size_prove_nothing(site, difference):
    def make(value=1, dtype="<i4", fill=0):
        with h5py.File(site.folder / "a.h5", "w") as file:
            data = file.create_dataset("data", SHAPE, dtype, chunks=(1, 60, 90), fillvalue=fill)
            for step in range(20):
                data.id.write_direct_chunk((step, 0, 0), np.full(SHAPE[1:], value, "<i4").tobytes())
        return site.folder / "a.h5"

    site.replicate((make(), "data", LAYOUT))
    before = site.run(read("a.h5"))
    make(**{"values": {"value": 2}, "type": {"dtype": ">i4"}, "fill value": {"fill": 9}}[difference])
    after = site.compare(read("a.h5"))
    assert before.redirected == 3
    assert after.stdout != before.stdout
    if difference != "values":  # where the unwritten half is the same
        assert after.fallbacks == {"source_changed": 3}


def test_a_rewritten_source_is_called_changed_and_loses_its_replica(site, source):
    assert site.compare(read(edit(source, np.s_[:]))).fallbacks == {"source_changed": 3}
    assert "Dropped" in site.sds("optimize").stdout


def test_damaged_hashes_cost_only_speed(site, source):
    (hashes,) = site.home.replicas.glob("*/hashes")
    flip(hashes, 3 * 16)
    assert site.compare(read(edit(source))).redirected == 3
    hashes.write_bytes(b"")
    assert site.compare(read(source)).redirected == 0


def test_nightly_appends_keep_the_hint_and_write_little(site):
    path = write(site.folder / "a.h5", (100, 60, 90))
    site.sds("hint", path, "--dataset", "data", "--shape", ":,1,1", "--reads", "100000")
    site.sds("optimize")
    (first,) = site.listed("replicas")
    for _ in range(4):
        append(path)
        site.sds("optimize")
    replicas = site.listed("replicas")
    assert [each["id"] for each in replicas[:1]] == [first["id"]]
    assert len(replicas) == 2  # supplements are merged as they go
    assert replicas[1]["bytes"] < 0.1 * first["bytes"]
    assert "104x1x1" in site.sds("patterns", "--all").stdout.replace("\N{MULTIPLICATION SIGN}", "x")
    assert site.compare(read(path), "auto", SDS_ACCELERATE="0").redirected == 3  # so with no original


def test_an_append_only_folder_is_trusted_and_not_hashed(site):
    path = write(site.folder / "log" / "a.h5")
    site.configure(f'append_only = ["{path.parent}"]')
    site.sds("reorganize", path, "--dataset", "data", "--order", "1,2,0")
    assert not list(site.home.replicas.glob("*/hashes"))
    assert site.compare(read(append(path))).redirected == 3
    assert "Kept" in site.sds("optimize").stdout
    assert site.compare(read(append(path))).redirected == 3
    write(path.with_suffix(".new"), (50, 60, 90)).replace(path)  # another inode
    assert site.compare(read(edit(path))).redirected == 0


def test_a_step_of_a_merged_replica_is_carried_over(site):
    paths = [write(site.folder / f"step_{n}.h5", (1, 60, 90)) for n in range(4)]
    site.sds("reorganize", *paths, "--dataset", "data")
    touch(paths[1])
    edit(paths[2], 0)
    assert "Kept" in site.sds("optimize").stdout
    assert [site.compare(read(path)).redirected for path in paths[1:3]] == [3, 0]
