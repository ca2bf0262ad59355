"""Calibration: what a model predicted, beside what happened, from its lowest predictions up."""

import math

import msgspec
import numpy as np

from pdtrain.core.arrays import F64, F32x2, F64x2
from pdtrain.core.batch import Batch
from pdtrain.models.objectives.tally import of_one_label
from pdtrain.recipe.schema import Recipe

BINS = 10
_RUNS = 1 << 12  # of neighbouring predictions, which stand for all rows so far
_MOST_PENDING = 1 << 18
# The first columns of a run. Then come its rows, and its weighted sums of predictions and outcomes.
_LOW, _HIGH, _WEIGHT = range(3)


class ReliabilityBin(msgspec.Struct, frozen=True):
    """The rows whose predictions lie from `low` to `high`, and their weighted means."""

    low: float
    high: float
    rows: int
    predicted: float
    observed: float


class Bias(msgspec.Struct, frozen=True):
    """The mean prediction and outcome of all rows."""

    predicted: float
    observed: float
    error: float  # the standard error of their difference
    spread: float  # the outcome's standard deviation


class Reliability:
    """One label's predictions and outcomes, in bounded memory.

    For classes, the prediction is the likeliest one's chance, and the outcome that it was right.
    """

    def __init__(self, recipe: Recipe, number: int) -> None:
        self._target, self._number = recipe.targets[number], number
        self._runs: list[F64x2] = []
        self._pending = 0
        self._squares = self._variance = 0.0

    def add(self, predictions: F32x2, batch: Batch) -> None:
        if not len(batch):
            return
        if self._target.is_class:
            predicted = predictions.max(axis=1).astype(np.float64)
            observed = (predictions.argmax(axis=1) == batch.labels).astype(np.float64)
        else:
            predictions, batch = of_one_label(self._target, self._number, predictions, batch)
            predicted = predictions[:, 0].astype(np.float64)
            observed = batch.labels.astype(np.float64)
        weight = batch.weights.astype(np.float64) if len(batch.weights) else np.ones(len(batch))
        counted = (weight > 0) & np.isfinite(predicted)
        predicted, observed, weight = predicted[counted], observed[counted], weight[counted]
        is_number = self._target.is_number
        variance = (predicted - observed) ** 2 if is_number else predicted * (1 - predicted)
        self._variance += float((weight**2 * variance).sum())
        self._squares += float((weight * observed**2).sum())
        sums = [weight, np.ones(len(weight)), weight * predicted, weight * observed]
        self._runs.append(np.column_stack([predicted, predicted, *sums]))
        self._pending += len(weight)
        if self._pending > _MOST_PENDING:
            self._runs, self._pending = [self._joined(_RUNS)], 0

    def table(self) -> list[ReliabilityBin]:
        """Return bins of about equal weight. Equal predictions share one, so they may be fewer."""
        return [
            ReliabilityBin(low, high, round(rows), predicted / weight, observed / weight)
            for low, high, weight, rows, predicted, observed in self._joined(BINS).tolist()
        ]

    def bias(self) -> Bias | None:
        for _, _, weight, _, predicted, observed in self._joined(1).tolist():
            spread = math.sqrt(max(0.0, self._squares / weight - (observed / weight) ** 2))
            error = math.sqrt(self._variance) / weight
            return Bias(predicted / weight, observed / weight, error, spread)
        return None

    def _joined(self, count: int) -> F64x2:
        runs = np.concatenate([np.empty((0, 6)), *self._runs])
        if not len(runs):
            return runs
        middles = (runs[:, _LOW] + runs[:, _HIGH]) / 2
        order = np.argsort(middles, kind="stable")
        runs = _join(runs[order], middles[order])
        ends = np.cumsum(runs[:, _WEIGHT])
        places = np.floor((ends - runs[:, _WEIGHT] / 2) * (count / ends[-1]))
        return _join(runs, np.minimum(places, count - 1))


def _join(runs: F64x2, places: F64) -> F64x2:
    """Join the neighbours that have the same place."""
    starts = np.flatnonzero(np.r_[True, places[1:] != places[:-1]])
    low = np.minimum.reduceat(runs[:, _LOW], starts)
    high = np.maximum.reduceat(runs[:, _HIGH], starts)
    return np.column_stack([low, high, np.add.reduceat(runs[:, _WEIGHT:], starts)])
