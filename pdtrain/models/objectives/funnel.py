"""A later stage of a funnel, such as the purchase after a click, learnt over all rows (ESMM).

The sigmoid of a stage's logit is its chance given the stage before. So the chance that a row
reaches it is the product of the sigmoids up to it, and the loss is the logloss of that product.
"""

import functools

import numpy as np

from pdtrain.core.arrays import F32In, F32x2, F32x2In
from pdtrain.core.intrinsics import exp_log
from pdtrain.core.jit import kernel
from pdtrain.models.layers.graph import PassContext
from pdtrain.models.objectives.binary import Binary
from pdtrain.models.objectives.objective import LOGITS, SMALLEST_ERROR, OnnxNodes, Outputs
from pdtrain.recipe.schema import Recipe

_LEAST_MISS = 1e-300  # the chance of not reaching a stage, which is divided by


class Funnel(Binary):
    """Predicts the chance of reaching its stage: from the start, or from the stage `given`."""

    trains_on_all_rows = True

    def __init__(self, recipe: Recipe, number: int) -> None:
        super().__init__(recipe, number)
        self._first = 0 if self.target.given is None else self.target.given + 1

    def loss(self, outputs: Outputs, context: PassContext, gradients: Outputs) -> float:
        labels, weights = self.labels_and_weights(context.batch)
        return _loss(outputs[LOGITS], self.number, labels, weights, gradients[LOGITS])

    def predict(self, outputs: Outputs) -> F32x2:
        chances = np.empty((len(outputs[LOGITS]), 1), np.float32)
        _chances(outputs[LOGITS], self._first, self.number, chances)
        return chances

    def to_onnx(self, graph: OnnxNodes, outputs: dict[str, str]) -> str:
        chances = graph.node("Sigmoid", outputs[LOGITS])
        stages = (graph.columns(chances, at, at + 1) for at in range(self._first, self.number + 1))
        return functools.reduce(functools.partial(graph.node, "Mul"), stages)


OBJECTIVE = Funnel


@kernel
def _loss(logits: F32x2In, last: int, labels: F32In, weights: F32In, gradient: F32x2) -> float:
    """Set the gradient's column `last`, and add to those of the earlier stages."""
    total, stops = 0.0, np.empty(last + 1)  # each stage's chance of ending the funnel
    for row in range(len(logits)):
        weight = weights[row] if len(weights) else np.float32(1)
        # `missed` is 1 - `reached`, as a sum that loses no digits when it is small.
        reached, missed, loss = 1.0, 0.0, 0.0
        for stage in range(last + 1):
            logit = np.float64(logits[row, stage])
            odds = exp_log.exp(-abs(logit))  # of the less likely outcome
            stops[stage] = (odds if logit >= 0 else 1.0) / (1.0 + odds)
            missed += reached * stops[stage]
            reached *= (1.0 if logit >= 0 else odds) / (1.0 + odds)
            if labels[row]:
                loss += exp_log.log(1 + odds) + max(-logit, 0.0)
        factor = -1.0
        if not labels[row]:
            missed = _LEAST_MISS if missed < _LEAST_MISS else missed
            loss, factor = -exp_log.log(missed), reached / missed
        gradient[row, last] = 0
        for stage in range(last + 1):
            error = factor * stops[stage]
            gradient[row, stage] += 0.0 if abs(error) < SMALLEST_ERROR else error * weight
        total += float(loss * weight)
    return total


@kernel
def _chances(logits: F32x2In, first: int, last: int, chances: F32x2) -> None:
    for row in range(len(logits)):
        chance = 1.0
        for stage in range(first, last + 1):
            chance /= 1 + exp_log.exp(-np.float64(logits[row, stage]))
        chances[row, 0] = chance
