"""Table I of Liu et al.: does each model pick the fastest of three transpositions for unseen reads?"""

import random
from collections.abc import Iterator
from contextlib import closing
from math import prod
from statistics import median

import numpy as np
from bench import Bench, evict, print_table, verdict
from inputs import cube

from sds.core import native
from sds.models import regression
from sds.proto.model_pb2 import Measurement, Model
from sds.proto.replica_pb2 import Manifest
from sds.reorganizers.specimens import Hyperslab, Specimen
from sds.server.catalog import ONLY, Catalog

_ORDERS = ["0,1,2", "1,2,0", "2,0,1"]
_READS = 24


def _held_out(shape: list[int]) -> Iterator[Hyperslab]:
    """Eight each of lines, planes and sub-cubes, in a dataset 35 times the size of the calibration's."""
    rng = random.Random(1)
    for number in range(_READS):
        rank = 1 + number // 8
        long = [(number + step) % 3 for step in range(rank)]
        shares = [
            (0, 1, rng.uniform(0.3, 1), rng.uniform(0.05, 0.4))[rank * (axis in long)] for axis in range(3)
        ]
        lengths = [max(1, int(extent * share)) for extent, share in zip(shape, shares, strict=True)]
        yield [(rng.randrange(extent - n + 1), 1, n, 1) for extent, n in zip(shape, lengths, strict=True)]


def _measure(bench: Bench, specimens: list[Specimen]) -> list[Measurement]:
    reads = list(_held_out(list(specimens[0].dataset.shape)))
    buffer = np.ones(8 * max(prod(count for _, _, count, _ in hyperslab) for hyperslab in reads), np.uint8)
    measurements = []
    for number, hyperslab in enumerate(reads):
        times: list[list[float]] = [[] for _ in specimens]
        for _ in range(2 * bench.repeats + 1):
            for specimen, seconds in zip(specimens, times, strict=True):
                evict(specimen.path)
                seconds.append(specimen.time_read(hyperslab, buffer))
        for specimen, seconds in zip(specimens, times, strict=True):
            assert specimen.layout is not None
            features = native.read_features(
                specimen.dataset.SerializeToString(), specimen.layout.SerializeToString(), hyperslab
            )
            measurements.append(
                Measurement(features=features, seconds=median(seconds), selection=number, cold=True)
            )
    return measurements


def main(bench: Bench) -> None:
    bench.reset()
    for order in _ORDERS:
        bench.sds("reorganize", bench.input(cube), "--dataset", "data", "--order", order)
    manifests = {
        path: Manifest.FromString(native.read_manifest(path)) for path in (bench.home / "replicas").iterdir()
    }
    bench.sds("calibrate")  # just before the reads, since the speed of shared storage drifts
    measurements = _measure(bench, [Specimen(path, m.dataset, m.layout) for path, m in manifests.items()])
    with closing(Catalog(bench.home / "catalog")) as catalog:
        calibration = catalog.calibration.get(ONLY)
    assert calibration is not None
    rows = []
    for number, fitted in enumerate(calibration.models):
        model = Model()
        regression.score(model, regression.predict(fitted.coefficients, measurements), measurements)
        met = verdict(model.good_picks >= 23 and model.r_squared >= 0.95) if number == 0 else ""
        name = fitted.name + (" (in use)" if number == 0 else "")
        rows.append(
            [
                name,
                f"{model.good_picks} of {model.picks}",
                f"{model.r_squared:.3f}",
                f"{model.median_error:.0%}",
                met,
            ]
        )
    print(
        "Models from `sds calibrate`, on cold reads of three transpositions of 1 GiB. Target: "
        "23 picks, R2 0.95.\n"
    )
    print_table(["model", "picks within 10% of the best", "R2", "median error", ""], rows)
