"""How much slower what SDS chooses is than the best of a grid of layouts and the original."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from statistics import median

import h5py
import numpy as np
from bench import HERE, Bench, evict, print_table, verdict
from numpy.typing import NDArray
from regret_cases import Case, Reads, draw

from sds.client.running.preload import SHIM
from sds.core import native
from sds.core.text.wording import numbers_text, seconds_text
from sds.models.compression import compression_of
from sds.models.layouts import Layout
from sds.models.read_costs import ReadCosts, StorageProfile
from sds.proto.array_pb2 import Dataset
from sds.proto.model_pb2 import Calibration, Model
from sds.proto.replica_pb2 import Manifest, Route
from sds.proto.service_pb2 import Usage
from sds.reorganizers.buffers import Bytes
from sds.reorganizers.specimens import write_replica
from sds.server.catalog import ONLY, Catalog
from sds.server.inspection import inspect

_CASES = 30
_FIRST_SEED = 1000  # SDS is tuned on those below
# The grid is uncompressed and has no limit of size, so SDS is also given that freedom.
_LIKE_THE_GRID = 'codec = "none"\nmax_size_ratio = 100\n'
_FINALISTS = 3
TILE_CACHE_BYTES = 256 << 20


@dataclass(frozen=True)
class Way:
    """Of reading a case."""

    home: Path
    route: str
    layout: Layout | None = None


@dataclass
class Outcome:
    case: Case
    plain: float
    best: float
    chosen: float
    by_default: float
    replicas: int
    used: int
    errors: list[tuple[int, float]]  # so many reads were predicted wrongly by this factor
    picks: dict[str, float] = field(default_factory=dict)  # each model's time over the best of the grid


def write_home(
    home: Path, dataset: Dataset, values: NDArray[np.floating], layout: Layout, model: Model, buffer: Bytes
) -> None:
    """With one replica and its route, and no catalog."""
    for name in ("replicas", "routes"):
        (home / name).mkdir(parents=True)
    made = write_replica(home / "replicas" / f"{1:016x}", values, layout.order, layout.tile, buffer, dataset)
    manifest, source = Manifest.FromString(native.read_manifest(made.path)), dataset.source
    route = Route(source=source, replicas=[manifest], model=model, tile_cache_bytes=TILE_CACHE_BYTES)
    sealed = native.seal(native.Format.ROUTE, route.SerializeToString())
    (home / "routes" / native.route_name(source.SerializeToString())).write_bytes(sealed)


class Trial:
    """One case. Files are made in `backing`, and read in `folder`, which may be a mount of that."""

    def __init__(
        self, bench: Bench, reader: "subprocess.Popen[str]", backing: Path, folder: Path, case: Case
    ) -> None:
        self._bench, self._reader, self._case = bench, reader, case
        self._backing, self._folder, self._path = backing, folder, folder / f"{case.seed}.h5"
        self._home, self._default_home = folder / f"{case.seed}.home", folder / f"{case.seed}.default.home"
        self._digests: dict[tuple[Reads, int], int] = {}

    def _seconds(
        self, way: Way, reads: Reads, seed: int, limit: float = inf, log: Path | None = None
    ) -> float:
        """Cold. A reader that gives up is taken to have gone on at its pace."""
        assert self._reader.stdin and self._reader.stdout
        evict(self._path, way.home / "replicas", way.home / "routes")
        environment = {"SDS_HOME": str(way.home), "SDS_ROUTE": way.route, "SDS_LOG": str(log or "")}
        order = {"path": str(self._path), "reads": reads.draw(self._case.shape, seed), "limit": limit}
        print(json.dumps(order | {"environment": environment}), file=self._reader.stdin, flush=True)
        seconds, digest = json.loads(self._reader.stdout.readline())
        self._reader.stdout.readline()
        if len(seconds) == reads.count and self._digests.setdefault((reads, seed), digest) != digest:
            sys.exit(f"case {self._case.seed}: the readers got different bytes")
        return float(np.mean(seconds)) * reads.count

    def _grid(self, dataset: Dataset, model: Model) -> Iterator[Way]:
        """A home for each layout. A job for each would take most of the time."""
        with h5py.File(self._backing / self._path.name) as file:
            values = file["data"][...]
        buffer = np.empty(values.nbytes, np.uint8)
        for number, layout in enumerate(self._case.layouts()):
            home = self._backing / f"{self._case.seed}.grid" / str(number)
            write_home(home, dataset, values, layout, model, buffer)
            yield Way(self._folder / home.relative_to(self._backing), "always", layout)

    def _optimize(self, home: Path, settings: str) -> tuple[Usage, list[Manifest]]:
        shutil.copytree(self._folder / "calibrated" / "catalog", home / "catalog")
        (home / "config.toml").write_text(settings)
        self._bench.sds("status", SDS_HOME=str(home))
        for reads in self._case.patterns:
            self._seconds(Way(home, "auto"), reads, 0)
        self._bench.sds("optimize", self._path, SDS_HOME=str(home))
        with closing(Catalog(home / "catalog")) as catalog:
            usage = next(each for each in catalog.usages.rows() if each.dataset.name == b"/data")
            return usage, [replica.manifest for replica in catalog.replicas.rows()]

    def _costs(self, dataset: Dataset, usage: Usage, model: Model) -> ReadCosts:
        by_lengths = {tuple(axis.length for axis in pattern.axes): pattern for pattern in usage.patterns}
        traced = [by_lengths[reads.lengths] for reads in self._case.patterns]
        profile = StorageProfile(
            list(model.coefficients), b"", TILE_CACHE_BYTES, 1, 1, native.useful_threads()
        )
        return ReadCosts(dataset, traced, profile, b"", 1 << 40)

    def _pick(self, costs: ReadCosts, times: dict[Way, list[float]], original: list[float]) -> float:
        """The time of the model's favourite in the grid, over the best one's."""
        measured, predicted = {}, {}
        for way, seconds in times.items():
            assert way.layout is not None
            expected = costs.seconds(way.layout)
            taken = [each < before for each, before in zip(expected, costs.original, strict=True)]
            measured[way], predicted[way] = float(np.where(taken, seconds, original).sum()), sum(expected)
        return measured[min(predicted, key=predicted.__getitem__)] / min(
            sum(map(min, each, original)) for each in times.values()
        )

    def run(self, calibration: Calibration) -> Outcome:
        patterns, dataset = self._case.patterns, inspect(os.fsencode(self._path), b"data")
        self._optimize(self._default_home, "")
        usage, built = self._optimize(self._home, _LIKE_THE_GRID)
        plain, direct, chosen, _ = whole = (
            Way(self._folder / "none", "never"),
            Way(self._folder / "none", "original"),
            Way(self._home, "auto"),
            Way(self._default_home, "auto"),
        )
        original = [min(self._seconds(way, reads, 1) for way in (direct, plain)) for reads in patterns]
        grid = list(self._grid(dataset, calibration.models[0]))
        os.sync()
        times = {
            way: [self._seconds(way, r, 1, limit) for r, limit in zip(patterns, original, strict=True)]
            for way in grid
        }
        # The fastest of many is partly the luckiest, so the finalists are timed afresh.
        finalists = sorted(grid, key=lambda way: sum(map(min, times[way], original)))[:_FINALISTS]
        ways = [*whole, *finalists]
        rounds = np.array(
            [
                [
                    [self._seconds(way, r, seed, inf if way in whole else 2 * limit) for way in ways]
                    for r, limit in zip(patterns, original, strict=True)
                ]
                for seed in range(2, 2 + self._bench.repeats)
            ]
        )
        # A stall outweighs the reads of a case, and among so many medians some would be of stalls.
        by_hdf5, by_sds, by_choice, by_default, *by_layout = np.min(rounds, axis=0).T
        best = min(np.minimum(each, np.minimum(by_hdf5, by_sds)).sum() for each in by_layout)
        log = self._bench.folder / "regret.log"
        log.write_text("")
        for reads in patterns:
            self._seconds(chosen, reads, 99, log=log)
        used = sum(f"replica={manifest.id:016x}" in log.read_text() for manifest in built)

        costs = self._costs(dataset, usage, calibration.models[0])
        held = [costs.predicted(Layout.of(each.layout), compression_of(each)) for each in built]
        fastest = np.min([costs.predicted_original, *held], axis=0)
        errors = [
            (reads.count, max(ratio := predicted[i] * reads.count / measured[i], 1 / ratio))
            for predicted, measured in [
                (fastest, by_choice),
                *[(costs.predicted_original, np.minimum(by_hdf5, by_sds))] * bool(built),
            ]
            for i, reads in enumerate(patterns)
        ]
        picks = {
            m.name: self._pick(self._costs(dataset, usage, m), times, original) for m in calibration.models
        }
        for name in (f"{self._case.seed}.grid", self._home.name, self._default_home.name):
            shutil.rmtree(self._backing / name)
        totals = by_hdf5.sum(), best, by_choice.sum(), by_default.sum()
        return Outcome(self._case, *totals, len(built), used, errors, picks)


def _case_row(outcome: Outcome) -> list[str]:
    case = outcome.case
    storage = f"{numbers_text(case.chunks)} {case.filter}" if case.chunks else "contiguous"
    return [
        f"{case.seed}: {numbers_text(case.shape)} {case.dtype}",
        storage,
        ", ".join(reads.kind for reads in case.patterns),
        *map(seconds_text, (outcome.plain, outcome.best, outcome.chosen)),
        f"{outcome.chosen / outcome.best:.2f}x",
        f"{outcome.by_default / outcome.best:.2f}x",
        f"{outcome.used} of {outcome.replicas}",
    ]


def _summarize(outcomes: list[Outcome], calibrating: float) -> None:
    print_table(
        ["case", "chunks", "reads", "plain", "best", "SDS", "regret", "by default", "replicas used"],
        list(map(_case_row, outcomes)),
    )
    regrets = [each.chosen / each.best for each in outcomes]
    by_default = [each.by_default / each.best for each in outcomes]
    harm, unused = (
        max(each.chosen / each.plain for each in outcomes),
        sum(e.replicas - e.used for e in outcomes),
    )
    counts, factors = np.array([error for each in outcomes for error in each.errors]).T
    close = counts[factors <= 2].sum() / counts.sum()
    rows = [
        ["median regret", f"{median(regrets) - 1:.0%}", "10%", verdict(median(regrets) <= 1.1)],
        ["worst regret", f"{max(regrets):.2f}x", "1.5x", verdict(max(regrets) <= 1.5)],
        ["median regret with the default settings", f"{median(by_default) - 1:.0%}", "", ""],
        ["worst regret with the default settings", f"{max(by_default):.2f}x", "", ""],
        ["most time, over plain HDF5's", f"{harm:.2f}x", "1.05x", verdict(harm <= 1.05)],
        [
            "replicas not used",
            f"{unused} of {sum(each.replicas for each in outcomes)}",
            "0",
            verdict(not unused),
        ],
        ["reads predicted within 2x", f"{close:.0%}", "90%", verdict(close >= 0.9)],
        ["calibration adds", seconds_text(calibrating), "3 s", verdict(calibrating <= 3)],
    ]
    print_table(["", "measured", "target", ""], rows)
    picks = {name: [each.picks[name] for each in outcomes] for name in outcomes[0].picks}
    print_table(
        ["model", "picks within 10% of the grid's best", "median", "worst"],
        [
            [
                name,
                f"{sum(each <= 1.1 for each in own)} of {len(own)}",
                f"{median(own):.2f}x",
                f"{max(own):.1f}x",
            ]
            for name, own in picks.items()
        ],
    )


def _calibrate(bench: Bench, home: Path) -> tuple[Calibration, float]:
    """And the seconds by which that takes longer than a command with nothing to do."""
    added = []
    for _ in range(3):
        shutil.rmtree(home, ignore_errors=True)
        seconds = []
        for command in ("status", "calibrate"):
            began = time.perf_counter()
            bench.sds(command, SDS_HOME=str(home))
            seconds.append(time.perf_counter() - began)
        added.append(seconds[1] - seconds[0])
    with closing(Catalog(home / "catalog")) as catalog:
        calibration = catalog.calibration.get(ONLY)
    assert calibration is not None
    return calibration, median(added)


def _measure(bench: Bench, backing: Path, folder: Path) -> None:
    first = int(os.environ.get("SDS_FIRST_SEED", _FIRST_SEED))
    cases = [draw(seed) for seed in range(first, first + _CASES)]
    for left in [*backing.glob("*.grid"), *backing.glob("*.home")]:
        shutil.rmtree(left)
    for case in (case for case in cases if not (backing / f"{case.seed}.h5").exists()):
        case.write(backing / "new")
        (backing / "new").rename(backing / f"{case.seed}.h5")
    os.sync()
    calibration, calibrating = _calibrate(bench, folder / "calibrated")
    command, environment = (
        [sys.executable, str(HERE / "regret_reader.py")],
        os.environ | {"LD_PRELOAD": str(SHIM)},
    )
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as reader:
        outcomes = [Trial(bench, reader, backing, folder, case).run(calibration) for case in cases]
    _summarize(outcomes, calibrating)


def _backing(bench: Bench) -> Path:
    (folder := bench.folder / "regret").mkdir(exist_ok=True)
    return folder


def local(bench: Bench) -> None:
    print(f"Regret on this storage. Cold, the best of {bench.repeats}.\n")
    _measure(bench, _backing(bench), _backing(bench))


def slow(bench: Bench) -> None:
    print(f"Regret on a slow file system. Cold, the best of {bench.repeats}.\n")
    with bench.slowfs(_backing(bench)) as mount:
        _measure(bench, _backing(bench), mount)
