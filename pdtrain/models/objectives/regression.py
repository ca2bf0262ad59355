"""A label that is any number: the squared error."""

import math

import numpy as np

from pdtrain.core.arrays import F32In, F32x2, F32x2In
from pdtrain.core.batch import Batch
from pdtrain.core.jit import kernel
from pdtrain.models.layers.graph import PassContext
from pdtrain.models.objectives.metrics import MetricAccumulator
from pdtrain.models.objectives.objective import LOGITS, Objective, OnnxNodes, Outputs
from pdtrain.recipe.schema import Recipe


class Regression(Objective):
    """The model learns the scaled label. Predictions and metrics are in the label's own units."""

    def __init__(self, recipe: Recipe, number: int) -> None:
        super().__init__(recipe, number)
        self._mean, self._spread = self.target.units or (0.0, 1.0)
        # Among several labels the loss stays scaled, as it is in the sum that is minimised.
        self._loss_unit = self._spread * self._spread if len(recipe.targets) == 1 else 1.0

    def loss(self, outputs: Outputs, context: PassContext, gradients: Outputs) -> float:
        labels, weights = self.labels_and_weights(context.batch)
        units = self._mean, self._spread
        scaled = _loss(outputs[LOGITS], self.number, labels, *units, weights, gradients[LOGITS])
        return scaled * self._loss_unit

    def predict(self, outputs: Outputs) -> F32x2:
        scaled = outputs[LOGITS][:, self.number, None].astype(np.float64)
        return (scaled * self._spread + self._mean).astype(np.float32)

    def count(self, predictions: F32x2, batch: Batch, sums: MetricAccumulator) -> None:
        errors = predictions[:, 0].astype(np.float64) - batch.labels
        sums.add({"squared": errors**2, "absolute": np.abs(errors)}, batch.weights)

    def metrics(self, sums: MetricAccumulator) -> dict[str, float]:
        return {"rmse": math.sqrt(sums.ratio("squared")), "mae": sums.ratio("absolute")}

    def to_onnx(self, graph: OnnxNodes, outputs: dict[str, str]) -> str:
        scaled = graph.columns(outputs[LOGITS], self.number, self.number + 1)
        return graph.node("Add", graph.node("Mul", scaled, self._spread), self._mean)


OBJECTIVE = Regression


@kernel
def _loss(
    logits: F32x2In,
    column: int,
    labels: F32In,
    mean: float,
    spread: float,
    weights: F32In,
    gradient: F32x2,
) -> float:
    total = 0.0
    for row in range(len(logits)):
        weight = weights[row] if len(weights) else np.float32(1)
        error = np.float64(logits[row, column]) - np.float32((labels[row] - mean) / spread)
        gradient[row, column] = 2 * error * weight
        total += float(error * error * weight)
    return total
