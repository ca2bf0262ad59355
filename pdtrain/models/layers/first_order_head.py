"""How a model of several labels reads `embed_w`."""

from pdtrain.core.arrays import F32
from pdtrain.models.layers.dense import Linear
from pdtrain.models.layers.sparse import FirstOrder


class FirstOrderHead(Linear):
    """Weighs the sum of `embed_w` for each label, beginning with the first label alone.

    It is all that a model knows of an id without a vector, and what a model of one label brings.
    """

    def __init__(self, x: FirstOrder, labels: int) -> None:
        super().__init__("first_order_head", x, labels, zeroed=True)

    def initialize(self, tensors: dict[str, F32], seed: int) -> None:
        super().initialize(tensors, seed)
        tensors[self.weight][0, 0] = 1
