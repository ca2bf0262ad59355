"""The base class of objectives, and the objectives of a recipe."""

import importlib
from typing import Protocol

import numpy as np

from pdtrain.core.arrays import F32, F32x2
from pdtrain.core.batch import Batch
from pdtrain.models.layers.graph import PassContext
from pdtrain.models.objectives.metrics import MetricAccumulator
from pdtrain.recipe.schema import Recipe

LOGITS = "logits"  # the output of a model that predicts labels
SMALLEST_ERROR = 1e-12  # a smaller gradient is dropped, as it would lead to denormals

Outputs = dict[str, F32x2]  # a model's outputs, or their gradients, by name


class OnnxNodes(Protocol):
    """The ONNX graph that is being built."""

    def node(self, operator: str, *inputs: object, name: str = "", **attributes: object) -> str:
        """Add a node, and return the name of its value."""

    def columns(self, value: str, start: int, stop: int) -> str:
        """Add a node that takes some columns of a value."""


class Objective:
    """One target's loss, prediction and metrics.

    `loss` and `predict` keep to the arithmetic that `Layer` allows.
    """

    width = 1  # the columns of its prediction
    trains_on_all_rows = False  # even if its target is `given` another

    def __init__(self, recipe: Recipe, number: int) -> None:
        self.number, self.target = number, recipe.targets[number]

    def labels_and_weights(self, batch: Batch) -> tuple[F32, F32]:
        """Return its labels, and the weights of the rows' losses. Those are empty if all are 1."""
        target, weights = self.target, batch.weights
        if target.given is not None and not self.trains_on_all_rows:
            given = batch.label(target.given)
            weights = weights * given if len(weights) else given
        if target.weight != 1:
            weights = target.weight * (weights if len(weights) else np.ones(len(batch), np.float32))
        return batch.label(self.number), weights

    def loss(self, outputs: Outputs, context: PassContext, gradients: Outputs) -> float:
        """Return the weighted sum of the rows' losses, and fill in its part of `gradients`."""
        raise NotImplementedError

    def predict(self, outputs: Outputs) -> F32x2:
        """Return a new array of `width` columns."""
        raise NotImplementedError

    def count(self, predictions: F32x2, batch: Batch, sums: MetricAccumulator) -> None:
        """Add some rows to `sums`. Of several labels, `batch.labels` is its own."""
        raise NotImplementedError

    def metrics(self, sums: MetricAccumulator) -> dict[str, float]:
        """Return the metrics that its line in `OBJECTIVES` names. An undefined one is NaN."""
        raise NotImplementedError

    def to_onnx(self, graph: OnnxNodes, outputs: dict[str, str]) -> str:
        """Add the nodes that compute what `predict` does, and return the last one's value."""
        raise NotImplementedError


def objectives_of(recipe: Recipe) -> list[Objective]:
    """Import only the files that the recipe needs, since each has kernels to compile."""
    return [
        importlib.import_module(f"{__package__}.{target.objective}").OBJECTIVE(recipe, number)
        for number, target in enumerate(recipe.targets)
    ]
