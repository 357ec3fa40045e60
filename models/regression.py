"""Fits the cost models to timed reads, and scores them on reads that they have not seen.

Importing this takes a second.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LinearRegression

from sds.proto import model_pb2 as pb
from sds.proto.model_pb2 import Calibration, Measurement, Model

_BASIC = [pb.CONSTANT, pb.BLOCK_DEPTH, pb.BLOCK_GAP]
_INDEPENDENT = [*_BASIC, pb.CONTENTION]
_COLLECTIVE = [*_INDEPENDENT, pb.PROCESSES, pb.AGGREGATORS, pb.BYTES_PER_AGGREGATOR]
_PRODUCTS = [pb.DEPTH_GAP, pb.DEPTH_CONTENTION, pb.GAP_CONTENTION, pb.DEPTH_GAP_CONTENTION]

# The first four are equations 3 to 6 of Liu et al.
TERMS = {
    "basic": _BASIC,
    "independent": _INDEPENDENT,
    "collective": _COLLECTIVE,
    "multiplicative": [*_INDEPENDENT, *_PRODUCTS],
    # It counts block gaps as breaks between blocks. The sum over axes grows with the extent of the dataset,
    # so a coefficient from a calibration would not carry over to a larger one.
    "extended": [
        pb.CONSTANT,
        pb.BLOCK_DEPTH,
        pb.CONTENTION,
        pb.PROCESSES,
        pb.AGGREGATORS,
        pb.BYTES_PER_AGGREGATOR,
        pb.SOURCE_GAPS,
        pb.REPLICA_WAITS,
        pb.REPLICA_GAPS,
        pb.REPLICA_DEPTH,
        pb.SOURCE_READS,
        pb.SOURCE_BYTES,
        pb.CHUNKS_LOADED,
        pb.INFLATED_BYTES,
        pb.DEFLATED_BYTES,
        pb.UNFILTERED_BYTES,
        pb.REPLICA_READS,
        pb.REPLICA_BYTES,
        pb.CHUNKS,
        pb.SOURCE_RUNS,
        pb.TILES,
        pb.REPLICA_RUNS,
        pb.GATHERED_ELEMENTS,
        pb.TRANSPOSED_BYTES,
        pb.RESULT_BYTES,
        pb.REPLICA_CALL,
        pb.DIRECT_INFLATED_BYTES,
        pb.DIRECT_DEFLATED_BYTES,
        pb.DIRECT_UNFILTERED_BYTES,
        pb.SCATTERED_RUNS,
        pb.REPLICA_OPENS,
        pb.STREAMED_DEPTH,
        pb.TARGET_GAPS,
        pb.OTHERS_GAPS,
        pb.OTHERS_DEPTH,
    ],
}
# Coefficients that are not fitted, by model. This feature is in seconds already.
FIXED = {"extended": {pb.GIVEN_SECONDS: 1.0}}
GOOD_PICK = 1.1  # times the fastest layout's time
_FOLDS = 4
_ROW_BYTES = 4096  # that add one to the block depth
# A calibration is short, so each coefficient is drawn toward what processors usually take, in nanoseconds.
_USUAL = {
    pb.CONSTANT: 5000,
    pb.SOURCE_READS: 1500,
    pb.SOURCE_BYTES: 0.1,
    pb.CHUNKS_LOADED: 5000,
    pb.INFLATED_BYTES: 1.2,
    pb.DEFLATED_BYTES: 3,
    pb.UNFILTERED_BYTES: 1.5,
    pb.DIRECT_INFLATED_BYTES: 0.5,
    pb.DIRECT_DEFLATED_BYTES: 1.5,
    pb.DIRECT_UNFILTERED_BYTES: 0.5,
    pb.REPLICA_READS: 1500,
    pb.REPLICA_BYTES: 0.15,
    pb.CHUNKS: 3000,
    pb.SOURCE_RUNS: 15,
    pb.TILES: 400,
    pb.REPLICA_RUNS: 6,
    pb.GATHERED_ELEMENTS: 1.5,
    pb.SCATTERED_RUNS: 3,
    pb.TRANSPOSED_BYTES: 0.3,
    pb.RESULT_BYTES: 0.2,
    pb.REPLICA_CALL: 5000,
}
_FIRST_READ_SECONDS = 1e-3  # of a process, to start threads and to touch its code and buffers
_PRIOR_WEIGHT = 0.25  # a coefficient that is off by all of its usual value is as bad as a read off by this

Vector = NDArray[np.float64]


def _table(measurements: Sequence[Measurement]) -> tuple[Vector, Vector]:
    return np.array([list(m.features) for m in measurements]), np.array([m.seconds for m in measurements])


def prior_of(measured: Calibration) -> dict[int, float]:
    """What the extended model's coefficients are expected to be on this storage."""
    row_seconds = _ROW_BYTES / measured.bytes_per_second
    return {feature: nanoseconds / 1e9 for feature, nanoseconds in _USUAL.items()} | {
        pb.BLOCK_DEPTH: row_seconds / 2,
        pb.SOURCE_GAPS: measured.seek_seconds,
        pb.REPLICA_WAITS: measured.seek_seconds,
        pb.REPLICA_GAPS: measured.queued_seconds / 2,
        pb.TARGET_GAPS: measured.queued_seconds / 2,
        pb.OTHERS_GAPS: measured.queued_seconds,
        pb.OTHERS_DEPTH: row_seconds,
        pb.REPLICA_OPENS: measured.open_seconds + _FIRST_READ_SECONDS,
        pb.CONTENTION: measured.seek_seconds / 10,  # for one process it would stand in for the waits
    }


