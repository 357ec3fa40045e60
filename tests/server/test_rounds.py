"""Showing a plan changes nothing, and what follows a build does not depend on who waits for it."""

import shutil
import signal
import subprocess

from sds.proto.service_pb2 import Job
from support.data import flip, read_series, write_maps
from support.site import SDS, processes_using, wait_for

# The ranks finish, but their launcher lingers, so the job has its result while the command still waits.
LINGERING = """launcher = "sh -c 'mpirun \\"$@\\" && touch lingers && exec sleep 100' sh"\n"""


def interrupt_at_the_jobs_end(site, *arguments):
    site.configure(LINGERING)
    words = ["env", "--default-signal=INT", SDS, *arguments]  # a suite that runs in the background ignores it
    with subprocess.Popen(words, env=site.environment, stdout=subprocess.DEVNULL) as command:
        wait_for(lambda: command.poll() is not None or list(site.home.jobs.glob("*/lingers")))
        command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    wait_for(lambda: not processes_using(site.home))


def stored(site):
    with site.catalog() as catalog:
        return catalog.replicas.rows(), catalog.usages.rows()


def test_an_interrupted_optimize_still_retires_the_loser_and_notes_the_promise(site, maps):
    hint = ["hint", maps, "--dataset", "data", "--shape"]
    site.sds(*hint, ":,1,1")
    site.sds("optimize")
    (old,), _ = stored(site)
    site.sds(*hint, ":,1,1", "--reads", "0")
    site.sds(*hint, ":,:,1")
    interrupt_at_the_jobs_end(site, "optimize")
    replicas, (usage,) = stored(site)
    assert [each.manifest.id == old.manifest.id for each in replicas] == [False]
    assert usage.patterns[0].promised_speedup > 1


def test_an_interrupted_reorganize_still_drops_the_damaged_replica_as_does_the_next_server(served, maps):
    (damaged,) = served.home.replicas.iterdir()
    flip(damaged / "tiles.0", 10_000)
    with served.catalog() as catalog:
        ((key, row),) = catalog.replicas.items()
    shutil.copytree(damaged, served.folder / "copy")
    interrupt_at_the_jobs_end(
        served, "reorganize", maps, "--dataset", "data", "--order", "1,2,0", "--tile", "40,4,4"
    )
    (new,) = served.home.replicas.iterdir()
    assert new != damaged

    (served.folder / "copy").rename(damaged)  # as if the server had died just after publishing
    with served.catalog() as catalog:
        catalog.replicas.put(key, row)
        key, job = catalog.jobs.items()[-1]
        job.state = Job.RUNNING
        catalog.jobs.put(key, job)
    assert [each["id"] for each in served.listed("replicas")] == [new.name]


def test_explain_and_a_dry_run_leave_the_catalog_and_the_routes_as_they_are(site):
    (folder := site.folder / "data").mkdir()
    site.run(read_series(write_maps(folder / "a.h5")))
    site.sds("optimize")
    with site.catalog() as catalog:
        ((key, usage),) = catalog.usages.items()
        usage.updated = 0  # it has faded away
        catalog.usages.put(key, usage)
    folder.rename(site.folder / "away")  # which would start the days for which its replica is kept
    before = stored(site), [route.read_bytes() for route in site.home.routes.iterdir()]
    site.sds("explain")
    assert "whose source is unreachable" in site.sds("optimize", "--dry-run").stdout
    assert (stored(site), [route.read_bytes() for route in site.home.routes.iterdir()]) == before
    site.sds("optimize")
    (replica,), usages = stored(site)
    assert replica.unreachable_since and not usages
