"""One pserver's blocks of the dense parameters, with their optimizer."""

import math
from collections.abc import Sequence

import numpy as np

from pdtrain.core.arrays import F32, F32In, F32x2, F64In
from pdtrain.core.builtin import rules
from pdtrain.core.dense_layout import BLOCK, DenseLayout
from pdtrain.core.elementary import whole_power
from pdtrain.core.jit import inline, kernel
from pdtrain.recipe.train import Optimizer
from pdtrain.tables.kernels.optimizers import ONE, TINY, flushed

SGD, MOMENTUM, ADAGRAD, ADAM = map(rules.dense_rule_number, ("sgd", "momentum", "adagrad", "adam"))
_whole_power = inline(whole_power)


class DenseShard:
    """A run of dense blocks with their optimizer state, which gradients update in place."""

    def __init__(
        self, layout: DenseLayout, blocks: range, optimizer: Optimizer, state: F32x2
    ) -> None:
        """`state` has the parameters as its first row, and then the optimizer's arrays."""
        size = len(blocks) * BLOCK
        if state.shape != (1 + optimizer.state_arrays, size):
            raise ValueError(f"a state of shape {state.shape} does not fit {len(blocks)} blocks")
        self.state = np.require(state, np.float32, ["C", "W"])
        self.blocks, self._optimizer = blocks, optimizer
        self._rule = rules.dense_rule_number(optimizer.name)
        self._trained = min(size, max(0, (layout.trained_blocks - blocks.start) * BLOCK))
        self._sum, self._zeros = np.empty(size, np.float32), np.zeros(size, np.float32)
        decay = optimizer.beta1 if self._rule == ADAM else optimizer.momentum
        self._settings = np.array([optimizer.lr, decay, optimizer.beta2, optimizer.epsilon])

    def apply(
        self,
        gradients: Sequence[F32],
        rows: float,
        updates: int,
        rate: float,
        part: range | None = None,
    ) -> None:
        """Make one update from the shard's gradients, summed in order and divided by `rows`.

        An array may go on after its gradient. `updates` is the number made before this one. Threads
        may update different `part`s of `blocks` at the same time.
        """
        if not rows or not gradients:
            return
        part, first_block = self.blocks if part is None else part, self.blocks.start
        start, stop = (part.start - first_block) * BLOCK, (part.stop - first_block) * BLOCK
        first, last = gradients[0], gradients[-1] if len(gradients) > 1 else self._zeros
        for gradient in gradients[1:-1]:
            np.add(first[start:stop], gradient[start:stop], out=self._sum[start:stop])
            first = self._sum
        _update(
            self._rule, self._settings, self.state, first, last, start, stop, self._trained,
            rows, updates, rate,
        )  # fmt: skip

    def merge_state(self, delta: F32x2, share: float) -> None:
        """Add `share` of a lane's change of `state`."""
        self.state += np.float32(share) * delta
        if rules.DENSE_RULES[
            self._optimizer.name
        ].has_squares:  # a late delta can overshoot a square
            squares = self.state[-1]
            squares[(squares < 0) & np.isfinite(squares)] = 0
        self.state[np.abs(self.state) < TINY] = 0


@kernel
def _update(
    rule: int,
    settings: F64In,
    state: F32x2,
    first: F32In,
    last: F32In,
    start: int,
    stop: int,
    trained: int,
    rows: float,
    updates: int,
    rate: float,
) -> None:
    """Apply a rule to the sum of two gradients. No result depends on the SIMD width."""
    if min(len(first), len(last)) < state.shape[1]:
        raise ValueError("a gradient is shorter than the shard")
    exact_lr, exact_epsilon = settings[0] * rate, settings[3]
    if rule == ADAM:
        correction = math.sqrt(1 - _whole_power(settings[2], updates + 1))
        exact_lr *= correction / (1 - _whole_power(settings[1], updates + 1))
        exact_epsilon *= correction
    scale, lr, epsilon = np.float32(1 / rows), np.float32(exact_lr), np.float32(exact_epsilon)
    decay, beta2 = np.float32(settings[1]), np.float32(settings[2])
    middle = min(stop, max(start, trained))
    for i in range(middle, stop):  # a buffer adds its mean change
        state[0, i] = flushed(state[0, i] + (first[i] + last[i]) * scale)
    a, b, weights = first[start:middle], last[start:middle], state[0][start:middle]
    means, squares = state[min(1, len(state) - 1)][start:middle], state[-1][start:middle]
    if rule == SGD:
        for i in range(len(weights)):
            weights[i] = flushed(weights[i] - lr * ((a[i] + b[i]) * scale))
    elif rule == MOMENTUM:
        for i in range(len(weights)):
            velocity = means[i] = flushed(decay * means[i] + (a[i] + b[i]) * scale)
            weights[i] = flushed(weights[i] - lr * velocity)
    elif rule == ADAGRAD:
        for i in range(len(weights)):
            gradient = (a[i] + b[i]) * scale
            square = squares[i] = flushed(squares[i] + gradient * gradient)
            weights[i] = flushed(weights[i] - lr * gradient / (np.sqrt(square) + epsilon))
    elif rule == ADAM:
        for i in range(len(weights)):
            gradient = (a[i] + b[i]) * scale
            mean = flushed(decay * means[i] + (ONE - decay) * gradient)
            square = flushed(beta2 * squares[i] + (ONE - beta2) * (gradient * gradient))
            means[i], squares[i] = mean, square
            weights[i] = flushed(weights[i] - lr * mean / (np.sqrt(square) + epsilon))
