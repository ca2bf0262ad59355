"""The layers at the start and the end of a `two_tower` model's towers."""

import numpy as np

from pdtrain.core.arrays import F32, F32In, F32x2, F32x2In
from pdtrain.core.intrinsics.floatwise import dot, floatwise, set_to_product
from pdtrain.core.intrinsics.pointers import row_of
from pdtrain.core.jit import kernel
from pdtrain.models.layers.dense import Concat
from pdtrain.models.layers.graph import Layer, PassContext, ScratchMatrix
from pdtrain.models.layers.sparse import DenseColumns, Embeddings
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import Tower, tower_columns, with_embeddings_of

_ZERO, _ONE = np.float32(0), np.float32(1)
_set_to_tangent = floatwise(lambda _, of_unit, unit, along, scale: (of_unit - unit * along) * scale)


def tower_input(recipe: Recipe, tower: Tower) -> Layer:
    """Return the tower's slots and then its dense inputs or, for no hidden layer, their sum."""
    slots = Embeddings(with_embeddings_of(recipe, tower), with_dense=False)
    slots.name = f"{tower}_embeddings"
    if not recipe.model.hidden and slots.width > (dim := slots.specs[0].key_width):
        return VectorSum(f"{tower}_sum", slots, dim)
    columns = recipe.data.dense_places(tower_columns(recipe, tower))
    if not columns:
        return slots
    dense = DenseColumns(f"{tower}_dense", columns, recipe.data.dense_width)
    return Concat(f"{tower}_inputs", [slots, dense]) if slots.width else dense


class VectorSum(Layer):
    """Reads its input as vectors of length `dim`, and adds them in their order."""

    def __init__(self, name: str, x: Layer, dim: int) -> None:
        super().__init__(name, [x], dim)

    def forward(self, context: PassContext) -> F32x2:
        x, total = self.inputs[0].output, self._output.zeros(len(context.batch))
        for start in range(0, x.shape[1], self.width):
            total += x[:, start : start + self.width]
        return total

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        self.inputs[0].add_gradient(np.tile(gradient, self.inputs[0].width // self.width))


class UnitLength(Layer):
    """Scales each row to length 1. Zeros, as of unseen keys, stay zeros and learn nothing."""

    LEAST_SQUARES = np.float32(1e-24)  # a row with less counts as zeros

    def __init__(self, name: str, x: Layer) -> None:
        super().__init__(name, [x], x.width)
        self._scales, self._input_gradient = ScratchMatrix(1), ScratchMatrix(x.width)

    def forward(self, context: PassContext) -> F32x2:
        units, scales = (each.rows(len(context.batch)) for each in (self._output, self._scales))
        _to_unit_length(self.inputs[0].output, self.LEAST_SQUARES, scales.ravel(), units)
        return units

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        result, scales = (each.rows(len(gradient)) for each in (self._input_gradient, self._scales))
        _to_unit_length_backward(self.output, scales.ravel(), gradient, result)
        self.inputs[0].add_gradient(result)


@kernel
def _to_unit_length(x: F32x2In, least_squares: np.float32, scales: F32, units: F32x2) -> None:
    for row in range(len(x)):
        squares = dot(x.shape[1], row_of(x, row), row_of(x, row))
        scales[row] = _ZERO if squares < least_squares else _ONE / np.sqrt(squares)
        set_to_product(x.shape[1], (row_of(units, row), row_of(x, row), scales[row]))


@kernel
def _to_unit_length_backward(units: F32x2In, scales: F32In, of_units: F32x2In, of_x: F32x2) -> None:
    for row in range(len(units)):
        unit, of_unit = row_of(units, row), row_of(of_units, row)
        along = dot(units.shape[1], unit, of_unit)
        _set_to_tangent(units.shape[1], (row_of(of_x, row), of_unit, unit, along, scales[row]))
