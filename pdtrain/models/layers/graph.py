"""The base class of layers, their parameters, and what one pass gives them."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from pdtrain.core.arrays import F32, U32, F32x2
from pdtrain.core.batch import Batch
from pdtrain.core.dense_layout import TensorKind
from pdtrain.models.matrix.multiplier import Multiplier
from pdtrain.telemetry.timers import Timers

EMPTY = np.empty((0, 0), np.float32)


class ScratchMatrix:
    """A matrix of a fixed width that is allocated again only when it has to grow."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._array = self._last = np.empty((0, width), np.float32)

    def rows(self, count: int) -> F32x2:
        if count == len(self._last):
            return self._last
        if count > len(self._array):
            size = (count + count // 8) * self.width
            flat = np.empty(size + 16, np.float32)
            aligned = flat[-flat.ctypes.data % 64 // 4 :][:size]
            self._array = aligned.reshape(count + count // 8, self.width)
        self._last = self._array[:count]
        return self._last

    def zeros(self, count: int) -> F32x2:
        array = self.rows(count)
        array.fill(0)
        return array


class PassContext(msgspec.Struct, gc=False):
    """The batch, parameters and gradients of one pass. The gradients exist only in training."""

    multiply: Multiplier  # for every matrix product: numpy's differ from one CPU to the next
    batch: Batch
    indexes: list[U32]  # per table, as in Lookup
    rows: list[F32x2]
    counts: list[F32x2]
    tensors: dict[str, F32]
    row_gradients: list[F32x2]  # layers add to these
    tensor_gradients: dict[str, F32]  # each is overwritten by the layer that owns it
    seed: tuple[int, int, int] | None  # job.seed, lane and step; None outside training


@dataclass(frozen=True, slots=True)
class Parameter:
    """A dense tensor that a layer declares. It starts uniform in `centre` ± `spread`."""

    name: str
    shape: tuple[int, ...]
    kind: TensorKind
    centre: float = 0.0
    spread: float = 0.0


class Layer:
    """One node of a network, which computes a matrix of `width` columns from its inputs.

    Only the first `gradient_width` columns depend on something that is trained, and the gradient
    has only those. A layer may overwrite the gradient that it is given, unless it is a term of the
    logits.

    So that every CPU gives the same bits, a layer keeps to `context.multiply`, kernels, and numpy's
    + − × ÷, `sqrt` and `sum`. `core/elementary.py` has exp and log.
    """

    def __init__(
        self, name: str, inputs: Sequence["Layer"], width: int, gradient_width: int | None = None
    ) -> None:
        self.name, self.inputs, self.width = name, inputs, width
        self.gradient_width = width if gradient_width is None else gradient_width
        self.parameters: list[Parameter] = []
        self.output: F32x2 = EMPTY
        self.gradient: F32x2 | None = None
        self._output, self._gradient_sum = ScratchMatrix(width), ScratchMatrix(self.gradient_width)

    def forward(self, context: PassContext) -> F32x2:
        raise NotImplementedError

    def backward(self, context: PassContext, gradient: F32x2) -> None:
        """Fill in its parameters' gradients, and call `add_gradient` of its inputs."""
        raise NotImplementedError

    def add_gradient(self, gradient: F32x2) -> None:
        if self.gradient is None:
            self.gradient = gradient
        else:
            total = self._gradient_sum.rows(len(gradient))
            self.gradient = np.add(self.gradient, gradient, out=total)

    def time_parts(self, timers: Timers) -> None:
        """Give the parts of this layer timers of their own, if it has any."""

    def initialize(self, tensors: dict[str, F32], seed: int) -> None:
        for each in self.parameters:
            random = np.random.default_rng([seed, zlib.crc32(each.name.encode())])
            drawn = random.uniform(-1, 1, math.prod(each.shape)).reshape(each.shape)
            tensors[each.name][...] = each.centre + each.spread * drawn


def topological_order(terms: Sequence[Layer]) -> list[Layer]:
    """Return all the layers that `terms` depend on, each after its inputs."""
    ordered: dict[Layer, None] = {}

    def visit(layer: Layer) -> None:
        if layer not in ordered:
            for each in layer.inputs:
                visit(each)
            ordered[layer] = None

    for term in terms:
        visit(term)
    return list(ordered)
