"""The loss of a torch module that has its own, in place of its objectives' losses."""

from collections.abc import Sequence

import numpy as np

from pdtrain.models.layers.graph import Layer, PassContext
from pdtrain.models.layers.torch_module import TorchLayer
from pdtrain.models.objectives.objective import Objective, Outputs


class ModuleLoss:
    """Gives the method that `model.loss` names the labels and weights that the objectives have."""

    def __init__(self, layer: Layer, objectives: Sequence[Objective]) -> None:
        assert isinstance(layer, TorchLayer)
        self._layer, self._objectives = layer, objectives

    def loss(self, outputs: Outputs, context: PassContext, gradients: Outputs) -> float:
        """It leaves `gradients` alone: the layer's backward pass starts from the loss itself."""
        all_labels, all_weights = [], []
        for objective in self._objectives:
            labels, weights = objective.labels_and_weights(context.batch)
            if units := objective.target.units:
                labels = ((labels.astype(np.float64) - units[0]) / units[1]).astype(np.float32)
            all_labels.append(labels.astype(np.int64) if objective.target.is_class else labels)
            all_weights.append(weights if len(weights) else np.ones(len(labels), np.float32))
        return self._layer.own_loss(all_labels, all_weights)
