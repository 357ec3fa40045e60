"""Fits the cost models to timed reads, and scores them on reads that they have not seen."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sds.proto import model_pb2 as pb
from sds.proto.model_pb2 import Measurement, Model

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
        pb.DEPTH_CONTENTION,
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
    ],
}
# Coefficients that are not fitted, by model. This feature is in seconds already.
FIXED = {"extended": {pb.REPLICA_DECODING: 1.0}}
GOOD_PICK = 1.1  # times the fastest layout's time
_FOLDS = 4

Vector = NDArray[np.float64]


def _table(measurements: Sequence[Measurement]) -> tuple[Vector, Vector]:
    return np.array([list(m.features) for m in measurements]), np.array([m.seconds for m in measurements])


def fit(name: str, measurements: Sequence[Measurement]) -> list[float]:
    """Coefficients by feature. None is negative, so no prediction is."""
    from sklearn.linear_model import LinearRegression  # the import takes a second

    features, seconds = _table(measurements)
    terms = features[:, TERMS[name]]
    # Reads span microseconds to minutes, so errors count relative to the time. Once there is a prediction it
    # shares that role: relative to the measured time alone, lucky reads would pull the fit down.
    scale = seconds
    for _ in range(3):
        relative = terms / scale[:, None]
        norms = np.maximum(np.linalg.norm(relative, axis=0), 1e-300)
        regression = LinearRegression(positive=True, fit_intercept=False).fit(
            relative / norms, seconds / scale
        )
        weights = regression.coef_ / norms
        scale = np.maximum(np.sqrt(terms @ weights * seconds), seconds / 2)
    coefficients = np.zeros(features.shape[1])
    coefficients[TERMS[name]] = weights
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


def fit_all(measurements: Sequence[Measurement]) -> list[Model]:
    """Every model, the best first. Each is scored by cross-validation over selections, then fitted on all."""
    folds = np.array([m.selection % _FOLDS for m in measurements])
    models = []
    for name in TERMS:
        held_out = np.zeros(len(measurements))
        for fold in np.unique(folds):
            training = [m for m, f in zip(measurements, folds, strict=True) if f != fold]
            held_out[folds == fold] = predict(fit(name, training), measurements)[folds == fold]
        model = Model(name=name, coefficients=fit(name, measurements))
        score(model, held_out, measurements)
        models.append(model)
    return sorted(models, key=lambda model: model.median_error)
