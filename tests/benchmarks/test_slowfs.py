"""The simulator's own accounts are checked, and no clock."""

import os

import lfs
import pytest

from sds.server.lustre import Component, Lustre
from support.slowfs import mounted, needs_fuse

pytestmark = needs_fuse
STRIPE = 64 << 10
SPEED, NEAR, FAR = 250e6, 2e-3, 8e-3


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    backing, mount = tmp_path_factory.mktemp("backing"), tmp_path_factory.mktemp("slow") / "mount"
    with mounted(backing, mount, targets=4, far_bytes=4 << 20) as slow:
        yield slow


def loads_of_read(slow, name, offset, size):
    before = slow.targets()
    with (slow.mount / name).open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        assert len(os.pread(file.fileno(), size, offset)) == size
    return slow.targets(since=before)


def test_stripes_go_round_the_files_targets_and_a_cold_mount_asks_again(slow):
    (slow.backing / "round").write_bytes(bytes(8 * STRIPE))
    slow.stripe(slow.mount / "round", count=3, size=STRIPE, first=2)
    loads = loads_of_read(slow, "round", STRIPE // 2, 4 * STRIPE)
    assert [load.bytes / STRIPE for load in loads] == [1, 0, 1.5, 1.5]
    assert [load.seeks for load in loads] == [1, 0, 1, 1]  # a target's stripes follow each other
    assert not any(load.requests for load in loads_of_read(slow, "round", STRIPE, STRIPE))
    slow.make_cold()
    assert [load.bytes for load in loads_of_read(slow, "round", STRIPE, STRIPE)] == [0, 0, 0, STRIPE]


def test_a_seek_grows_with_the_gap(slow):
    (slow.backing / "gaps").write_bytes(bytes(8 << 20))
    slow.stripe(slow.mount / "gaps", count=1, first=1)
    position, page = 0, 4096
    halfway = (NEAR + FAR) / 2
    for gap, seek in (0, FAR), (0, 0), (page, page / SPEED), (5 << 20, FAR), (-1 << 20, halfway):
        load = loads_of_read(slow, "gaps", position + gap, page)[1]
        assert load == (1, seek > 0, page, pytest.approx(seek + page / SPEED, abs=1e-8))
        position += gap + page


def test_files_inherit_what_the_server_sets_and_start_on_successive_targets(slow, monkeypatch):
    monkeypatch.setenv("PATH", slow.environment["PATH"])
    lustre, folder = Lustre(), slow.mount / "folder"
    folder.mkdir()
    assert lustre.active_osts(bytes(folder)) == 4 and lustre.active_osts(bytes(slow.backing.parent)) == 0
    lustre.stripe_new_files([bytes(folder)], 2)
    (folder / "below").mkdir()
    files = [folder / "below" / name for name in "ab"]
    before = slow.targets()
    for file in files:
        file.write_bytes(bytes(2 << 20))
    assert [load.bytes for load in slow.targets(since=before)] == [1 << 20] * 4
    assert (lfs.striping(files[1])[2] - lfs.striping(files[0])[2]) % 4 == 2
    expected = [Component(float("inf"), 2, 1 << 20)]
    assert lustre.layout_of_new_files(bytes(folder)) == expected
    assert lustre.layouts(list(map(bytes, files))) == dict.fromkeys(map(bytes, files), expected)


def test_two_nodes_share_the_targets_but_no_cache(slow):
    (slow.backing / "both").write_bytes(bytes(STRIPE))
    slow.stripe(slow.mount / "both", count=1, first=3)
    before = slow.targets()
    with slow.another_node(slow.mount.with_name("other")) as other:
        for node in (slow, other, slow, other):
            loads_of_read(node, "both", 0, STRIPE)
    assert [load.bytes for load in slow.targets(since=before)] == [0, 0, 0, 2 * STRIPE]
