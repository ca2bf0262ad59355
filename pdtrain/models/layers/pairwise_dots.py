"""The interaction layer of DLRM.

An example's products are too few for `context.multiply`, and those of a whole batch would not stay
in the cache. So the kernels take one example at a time through the tiles of `matrix/`.
"""

import numpy as np

from pdtrain.core.arrays import F32x2, F32x2In
from pdtrain.core.intrinsics.floatwise import copy_floats
from pdtrain.core.intrinsics.pointers import advance, row_of
from pdtrain.core.jit import inline, kernel
from pdtrain.models.layers.graph import Layer, PassContext, ScratchMatrix
from pdtrain.models.matrix.blocks import NO_FLOOR, Matrix, corner, pack
from pdtrain.models.matrix.simd import FLOAT, TILE_ROWS, VECTOR, narrow_tile


class PairwiseDots(Layer):
    """Reads its input as vectors of length `dim`, and gives the dot product of each pair."""

    def __init__(self, name: str, x: Layer, dim: int) -> None:
        self.dim, self.vectors = dim, x.width // dim
        super().__init__(name, [x], self.vectors * (self.vectors - 1) // 2)
        self._input_gradient = ScratchMatrix(x.width)
        self._transposed = _padded_zeros(dim, self.vectors)
        self._products = _padded_zeros(TILE_ROWS, self.vectors)
        self._padded_vectors = _padded_zeros(self.vectors, dim)
        self._triangle = _padded_zeros(self.vectors, self.vectors)
        self._zeros = _padded_zeros(1, 1)

    def forward(self, context: PassContext) -> F32x2:
        output = self._output.rows(len(context.batch))
        _forward(self.inputs[0].output, self._transposed, self._products, self._zeros, output)
        return output

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        x, result = self.inputs[0], self._input_gradient.rows(len(gradient))
        _backward(x.output, gradient, self._padded_vectors, self._triangle, self._zeros, result)
        x.add_gradient(result)


def _padded_zeros(rows: int, columns: int) -> F32x2:
    """A tile reads whole vectors of the processor."""
    return ScratchMatrix(-(-columns // VECTOR) * VECTOR).zeros(rows)


@inline
def _matrix(array: F32x2In, row: int, row_step: int) -> Matrix:
    """Read `array`, from this row on, as a matrix whose rows are `row_step` floats apart."""
    return int(np.int64(array.ctypes.data)) + row * array.strides[0], FLOAT * row_step, FLOAT


@inline
def _whole(array: F32x2In) -> Matrix:
    return _matrix(array, 0, array.shape[1])


@inline
def _swapped(matrix: Matrix) -> Matrix:
    return matrix[0], matrix[2], matrix[1]


@kernel
def _forward(x: F32x2In, transposed: F32x2, products: F32x2, zeros: F32x2In, output: F32x2) -> None:
    dim = len(transposed)
    count, right, start = x.shape[1] // dim, _whole(transposed), (_whole(zeros)[0], 0)
    for row in range(len(x)):
        vectors, at = _matrix(x, row, dim), 0
        pack(_swapped(vectors), dim, count, right[0], right[1])
        for first in range(0, count - 1, TILE_ROWS):
            height = min(TILE_ROWS, count - 1 - first)
            for column in range((first + 1) // VECTOR * VECTOR, count, VECTOR):
                b, out = corner(right, 0, column)[:2], corner(_whole(products), 0, column)[:2]
                shape = height, dim, VECTOR
                narrow_tile(corner(vectors, first, 0), b, start, out, shape, NO_FLOOR)
            for vector in range(first, first + height):
                later = advance(row_of(products, vector - first), vector + 1)
                copy_floats(count - 1 - vector, (advance(row_of(output, row), at), later))
                at += count - 1 - vector


@kernel
def _backward(
    x: F32x2In, gradient: F32x2In, padded: F32x2, triangle: F32x2, zeros: F32x2In, result: F32x2
) -> None:
    """`triangle` gets an example's gradients above its diagonal. The rest of it stays zero."""
    count = len(triangle)
    dim, vectors, upper = x.shape[1] // count, _whole(padded), _whole(triangle)
    for row in range(len(x)):
        pack(_matrix(x, row, dim), count, dim, vectors[0], vectors[1])
        at = 0
        for vector in range(count - 1):
            later = advance(row_of(triangle, vector), vector + 1)
            copy_floats(count - 1 - vector, (later, advance(row_of(gradient, row), at)))
            at += count - 1 - vector
        for first in range(0, count, TILE_ROWS):
            height = min(TILE_ROWS, count - first)
            for column in range(0, dim, VECTOR):
                out = corner(_matrix(result, row, dim), first, column)[:2]
                narrow_tile(  # the pairs with earlier vectors
                    corner(_swapped(upper), first, 0), corner(vectors, 0, column)[:2],
                    (_whole(zeros)[0], 0), out, (height, first + height, dim - column), NO_FLOOR,
                )  # fmt: skip
                narrow_tile(  # and then those with later ones
                    corner(upper, first, first), corner(vectors, first, column)[:2],
                    out, out, (height, count - first, dim - column), NO_FLOOR,
                )  # fmt: skip