def fit(
    name: str,
    measurements: Sequence[Measurement],
    prior: Mapping[int, float] | None = None,
    fitted: Sequence[int] = (),
) -> list[float]:
    """Coefficients by feature. None is negative. Only `extended` takes the prior.

    `fitted` replaces the model's own terms.
    """
    fitted = list(fitted or TERMS[name])
    expected = np.array([(prior or {}).get(term, 0) * (name == "extended") for term in fitted])
    pulls = _PRIOR_WEIGHT * np.eye(len(expected))[expected > 0] / expected[expected > 0, None]
    features, seconds = _table(measurements)
    terms = features[:, fitted]
    # Reads span microseconds to minutes, so errors count relative to the time. Once there is a prediction it
    # shares that role: relative to the measured time alone, lucky reads would pull the fit down.
    scale = seconds
    for _ in range(3):
        relative = np.vstack([terms / scale[:, None], pulls])
        norms = np.maximum(np.linalg.norm(relative, axis=0), 1e-300)
        regression = LinearRegression(positive=True, fit_intercept=False).fit(
            relative / norms, np.concatenate([seconds / scale, pulls @ expected])
        )
        weights = regression.coef_ / norms
        scale = np.maximum(np.sqrt(terms @ weights * seconds), seconds / 2)
    coefficients = np.zeros(features.shape[1])
    coefficients[fitted] = weights
    for feature, coefficient in FIXED.get(name, {}).items():
        coefficients[feature] = coefficient
    return [float(c) for c in coefficients]


def predict(coefficients: Sequence[float], measurements: Sequence[Measurement]) -> Vector:
    return np.asarray(_table(measurements)[0] @ np.array(coefficients))


def score(model: Model, predicted: Vector, measurements: Sequence[Measurement]) -> None:
    seconds = _table(measurements)[1]
    model.r_squared = 1 - ((predicted - seconds) ** 2).sum() / ((seconds - seconds.mean()) ** 2).sum()
    model.median_error = float(np.median(np.abs(predicted / seconds - 1)))
    layouts = defaultdict(list)
    for row, measurement in enumerate(measurements):
        if measurement.cold:
            layouts[measurement.selection].append(row)
    contests = [rows for rows in layouts.values() if len(rows) > 1]
    model.picks = len(contests)
    model.good_picks = sum(
        bool(seconds[rows][predicted[rows].argmin()] <= GOOD_PICK * seconds[rows].min()) for rows in contests
    )


def fit_all(measurements: Sequence[Measurement], prior: Mapping[int, float] | None = None) -> list[Model]:
    """Every model, the best first. Each is scored by cross-validation over selections, then fitted on all."""
    streams = [m for m in measurements if m.features[pb.STREAMED_DEPTH] < 0]  # too few to hold any out
    measurements = [m for m in measurements if m.features[pb.STREAMED_DEPTH] >= 0]
    folds = np.array([m.selection % _FOLDS for m in measurements])
    models = []
    for name in TERMS:
        held_out = np.zeros(len(measurements))
        for fold in np.unique(folds):
            training = [m for m, f in zip(measurements, folds, strict=True) if f != fold]
            held_out[folds == fold] = predict(fit(name, training, prior), measurements)[folds == fold]
        model = Model(name=name, coefficients=fit(name, measurements + streams * (name == "extended"), prior))
        score(model, held_out, measurements)
        models.append(model)
    return sorted(models, key=lambda model: model.median_error)
