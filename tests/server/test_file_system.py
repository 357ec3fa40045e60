"""There is no Lustre here: the outputs have the form that its manual documents."""

import os
import shutil

import h5py
import lfs
import numpy as np
import pytest

from sds.proto.model_pb2 import Striping
from sds.server.file_system import FileSystem
from sds.server.replicas.folders import manifest_in
from sds.server.settings import Settings
from support.site import python
from support.slowfs import mounted, needs_fuse

FILE = """/lustre/a.h5
lmm_stripe_count:  2
lmm_stripe_size:   4194304
lmm_pattern:       raid0
lmm_stripe_offset: 1
\tobdidx\t\t objid\t\t objid\t\t group
\t     1\t       690550\t      0xa8976\t             0
"""
FOLDER = "stripe_count:  -1 stripe_size:   1048576 pattern:       0 stripe_offset: -1\n"
PROGRESSIVE = "  lcm_entry_count: 5\n" + "".join(
    f"    lcme_flags: {flags}\n    lcme_extent.e_end:   {end}\n      lmm_stripe_count:  {count}\n"
    f"      lmm_{size}\n      lmm_pattern:  {pattern}\n"
    for flags, end, count, size, pattern in [
        ("init", 1 << 16, 0, "stripe_size: 65536", "mdt"),
        ("init", 4 << 20, 3, "stripe_size: 1048576", "raid0"),
        ("extension", 1 << 30, 0, "extension_size: 67108864", "raid0"),
        (0, 1 << 30, 16, "stripe_size: 2097152", "raid0"),
        ("extension", "EOF", 0, "extension_size: 268435456", "raid0"),
    ]
)
OSTS = "OBDS:\n0: fs-OST0000_UUID ACTIVE\n1: fs-OST0001_UUID INACTIVE\n2: fs-OST0002_UUID ACTIVE\n"


def install_lfs(folder, getstripe):
    """`getstripe` is a shell command. Returns a PATH that has it."""
    (folder / "lfs").write_text(
        f'#!/bin/sh\necho "$@" >>{folder}/calls\n'
        f"case $1 in osts) echo '{OSTS}';; getstripe) {getstripe};; "
        f"setstripe) echo $3 >{folder}/count;; esac\n"
    )
    (folder / "lfs").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.mark.parametrize(
    ("output", "size", "expected"),
    [
        (FILE, 0, (2, 4 << 20)),
        (FOLDER, 0, (2, 1 << 20)),
        (FOLDER.replace("-1", "0"), 0, (7, 1 << 20)),
        ("", 0, (7, 8 << 20)),
        (PROGRESSIVE, 1000, (1, 1 << 16)),
        (PROGRESSIVE, 4 << 20, (3, 1 << 20)),
        (PROGRESSIVE, 500 << 20, (3, 1 << 20)),
        (PROGRESSIVE, 2 << 30, (16, 2 << 20)),
    ],
)
def test_the_striping_of_a_source(tmp_path, monkeypatch, output, size, expected):
    monkeypatch.setenv("PATH", install_lfs(tmp_path, f"echo '{output}'"))
    with (path := tmp_path / "a.h5").open("w") as sparse:
        sparse.truncate(size)
    (found,) = (
        FileSystem(tmp_path, Settings(stripe_count=7, stripe_size=8 << 20)).stripings([bytes(path)]).values()
    )
    assert (found.count, found.bytes) == expected


@pytest.mark.parametrize(("ranks", "count"), [(1, 2), (8, 1)])
def test_plans_expect_subfiles_to_share_the_osts(tmp_path, monkeypatch, ranks, count):
    monkeypatch.setenv("PATH", install_lfs(tmp_path, f"echo '{FOLDER}'"))
    assert FileSystem(tmp_path, Settings(ranks=ranks)).replica_striping == Striping(
        count=count, bytes=1 << 20
    )


def test_no_budget_can_fill_the_disk(tmp_path):
    free = shutil.disk_usage(tmp_path).free
    assert FileSystem(tmp_path, Settings()).budget(0) < free / 4
    assert FileSystem(tmp_path, Settings(budget=1 << 50)).budget(0) < free
    assert FileSystem(tmp_path, Settings(keep_free=1 << 50)).budget(0) == 0


@pytest.mark.parametrize("obeys", [True, False])
def test_subfiles_are_spread_over_the_osts_and_the_manifest_has_what_they_got(site, maps, obeys):
    plain = f'echo "stripe_count: $(cat {site.folder}/count) stripe_size: 4194304"'
    path = install_lfs(site.folder, plain if obeys else f"echo '{PROGRESSIVE}'")
    site.sds("reorganize", maps, "--dataset", "data", "--ranks", "2", PATH=path)
    calls = (site.folder / "calls").read_text()
    assert f"setstripe --stripe-count 1 --stripe-size 0 --stripe-index -1 {site.home.jobs}/1/work" in calls
    (folder,) = site.home.replicas.iterdir()
    assert manifest_in(folder).striping == (
        Striping(count=1, bytes=4 << 20) if obeys else Striping(count=3, bytes=1 << 20)
    )


def test_many_sources_are_asked_about_in_one_call(tmp_path, monkeypatch):
    (tmp_path / "lfs").write_text(
        f"#!/bin/sh\necho >>{tmp_path}/calls\nshift\nfor path; do case $path in /lustre/*)\n"
        'printf "%s\\nlmm_stripe_count: %s\\nlmm_stripe_size: 65536\\n" $path ${path##*/}; esac; done\n'
    )
    (tmp_path / "lfs").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    storage = FileSystem(tmp_path, Settings(stripe_count=777))
    found = storage.stripings([b"/elsewhere", *(b"/lustre/%d" % count for count in range(1, 101))])
    assert [striping.count for striping in found.values()] == [777, *range(1, 101)]
    assert (tmp_path / "calls").read_text() == "\n" * 3  # two were for the replicas' folder


@needs_fuse
def test_a_replicas_files_get_the_striping_that_its_reads_want(site):
    with h5py.File(source := site.folder / "a.h5", "w") as file:
        file["data"] = np.arange(1 << 22, dtype="f4").reshape(1024, 1024, 4)
    reading = python("print(h5py.File(sys.argv[1])['data'][:, :, 1].sum())", source)
    (backing := site.folder / "backing").mkdir()
    with mounted(backing, site.folder / "slow", targets=8, far_seek_seconds=0, near_seek_seconds=0) as slow:
        shutil.copytree(site.home.root, home := slow.mount / "home")
        on_it = slow.environment | {"SDS_HOME": str(home)}
        site.run(reading, **on_it)
        site.sds("reorganize", source, "--dataset", "data", "--order", "2,0,1", "--ranks", "2", **on_it)
        (folder,) = (home / "replicas").iterdir()
        stored = manifest_in(folder).striping
        assert {lfs.striping(each)[:2] for each in folder.glob("tiles.*")} == {(stored.count, stored.bytes)}
        assert (stored.count, stored.bytes) == (8, 512 << 10)  # by rule it would be 4 of 1 MiB
        assert site.compare(reading, **on_it).redirected == 1
