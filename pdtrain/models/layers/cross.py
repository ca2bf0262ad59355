"""The cross layer of DCN-v2."""

from pdtrain.core.arrays import F32x2, F32x2In
from pdtrain.core.intrinsics.floatwise import floatwise, set_to_product
from pdtrain.core.intrinsics.pointers import row_of
from pdtrain.core.jit import kernel
from pdtrain.models.layers.graph import Layer, PassContext, ScratchMatrix

_set_to_product_and_sum = floatwise(lambda _, a, b, term: a * b + term)


class Cross(Layer):
    """first × mixed + last, element by element."""

    def __init__(self, name: str, first: Layer, mixed: Layer, last: Layer) -> None:
        super().__init__(name, [first, mixed, last], first.width)
        self._of_first = ScratchMatrix(first.gradient_width)
        self._of_mixed = ScratchMatrix(mixed.gradient_width)

    def forward(self, context: PassContext) -> F32x2:
        first, mixed, last = (x.output for x in self.inputs)
        _forward(first, mixed, last, output := self._output.rows(len(first)))
        return output

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        first, mixed, last = self.inputs
        of_first, of_mixed = self._of_first.rows(len(gradient)), self._of_mixed.rows(len(gradient))
        _backward(gradient, first.output, mixed.output, last is first, of_first, of_mixed)
        mixed.add_gradient(of_mixed)
        if first.gradient_width:
            first.add_gradient(of_first)
        if last is not first:
            last.add_gradient(gradient)


@kernel
def _forward(first: F32x2In, mixed: F32x2In, last: F32x2In, output: F32x2) -> None:
    operands = row_of(output, 0), row_of(first, 0), row_of(mixed, 0), row_of(last, 0)
    _set_to_product_and_sum(output.size, operands)


@kernel
def _backward(
    gradient: F32x2In,
    first: F32x2In,
    mixed: F32x2In,
    first_is_last: bool,
    of_first: F32x2,
    of_mixed: F32x2,
) -> None:
    for row in range(len(gradient)):
        given, factor, target = row_of(gradient, row), row_of(mixed, row), row_of(of_first, row)
        set_to_product(of_mixed.shape[1], (row_of(of_mixed, row), given, row_of(first, row)))
        if first_is_last:
            _set_to_product_and_sum(of_first.shape[1], (target, given, factor, given))
        else:
            set_to_product(of_first.shape[1], (target, given, factor))
