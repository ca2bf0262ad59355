"""A label that is one of several classes: the logloss of a softmax."""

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


class Multiclass(Objective):
    """Predicts each class's chance. It takes all of the logits, so it is a model's only one."""

    def __init__(self, recipe: Recipe, number: int) -> None:
        super().__init__(recipe, number)
        self.width = recipe.logit_count

    def loss(self, outputs: Outputs, context: PassContext, gradients: Outputs) -> float:
        batch = context.batch
        return _loss(outputs[LOGITS], batch.labels, batch.weights, gradients[LOGITS])

    def predict(self, outputs: Outputs) -> F32x2:
        _softmax(outputs[LOGITS], chances := np.empty(outputs[LOGITS].shape, np.float32))
        return chances

    def count(self, predictions: F32x2, batch: Batch, sums: MetricAccumulator) -> None:
        chances = predictions[np.arange(len(batch)), batch.labels.astype(np.int64)]
        right = predictions.argmax(axis=1) == batch.labels
        sums.add({"logloss": logloss(chances), "right": right}, batch.weights)

    def metrics(self, sums: MetricAccumulator) -> dict[str, float]:
        loss = sums.ratio("logloss")  # NaN if a prediction is, which would still get a rank
        accuracy = sums.ratio("right") if math.isfinite(loss) else math.nan
        return {"accuracy": accuracy, "logloss": loss}

    def to_onnx(self, graph: OnnxNodes, outputs: dict[str, str]) -> str:
        return graph.node("Softmax", outputs[LOGITS])


OBJECTIVE = Multiclass


@kernel
def _loss(logits: F32x2In, labels: F32In, weights: F32In, gradient: F32x2) -> float:
    total, classes = 0.0, logits.shape[1]
    for row in range(len(logits)):
        weight, label = weights[row] if len(weights) else np.float32(1), labels[row]
        top, norm, loss = logits[row, 0], 0.0, 0.0
        for each in range(classes):
            top = max(top, logits[row, each])
        for each in range(classes):
            gradient[row, each] = exp_log.exp(np.float64(logits[row, each] - top))
            norm += gradient[row, each]
        for each in range(classes):
            error = gradient[row, each] / norm
            if each == label:
                loss, error = exp_log.log(norm) + top - logits[row, each], error - 1
            gradient[row, each] = 0 if abs(error) < SMALLEST_ERROR else error * weight
        total += float(loss * weight)
    return total


@kernel
def _softmax(logits: F32x2In, chances: F32x2) -> None:
    classes = logits.shape[1]
    for row in range(len(logits)):
        top, norm = np.float64(logits[row, 0]), 0.0
        for each in range(classes):
            top = max(top, np.float64(logits[row, each]))
        for each in range(classes):
            chances[row, each] = exp_log.exp(logits[row, each] - top)
            norm += chances[row, each]
        for each in range(classes):
            chances[row, each] /= norm
