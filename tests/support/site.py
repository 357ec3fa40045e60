"""A home of its own for each test, driven as a user would."""

import json
import os
import re
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager
from itertools import zip_longest
from pathlib import Path

from sds.client.running import preload
from sds.core.home.paths import Home
from sds.models.layouts import completed
from sds.models.targets import target_of
from sds.proto.array_pb2 import Box, Layout
from sds.proto.service_pb2 import JobOptions
from sds.server.catalog import ONLY, Catalog
from sds.server.file_system import FileSystem
from sds.server.inspection import inspect
from sds.server.organizer import BuildTask, Organizer
from sds.server.replicas.freshness import seconds_until_settled
from sds.server.replicas.replica_store import ReplicaStore
from sds.server.settings import Settings
from support.model import CALIBRATION

SDS = Path(sys.executable).with_name("sds")
CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
LENIENT = ["least_gain_percent = 0.02\n", "max_size_ratio = 4\n", "idle_builds = false\n"]
DECIDING = [("optimize",), ("explain",), ("report",)]


class Run(subprocess.CompletedProcess):
    report = None  # what it says of replicas
    accelerated = None

    @property
    def redirected(self):
        return self.report["redirected"]

    @property
    def fallbacks(self):
        return self.report["fallbacks"]


def _difference(done, expected):
    pairs = zip_longest(done.stdout.splitlines(), expected.stdout.splitlines())
    return next(pair for pair in pairs if pair[0] != pair[1])


def python(code, *arguments):
    # A third of the time of importing xarray would go to scanning its modules for garbage.
    without_collection = r"import gc; gc.disable(); \g<0>; gc.freeze(); gc.enable()"
    code = re.sub(r"(?m)^import [\w., ]*xarray as xr[\w., ]*$", without_collection, textwrap.dedent(code))
    return [sys.executable, "-c", "import sys, os, h5py, numpy as np\n" + code, *arguments]


class Site:
    def __init__(self, folder, calibrated=True):
        self.folder, self.lenient = folder, LENIENT
        folder.mkdir(exist_ok=True)
        self.home = Home(folder / "home")
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if name.startswith("SDS_TEST_") or not name.startswith(("SDS_", "HDF5_"))
        }
        self.environment["SDS_HOME"] = str(self.home.root)
        if calibrated:  # with a fixed model, so that decisions do not depend on the load of the test machine
            with self.catalog() as catalog:
                catalog.calibration.put(ONLY, CALIBRATION)

    @contextmanager
    def catalog(self):
        self.home.create()
        with closing(Catalog(self.home.catalog)) as catalog:
            yield catalog

    def configure(self, text):
        self.home.settings.write_text(text)

    def be_lenient(self):
        """A test's program is mostly its imports, its files are tiny, and its machine is never idle."""
        text = self.home.settings.read_text("latin-1") if self.home.settings.exists() else ""
        missing = [line for line in self.lenient if line.split()[0] not in text]
        if missing and self.home.root.is_dir():
            self.home.settings.write_text("".join(missing) + text, "latin-1")

    def plain(self, command, status=0, timeout=240, **environment):
        done = subprocess.run(
            command,
            env=self.environment | environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            errors="backslashreplace",
            timeout=timeout,
            stdin=subprocess.DEVNULL,
        )
        assert status is None or done.returncode == status, done.stdout[-500:] + done.stderr[-1500:]
        return Run(done.args, done.returncode, done.stdout, done.stderr)

    def sds(self, *arguments, **options):
        # Only for these, as a settings file slows each command.
        if arguments[:1] in DECIDING or arguments == ("server", "start"):
            self.be_lenient()
        return self.plain([SDS, *arguments], **options)

    def refusal(self, *arguments, **options):
        """The message of a command that must fail with one line."""
        done = self.sds(*arguments, status=None, **options)
        assert done.returncode != 0
        assert done.stderr.startswith("sds: ") and done.stderr.count("\n") == 1, done.stderr
        return done.stderr

    def listed(self, *arguments):
        return json.loads(self.sds(*arguments, "--json").stdout)

    def run(self, command, route="always", **options):
        report = self.folder / "report.json"
        done = self.sds("run", "--report", report.name, "--", *command, SDS_ROUTE=route, **options)
        done.report = json.loads(report.read_text())
        assert "internal_error" not in done.report.get("open_mfdataset", {}), "SDS_LOG has the traceback"
        done.accelerated = done.report.pop("accelerated", None)  # a released version has none
        return done

    def compare(self, command, route="always", status=0, **options):
        """Runs it without and with SDS. Both streams and the status must agree."""
        expected = self.plain(command, status=status, **options)
        done = self.run(command, route, status=expected.returncode, **options)
        assert done.stdout.splitlines() == expected.stdout.splitlines(), _difference(done, expected)
        assert done.stderr == expected.stderr
        return done

    def preloaded(self):
        return self.environment | preload.variables(self.environment) | {"SDS_HOME": str(self.home.root)}

    def replicate(self, *wanted, ranks=1, memory=0, partitioning="serial"):
        """Builds (file, dataset, layout parts) in one job: `sds reorganize` takes one layout at a time."""
        time.sleep(
            seconds_until_settled([inspect(os.fsencode(path), os.fsencode(name)) for path, name, _ in wanted])
        )
        tasks = []
        for path, name, parts in wanted:
            dataset = inspect(os.fsencode(path), os.fsencode(name))
            layout = completed(Layout(**parts), dataset)
            region = parts.get("region", Box(start=layout.start, size=layout.size))
            tasks.append(
                BuildTask(
                    target_of(dataset),
                    layout._replace(start=tuple(region.start), size=tuple(region.size)),
                    Layout(**parts),
                )
            )
        with self.catalog() as catalog:
            settings = Settings(partitioning=partitioning)
            file_system = FileSystem(self.home.replicas, settings)
            store = ReplicaStore(self.home, catalog, file_system, settings)
            organizer = Organizer(catalog, settings, file_system, store, self.home)
            events = list(organizer.build(tasks, JobOptions(ranks=ranks, memory_bytes=memory)))
        problems = [event.problem for event in events if event.problem]
        assert not problems, problems
        return [self.home.replica(event.built.manifest.id) for event in events if event.HasField("built")]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def processes_using(home):
    """Of the server and its jobs."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(f"SDS_HOME={home.root}") in (folder / "environ").read_bytes().split(b"\0"):
                found.append(int(folder.name))
        except OSError:
            continue
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
