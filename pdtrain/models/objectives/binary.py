"""A label of 0 or 1: the logloss of a sigmoid."""

import math

import numpy as np

from pdtrain.core.arrays import F32In, F32x2, F32x2In
from pdtrain.core.batch import Batch
from pdtrain.core.intrinsics import exp_log
from pdtrain.core.jit import kernel
from pdtrain.models.layers.graph import PassContext
from pdtrain.models.objectives.metrics import MetricAccumulator, logloss
from pdtrain.models.objectives.objective import (
    LOGITS,
    SMALLEST_ERROR,
    Objective,
    OnnxNodes,
    Outputs,
)
from pdtrain.recipe.schema import Recipe


class Binary(Objective):
    """Predicts the chance of a 1, corrected for the negatives that `data.negative_rate` drops."""

    def __init__(self, recipe: Recipe, number: int) -> None:
        super().__init__(recipe, number)
        self._negative_rate = recipe.data.negative_rate

    def loss(self, outputs: Outputs, context: PassContext, gradients: Outputs) -> float:
        labels, weights = self.labels_and_weights(context.batch)
        return _loss(outputs[LOGITS], self.number, labels, weights, gradients[LOGITS])

    def predict(self, outputs: Outputs) -> F32x2:
        chances = np.empty((len(outputs[LOGITS]), 1), np.float32)
        _chances(outputs[LOGITS], self.number, self._negative_rate, chances)
        return chances

    def count(self, predictions: F32x2, batch: Batch, sums: MetricAccumulator) -> None:
        predicted, positive = predictions[:, 0].astype(np.float64), batch.labels > 0.5
        losses = logloss(np.where(positive, predicted, 1 - predicted))
        sums.add({"logloss": losses, "predicted": predicted, "positive": positive}, batch.weights)
        sums.add_scores(predicted, positive, batch.weights, batch.groups)

    def metrics(self, sums: MetricAccumulator) -> dict[str, float]:
        # A NaN prediction would still get a rank.
        are_numbers = math.isfinite(sums.ratio("predicted"))
        metrics = {
            "auc": sums.auc() if are_numbers else math.nan,
            "logloss": sums.ratio("logloss"),
            "calibration": sums.ratio("predicted", "positive"),
        }
        if sums.has_groups:
            metrics["group_auc"] = sums.group_auc() if are_numbers else math.nan
        return metrics

    def to_onnx(self, graph: OnnxNodes, outputs: dict[str, str]) -> str:
        logit = graph.columns(outputs[LOGITS], self.number, self.number + 1)
        return graph.node("Sigmoid", graph.node("Add", logit, math.log(self._negative_rate)))


OBJECTIVE = Binary


@kernel
def _loss(logits: F32x2In, column: int, labels: F32In, weights: F32In, gradient: F32x2) -> float:
    total, chances, logs = 0.0, np.empty(len(logits)), np.empty(len(logits))
    for row in range(len(logits)):
        chances[row] = logits[row, column]
    for row in range(len(logits)):  # on its own, this loop is vectorised
        odds = exp_log.exp(-abs(chances[row]))  # of the less likely label
        chances[row] = (1.0 if chances[row] >= 0 else odds) / (1.0 + odds)
        logs[row] = exp_log.log(1 + odds)
    for row in range(len(logits)):
        weight, label = weights[row] if len(weights) else np.float32(1), labels[row]
        logit, error = np.float64(logits[row, column]), chances[row] - label
        gradient[row, column] = 0 if abs(error) < SMALLEST_ERROR else error * weight
        total += (logs[row] + max(logit, 0.0) - logit * label) * weight
    return total


@kernel
def _chances(logits: F32x2In, column: int, negative_rate: float, chances: F32x2) -> None:
    for row in range(len(logits)):
        chances[row, 0] = 1 / (1 + exp_log.exp(-np.float64(logits[row, column])) / negative_rate)
