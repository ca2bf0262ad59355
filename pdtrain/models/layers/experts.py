"""The layers of models with several experts or towers, which lie side by side in one matrix."""

import math

import numpy as np

from pdtrain.core import elementary
from pdtrain.core.arrays import F32, F32x2, F32x2In
from pdtrain.core.jit import inline, kernel
from pdtrain.models.layers.dense import TINY, bias_backward
from pdtrain.models.layers.graph import EMPTY, Layer, Parameter, PassContext, ScratchMatrix

_ZERO = np.float32(0)
_LEAST_SHARE = 1e-12  # a smaller one is dropped, as it would lead to denormals
_exp = inline(elementary.exp)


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


@kernel
def _softmax(logits: F32x2In, shares: F32x2) -> None:
    powers = np.empty(logits.shape[1])
    for row in range(len(logits)):
        top, norm = logits[row, 0], 0.0
        for each in range(len(powers)):
            top = max(top, logits[row, each])
        for each in range(len(powers)):
            powers[each] = _exp(np.float64(logits[row, each]) - top)
            norm += powers[each]
        for each in range(len(powers)):
            share = powers[each] / norm
            shares[row, each] = 0 if share < _LEAST_SHARE else share


@kernel
def _mix(experts: F32x2In, shares: F32x2In, count: int, output: F32x2) -> None:
    width = np.uint64(experts.shape[1] // count)
    for row in range(len(output)):
        for at in range(output.shape[1]):
            output[row, at] = 0
        for gate in range(shares.shape[1] // count):
            to = np.uint64(gate) * width
            for expert in range(count):
                share, start = shares[row, gate * count + expert], np.uint64(expert) * width
                for at in range(width):
                    output[row, to + at] += share * experts[row, start + at]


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
    width = np.uint64(experts.shape[1] // count)
    for row in range(len(gradient)):
        for at in range(of_experts.shape[1]):
            of_experts[row, at] = 0
        for gate in range(shares.shape[1] // count):
            to, first, mean = np.uint64(gate) * width, gate * count, _ZERO
            for expert in range(count):
                share, start, dot = shares[row, first + expert], np.uint64(expert) * width, _ZERO
                for at in range(width):
                    of_experts[row, start + at] += share * gradient[row, to + at]
                for at in range(width):
                    dot += gradient[row, to + at] * experts[row, start + at]
                of_gates[row, first + expert] = dot
                mean += share * dot
            for each in range(first, first + count):
                value = shares[row, each] * (of_gates[row, each] - mean)
                of_gates[row, each] = _ZERO if abs(value) < TINY else value
