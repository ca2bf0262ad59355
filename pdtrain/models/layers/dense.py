"""The dense layers."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from pdtrain.core.arrays import F32, F32In, F32x2, F32x2In
from pdtrain.core.intrinsics.floatwise import add_floats, floatwise
from pdtrain.core.intrinsics.pointers import row_of
from pdtrain.core.jit import kernel
from pdtrain.models.layers.graph import EMPTY, Layer, Parameter, PassContext, ScratchMatrix

# Smaller gradients are flushed to zero, so that their products cannot be denormal.
TINY = np.float32(1e-18)
_ZERO, _ONE = np.float32(0), np.float32(1)
# By a product, or LLVM would store only the zeros, under a mask, which is slow on AMD's CPUs.
_through_relu = floatwise(
    lambda value, active, zero, one, tiny: (
        zero + value * one.or_zero_unless(active > zero).or_zero_unless(abs(value) >= tiny)
    )
)


class Linear(Layer):
    """A fully connected layer, with a ReLU if asked. The weight is [inputs, outputs]."""

    def __init__(
        self, name: str, x: Layer, width: int, *, relu: bool = False, zeroed: bool = False
    ) -> None:
        super().__init__(name, [x], width)
        self.relu = relu
        self.weight, self.bias = f"{name}.weight", f"{name}.bias"
        spread = 0.0 if zeroed or not x.width else 1 / math.sqrt(x.width)
        if x.width:
            self.parameters.append(Parameter(self.weight, (x.width, width), "weight", 0, spread))
        self.parameters.append(Parameter(self.bias, (width,), "bias", 0, spread))
        self._no_weight = np.empty((0, width), np.float32)  # for an input without columns
        self._input_gradient = ScratchMatrix(x.gradient_width)

    def forward(self, context: PassContext) -> F32x2:
        x = self.inputs[0]
        output = self._output.rows(len(x.output))
        weight = context.tensors[self.weight] if x.width else self._no_weight
        return context.multiply(
            x.output, weight, output, context.tensors[self.bias], relu=self.relu
        )

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        x = self.inputs[0]
        active = self.output if self.relu else EMPTY
        bias_backward(gradient, active, context.tensor_gradients[self.bias])
        if x.width and self.width == 1:  # as one row, the product fills whole vectors
            context.multiply(gradient.T, x.output, context.tensor_gradients[self.weight].T)
        elif x.width:
            context.multiply(x.output.T, gradient, context.tensor_gradients[self.weight])
        if x.gradient_width:
            weight, out = context.tensors[self.weight], self._input_gradient.rows(len(gradient))
            x.add_gradient(context.multiply(gradient, weight[: x.gradient_width].T, out))


@kernel
def bias_backward(gradient: F32x2, active: F32x2In, bias_gradient: F32) -> None:
    """Sum the gradient's rows. Where `active` is a ReLU's output, pass it through that first."""
    width = len(bias_gradient)
    if gradient.shape[1] != width or (len(active) and active.shape != gradient.shape):
        raise ValueError("the gradient does not have the layer's shape")
    bias_gradient[:] = 0
    for row in range(len(gradient)):
        if len(active):
            _through_relu(width, (row_of(gradient, row), row_of(active, row), _ZERO, _ONE, TINY))
        add_floats(width, (row_of(bias_gradient, 0), row_of(gradient, row)))


class BatchNormRelu(Layer):
    """Batch normalisation and a ReLU.

    It uses the statistics of the lane's batch in training, and running statistics outside it.
    """

    EPSILON, MOMENTUM = 1e-5, 0.1

    def __init__(self, name: str, x: Layer) -> None:
        super().__init__(name, [x], x.width)
        self.parameters = [
            Parameter(f"{name}.scale", (x.width,), "bias", 1),
            Parameter(f"{name}.shift", (x.width,), "bias"),
            Parameter(f"{name}.mean", (x.width,), "buffer"),
            Parameter(f"{name}.variance", (x.width,), "buffer", 1),
        ]
        self._normal, self._products = ScratchMatrix(x.width), ScratchMatrix(x.width)
        self._inverse_deviation = np.ones(x.width, np.float32)

    def forward(self, context: PassContext) -> F32x2:
        x, rows = self.inputs[0].output, len(context.batch)
        scale, shift, mean, variance = (context.tensors[each.name] for each in self.parameters)
        normal, output = self._normal.rows(rows), self._output.rows(rows)
        if context.seed is None:
            np.subtract(x, mean, out=normal)
            variance = np.maximum(variance, 0)  # stale pushes can overshoot, outside sync mode
        else:
            mean_push, variance_push = (
                context.tensor_gradients[p.name] for p in self.parameters[2:]
            )
            batch_mean = x.mean(axis=0)
            np.subtract(x, batch_mean, out=normal)
            squares = np.multiply(normal, normal, out=output).sum(axis=0)
            push = rows * self.MOMENTUM if rows > 1 else 0  # one row says nothing of the variance
            mean_push[:] = push * (batch_mean - mean)
            variance_push[:] = push * (squares / max(rows - 1, 1) - variance)
            variance = squares / rows
        self._inverse_deviation[:] = 1 / np.sqrt(variance + self.EPSILON)
        normal *= self._inverse_deviation
        _scale_shift_relu(normal, scale, shift, output)
        return output

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        rows, normal = len(gradient), self._normal.rows(len(gradient))
        of_scale, of_shift = (context.tensor_gradients[each.name] for each in self.parameters[:2])
        bias_backward(gradient, self.output, of_shift)
        np.multiply(gradient, normal, out=self._products.rows(rows)).sum(axis=0, out=of_scale)
        normal *= of_scale / rows
        gradient -= normal
        gradient -= of_shift / rows
        gradient *= context.tensors[self.parameters[0].name] * self._inverse_deviation
        self.inputs[0].add_gradient(gradient)


@kernel
def _scale_shift_relu(x: F32x2In, scale: F32In, shift: F32In, output: F32x2) -> None:
    for row in range(len(x)):
        for column in range(len(scale)):
            value = x[row, column] * scale[column] + shift[column]
            output[row, column] = _ZERO if value < 0 else value  # a NaN stays


class Dropout(Layer):
    """Zeroes a share of its input in training, drawn from the seed, the lane and the step."""

    def __init__(self, name: str, x: Layer, share: float) -> None:
        super().__init__(name, [x], x.width)
        self._threshold = min(round(share * 65536), 65535)  # a 16-bit draw below this drops
        self._mask = ScratchMatrix(x.width)

    def forward(self, context: PassContext) -> F32x2:
        x = self.inputs[0].output
        if context.seed is None:
            return x
        bits = np.random.PCG64([*context.seed, zlib.crc32(self.name.encode())])
        draws = bits.random_raw(x.size // 4 + 1).view(np.uint16)[: x.size].reshape(x.shape)
        scale = np.float32(65536 / (65536 - self._threshold))
        mask = np.multiply(draws >= self._threshold, scale, out=self._mask.rows(len(x)))
        return np.multiply(x, mask, out=self._output.rows(len(x)))

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        gradient *= self._mask.rows(len(gradient))
        self.inputs[0].add_gradient(gradient)


class Concat(Layer):
    """Joins the columns of its inputs."""

    def __init__(self, name: str, inputs: Sequence[Layer]) -> None:
        super().__init__(name, inputs, sum(x.width for x in inputs))
        self._input_gradients = [ScratchMatrix(x.gradient_width) for x in inputs]

    def forward(self, context: PassContext) -> F32x2:
        output = self._output.rows(len(context.batch))
        return np.concatenate([x.output for x in self.inputs], axis=1, out=output)

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        start = 0
        for x, scratch in zip(self.inputs, self._input_gradients, strict=True):
            if x.gradient_width:
                part = scratch.rows(len(gradient))
                part[...] = gradient[:, start : start + x.gradient_width]
                x.add_gradient(part)
            start += x.width
