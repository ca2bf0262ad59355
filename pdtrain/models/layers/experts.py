"""The layers of models with several experts or towers, which lie side by side in one matrix."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from pdtrain.core.arrays import F32, F32x2, F32x2In
from pdtrain.core.intrinsics.floatwise import add_product, copy_floats, dot, set_to_product
from pdtrain.core.intrinsics.pointers import advance, row_of
from pdtrain.core.intrinsics.softmax_exp import softmax_exp
from pdtrain.core.jit import kernel
from pdtrain.models.layers.dense import TINY, Linear, bias_backward
from pdtrain.models.layers.graph import EMPTY, Layer, Parameter, PassContext, ScratchMatrix

_ZERO = np.float32(0)
_OWN_EXPERT_LOGIT = 2


class GroupedLinear(Layer):
    """A fully connected layer for each of some equal groups of the input's columns.

    Each has `width` outputs. The weight is [groups, inputs of a group, width].
    """

    def __init__(self, name: str, x: Layer, groups: int, width: int, *, relu: bool = False) -> None:
        super().__init__(name, [x], groups * width)
        self.groups, self.relu = groups, relu
        self.weight, self.bias = f"{name}.weight", f"{name}.bias"
        inputs = x.width // groups
        self.parameters = [
            Parameter(self.weight, (groups, inputs, width), "weight", 0, 1 / math.sqrt(inputs)),
            Parameter(self.bias, (self.width,), "bias", 0, 1 / math.sqrt(inputs)),
        ]
        self._input_gradient = ScratchMatrix(x.width)

    def forward(self, context: PassContext) -> F32x2:
        output, weights = self._output.rows(len(context.batch)), context.tensors[self.weight]
        xs, outs = self._by_group(self.inputs[0].output), self._by_group(output)
        for group, bias in enumerate(context.tensors[self.bias].reshape(self.groups, -1)):
            context.multiply(xs[group], weights[group], outs[group], bias, relu=self.relu)
        return output

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        active = self.output if self.relu else EMPTY
        bias_backward(gradient, active, context.tensor_gradients[self.bias])
        xs, of_outputs = self._by_group(self.inputs[0].output), self._by_group(gradient)
        of_weights = context.tensor_gradients[self.weight]
        if self.width == self.groups:  # as one row, a group's product fills whole vectors
            context.multiply(of_outputs.transpose(0, 2, 1), xs, of_weights.transpose(0, 2, 1))
        else:
            context.multiply(xs.transpose(0, 2, 1), of_outputs, of_weights)
        result, weights = self._input_gradient.rows(len(gradient)), context.tensors[self.weight]
        context.multiply(of_outputs, weights.transpose(0, 2, 1), self._by_group(result))
        self.inputs[0].add_gradient(result)

    def _by_group(self, matrix: F32x2) -> F32:
        """Return a view of [groups, rows, columns of a group]."""
        return matrix.reshape(len(matrix), self.groups, -1).transpose(1, 0, 2)


class Gates(Linear):
    """Each label's logits for the experts. At first each label favours an expert of its own.

    With even gates all labels pull at the same units, and the rare ones lose.
    """

    def __init__(self, x: Layer, labels: int, experts: int) -> None:
        super().__init__("gates", x, labels * experts, zeroed=True)
        self._experts = experts

    def initialize(self, tensors: dict[str, F32], seed: int) -> None:
        super().initialize(tensors, seed)
        for label, logits in enumerate(tensors[self.bias].reshape(-1, self._experts)):
            logits[label % self._experts] = _OWN_EXPERT_LOGIT


class GatedMixture(Layer):
    """For each gate, the experts' outputs, weighed by the softmax of that gate's logits.

    `gates` has a logit for each gate and expert, gate by gate.
    """

    def __init__(self, name: str, experts: Layer, gates: Layer, count: int) -> None:
        self.count = count  # of the experts
        super().__init__(name, [experts, gates], gates.width // count * (experts.width // count))
        self._shares, self._gate_gradient = (ScratchMatrix(gates.width) for _ in range(2))
        self._expert_gradient = ScratchMatrix(experts.width)

    def forward(self, context: PassContext) -> F32x2:
        rows, (experts, gates) = len(context.batch), self.inputs
        shares, output = self._shares.rows(rows), self._output.rows(rows)
        _softmax(gates.output.reshape(-1, self.count), shares.reshape(-1, self.count))
        _mix(experts.output, shares, self.count, output)
        return output

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        rows, (experts, gates) = len(gradient), self.inputs
        of_experts, of_gates = self._expert_gradient.rows(rows), self._gate_gradient.rows(rows)
        shares = self._shares.rows(rows)
        _mix_backward(experts.output, shares, self.count, gradient, of_experts, of_gates)
        experts.add_gradient(of_experts)
        gates.add_gradient(of_gates)


def use_he_initialization(layers: Iterable[Layer]) -> None:
    """Start the weights √6 times as large, and the biases at 0, so that ReLUs keep the variance.

    Each layer would otherwise shrink it sixfold, and a stack of five learns slowly from that.
    """
    gains = {"weight": math.sqrt(6), "bias": 0}
    for layer in layers:
        if isinstance(layer, Linear | GroupedLinear):
            layer.parameters = [
                dataclasses.replace(each, spread=each.spread * gains[each.kind])
                for each in layer.parameters
            ]


@kernel
def _softmax(logits: F32x2In, shares: F32x2) -> None:
    for row in range(len(logits)):
        top = logits[row, 0]
        for each in range(logits.shape[1]):
            top = max(top, logits[row, each])
        for each in range(logits.shape[1]):
            shares[row, each] = logits[row, each] - top
    flat = row_of(shares, 0)
    for at in range(shares.size):
        flat[at] = softmax_exp(flat[at])
    for row in range(len(shares)):
        norm = _ZERO
        for each in range(shares.shape[1]):
            norm += shares[row, each]
        for each in range(shares.shape[1]):
            shares[row, each] /= norm


@kernel
def _mix(experts: F32x2In, shares: F32x2In, count: int, output: F32x2) -> None:
    width = experts.shape[1] // count
    for row in range(len(output)):
        for gate in range(shares.shape[1] // count):
            total = advance(row_of(output, row), gate * width)
            own = advance(row_of(shares, row), gate * count)
            set_to_product(width, (total, row_of(experts, row), own[0]))
            for expert in range(1, count):
                add_product(
                    width, (total, advance(row_of(experts, row), expert * width), own[expert])
                )


@kernel
def _mix_backward(
    experts: F32x2In,
    shares: F32x2In,
    count: int,
    gradient: F32x2In,
    of_experts: F32x2,
    of_gates: F32x2,
) -> None:
    """`of_gates` gets the gradient of the logits, through the softmax."""
    width = experts.shape[1] // count
    for row in range(len(gradient)):
        copy_floats(experts.shape[1], (row_of(of_experts, row), _ZERO))
        for gate in range(shares.shape[1] // count):
            of_mixed, mean = advance(row_of(gradient, row), gate * width), _ZERO
            own = advance(row_of(shares, row), gate * count)
            of_own = advance(row_of(of_gates, row), gate * count)
            for expert in range(count):
                start = expert * width
                add_product(width, (advance(row_of(of_experts, row), start), of_mixed, own[expert]))
                of_own[expert] = dot(width, of_mixed, advance(row_of(experts, row), start))
                mean += own[expert] * of_own[expert]
            for expert in range(count):
                value = own[expert] * (of_own[expert] - mean)
                of_own[expert] = _ZERO if abs(value) < TINY else value
