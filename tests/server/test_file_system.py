"""There is no Lustre here: the outputs have the form that its manual documents."""

import shutil

import pytest

from sds.proto.model_pb2 import Striping
from sds.server.file_system import FileSystem, parse_getstripe
from sds.server.settings import Settings

FILE = """/lustre/a.h5
lmm_stripe_count:  2
lmm_stripe_size:   4194304
lmm_pattern:       raid0
lmm_stripe_offset: 1
\tobdidx\t\t objid\t\t objid\t\t group
\t     1\t       690550\t      0xa8976\t             0
"""
FOLDER = "stripe_count:  -1 stripe_size:   1048576 pattern:       0 stripe_offset: -1\n"
PROGRESSIVE = """  lcm_entry_count:   2
    lcme_extent.e_end:   4194304
      lmm_stripe_count:  1
      lmm_stripe_size:   1048576
    lcme_extent.e_end:   EOF
      lmm_stripe_count:  16
      lmm_stripe_size:   2097152
"""
OSTS = "OBDS:\n0: fs-OST0000_UUID ACTIVE\n1: fs-OST0001_UUID INACTIVE\n2: fs-OST0002_UUID ACTIVE\n"


@pytest.mark.parametrize(
    ("output", "expected"),
    [(FILE, Striping(count=2, bytes=4 << 20)), (PROGRESSIVE, Striping(count=16, bytes=2 << 20)), ("", None)],
)
def test_getstripe(output, expected):
    assert parse_getstripe(output) == expected


def test_lustre_comes_before_the_settings(tmp_path, monkeypatch):
    settings = Settings(stripe_count=7, stripe_size=8 << 20)
    assert FileSystem(tmp_path, settings).replica_striping == Striping(count=7, bytes=8 << 20)
    (tmp_path / "lfs").write_text(f"#!/bin/sh\n[ $1 = osts ] && echo '{OSTS}' || echo '{FOLDER}'\n")
    (tmp_path / "lfs").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert FileSystem(tmp_path, settings).replica_striping == Striping(count=2, bytes=1 << 20)


def test_no_budget_can_fill_the_disk(tmp_path):
    free = shutil.disk_usage(tmp_path).free
    assert FileSystem(tmp_path, Settings()).budget(0) < free / 4
    assert FileSystem(tmp_path, Settings(budget=1 << 50)).budget(0) < free
    assert FileSystem(tmp_path, Settings(keep_free=1 << 50)).budget(0) == 0


def test_subfiles_are_spread_over_the_osts(site, maps):
    (site.folder / "lfs").write_text(
        f"#!/bin/sh\necho \"$@\" >>{site.folder}/calls\n[ $1 != osts ] || echo '{OSTS}'\n"
    )
    (site.folder / "lfs").chmod(0o755)
    site.sds(
        "reorganize",
        maps,
        "--dataset",
        "data",
        "--ranks",
        "2",
        PATH=f"{site.folder}:{site.environment['PATH']}",
    )
    assert (f"setstripe --stripe-count 1 --stripe-index -1 {site.home.jobs}/1/work") in (
        site.folder / "calls"
    ).read_text()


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
    assert (tmp_path / "calls").read_text() == "\n\n"  # the first was for the replicas' folder
