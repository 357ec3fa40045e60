"""Only a proven change, the user's word or the budget costs a replica."""

import errno
import json
import os
import shutil
import time

import pytest

from sds.core import native
from sds.core.arrays.source import source_of
from sds.core.errors import SdsError
from sds.models.scope import Scope
from sds.proto.job_pb2 import JobSpec
from sds.proto.service_pb2 import Assessment, Event, JobOptions, Replica
from sds.server.catalog import replica_key
from sds.server.evaluator.evaluator import optimize
from sds.server.evaluator.parts import Parts
from sds.server.file_system import FileSystem
from sds.server.organizer import Organizer
from sds.server.replicas.freshness import State, state_of
from sds.server.replicas.replica_store import ReplicaStore
from sds.server.replicas.verification import verify
from sds.server.settings import Settings
from support.data import SERIES_LAYOUT, flip, read_series, write_maps

NO_JOBS = 'launcher = "false"\nretries = 0\n'


def store_of(site, catalog):
    return ReplicaStore(site.home, catalog, FileSystem(site.home.replicas, Settings()), Settings())


def drop_reasons(site):
    lines = map(json.loads, site.home.server_log.read_text().splitlines())
    return [line["reason"] for line in lines if line["message"] == "dropped a replica"]


def ids(site):
    return [replica["id"] for replica in site.listed("replicas")]


def failing(function, number, times):
    errors = [OSError(number, os.strerror(number))] * times

    def call(*arguments, **options):
        if errors:
            raise errors.pop()
        return function(*arguments, **options)

    return call


@pytest.fixture
def source(tmp_path):
    (tmp_path / "data").mkdir()
    return write_maps(tmp_path / "data" / "a.h5")


def test_same_changed_and_unknown(source, monkeypatch):
    identity, seen_in = source_of(os.fsencode(source), source.stat()), {}
    assert state_of(identity, seen_in) is State.SAME
    for number in (errno.EIO, errno.ESTALE, errno.EACCES):
        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", failing(os.stat, number, 1))
            assert state_of(identity, seen_in) is State.UNKNOWN
    away = source.parent.rename(source.parent.with_name("away"))
    assert state_of(identity, seen_in) is State.UNKNOWN
    source.parent.mkdir()
    assert state_of(identity, seen_in) is State.UNKNOWN
    away.replace(source.parent)
    assert state_of(identity, seen_in) is State.SAME
    source.write_bytes(b"other")
    assert state_of(identity, seen_in) is State.CHANGED
    source.unlink()
    assert state_of(identity, seen_in) is State.CHANGED
    assert state_of(identity, {}) is State.UNKNOWN  # as in the catalog of an earlier release


def test_replicas_outlast_an_unreachable_source_for_the_stated_time(site, source):
    site.run(read_series(source))
    site.sds("optimize")
    site.sds("reorganize", source, write_maps(source.with_name("b.h5")), "--dataset", "data")
    away = source.parent.rename(site.folder / "away")
    source.parent.mkdir()
    assert site.sds("optimize").stdout.count("whose source is unreachable") == 2
    listed = site.listed("replicas")
    assert [(r["pinned"], r["unreachable"], r["stale"]) for r in listed] == [
        (False, True, False),
        (True, True, False),
    ]
    site.sds("verify")
    assert site.listed("replicas") == listed

    away.replace(source.parent)
    assert site.compare(read_series(source)).redirected == 3
    assert "unreachable" not in site.sds("replicas").stdout

    source.parent.rename(away)
    assert site.sds("replicas").stdout.count("unreachable since") == 2
    with site.catalog() as catalog:
        for replica, days in zip(catalog.replicas.rows(), (6, 8), strict=True):
            replica.unreachable_since = time.time() - days * 86400
            catalog.replicas.put(replica_key(replica), replica)
    site.configure("keep_unreachable_days = 7")
    assert len(ids(site)) == 2
    site.sds("optimize")
    assert len(ids(site)) == 1
    assert drop_reasons(site) == ["its source has been unreachable for more than 7 days"]


def test_a_job_is_collected_while_its_source_is_unreachable(site, source, monkeypatch):
    collect, away = Organizer._collect_results, site.folder / "away"

    def collect_late(*arguments):
        source.parent.rename(away)
        return collect(*arguments)

    monkeypatch.setattr(Organizer, "_collect_results", collect_late)
    site.replicate((source, "data", SERIES_LAYOUT))
    away.rename(source.parent)
    assert site.compare(read_series(source)).redirected == 3


@pytest.mark.parametrize("number", [errno.EIO, errno.EMFILE, errno.EACCES])
def test_an_error_in_reading_a_replica_is_not_damage(served, maps, monkeypatch, number):
    with served.catalog() as catalog:
        store = store_of(served, catalog)
        store.recover()
        (replica,) = store.replicas()
        for times, problems in [(1, 0), (3, 1)]:
            monkeypatch.setattr(native, "verify_replica", failing(native.verify_replica, number, times))
            assert sum("cannot be read just now" in event.problem for event in verify(store, [])) == problems
        with monkeypatch.context() as patch:
            patch.setattr(type(maps), "stat", failing(os.stat, number, 9))
            assert store.is_in_place(replica)

        catalog.replicas.delete(replica_key(replica))
        monkeypatch.setattr(native, "read_manifest", failing(native.read_manifest, number, 3))
        store.recover()
        assert not store.replicas()

        place = store.folder_of(replica)
        monkeypatch.setattr(native, "verify_replica", failing(native.verify_replica, number, 3))
        with pytest.raises(SdsError, match="is kept"):
            store.publish(place.rename(served.home.jobs / place.name), (), True)
        store.tidy()
        assert [each.manifest for each in store.replicas()] == [replica.manifest]
    assert served.compare(read_series(maps)).redirected == 3


def test_a_start_leaves_even_a_damaged_folder(served):
    (folder,) = served.home.replicas.iterdir()
    shutil.rmtree(served.home.catalog)
    flip(folder / "manifest", 30)
    assert ids(served) == [] and folder.exists()
    served.sds("optimize")
    assert not folder.exists() and "checksum is wrong" in drop_reasons(served)[0]


@pytest.mark.parametrize("budget", ["1M", "1G"])
def test_optimize_drops_a_replica_only_once_it_is_replaced(site, maps, budget):
    hint = ["hint", maps, "--dataset", "data", "--shape"]
    site.sds(*hint, ":,1,1")
    site.sds("optimize")
    (old,) = ids(site)
    site.sds(*hint, ":,1,1", "--reads", "0")
    site.sds(*hint, ":,:,1")
    site.configure(f'budget = "{budget}"\n{NO_JOBS}')
    assert "Would drop" in site.sds("optimize", "--dry-run").stdout
    site.sds("optimize", status=1)
    assert site.compare(read_series(maps)).redirected == 3
    site.configure(f'budget = "{budget}"')
    output = site.sds("optimize").stdout
    assert output.index("Built") < output.index(f"Dropped {old}")
    assert len(ids(site)) == len(drop_reasons(site)) == 1


def test_a_replica_gives_up_its_room_only_to_one_that_exists(site, maps, source):
    site.sds("hint", maps, "--dataset", "data", "--shape", ":,1,1", "--reads", "100")
    site.sds("optimize")
    before = ids(site)
    site.sds("hint", source, "--dataset", "data", "--shape", ":,1,1", "--reads", "100000")
    site.configure(f'budget = "1M"\n{NO_JOBS}')
    site.sds("optimize", status=1)
    with site.catalog() as catalog:  # a round while the rival's job is queued
        parts = Parts(site.home, Settings(budget=1 << 20), catalog)
        queued = JobSpec.FromString((site.home.jobs / "2" / "spec").read_bytes())
        parts.organizer.pending = lambda: queued.tasks
        events = list(optimize(parts, Scope(), JobOptions(), lambda: None, unattended=True))
        verdicts = [each.verdict for event in events for each in event.assessed.assessments]
        assert Assessment.OVER_BUDGET in verdicts
    assert ids(site) == before
    site.configure('budget = "1M"')
    site.sds("optimize")
    assert [replica["sources"] for replica in site.listed("replicas")] == [[str(source)]]


def test_reorganize_drops_a_damaged_replica_only_once_it_is_replaced(served, maps):
    command = ["reorganize", maps, "--dataset", "data", "--order", "1,2,0", "--tile", "40,4,4"]
    (folder,) = served.home.replicas.iterdir()
    flip(folder / "tiles.0", 10_000)
    served.configure(NO_JOBS)
    served.sds(*command, status=1)
    assert served.compare(read_series(maps)).redirected == 3
    served.configure("")
    served.sds(*command)
    (new,) = ids(served)
    served.sds("drop", new)
    damaged, asked = drop_reasons(served)
    assert new != folder.name and "damaged" in damaged and asked == "a user asked for it"


def test_ten_times_the_replicas_cost_ten_times_as_much_to_drop(served):
    decoded = []

    class Counted:
        @staticmethod
        def FromString(stored):  # noqa: N802
            decoded.append(stored)
            return Replica.FromString(stored)

    def cost(count):
        for number in range(count):
            replica.manifest.id = replica.manifest.dataset.address = number
            catalog.replicas.put(replica_key(replica), replica)
        decoded.clear()
        half = store.find([f"{number:016x}" for number in range(0, count, 2)])
        store.drop([Event(dropped=each, reason="a test") for each in half])
        rows = len(decoded)
        assert len(store.replicas()) == count // 2 + 1
        return rows

    with served.catalog() as catalog:
        store = store_of(served, catalog)
        (replica,) = store.replicas()
        catalog.replicas._row = Counted
        few = cost(10)
        assert few < cost(100) <= 12 * few
        with pytest.raises(SdsError, match="more than one"):
            store.find(["00000000000000"])
