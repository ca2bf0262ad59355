"""The optimizer rules for sparse rows: one function for each name in `SPARSE_RULES`.

A rule makes one update of one part of a row: `n` weights, followed by their state in Paddle's
order. `gradient` and `show` are the key's sums over the step, and `lr` includes the schedule.
The last two words of an Adam's state are beta1 and beta2 to the power of the next update's number.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pdtrain.core.builtin import rules
from pdtrain.core.intrinsics.floatwise import dot, floatwise
from pdtrain.core.intrinsics.pointers import Pointer, advance
from pdtrain.core.jit import inline
from pdtrain.tables.memory.layout import Struct

ADAM, PADDLE_ADAM, FTRL = map(rules.sparse_rule_number, ("adam", "paddle_adam", "ftrl"))
ZERO, ONE = np.float32(0), np.float32(1)
# Smaller values become 0. It is far above the denormals, so no result depends on whether a thread
# flushes those itself.
TINY = np.float32(1e-30)


@inline
def flushed(value: np.float32) -> np.float32:
    return ZERO if abs(value) < TINY else value


@inline
def clipped(part: Struct, weight: np.float32) -> np.float32:
    """Keep a weight within its bounds, unless it is not finite: divergence must stay visible."""
    if abs(weight) < np.inf:
        weight = min(max(weight, part.low), part.high)
    return flushed(weight)


@floatwise
def _descend(weight: Any, gradient: Any, step: Any, low: Any, high: Any, tiny: Any) -> Any:
    """`clipped(part, weight - step * gradient)`, for several weights at a time."""
    moved = (weight - step * gradient).clamped(low, high)
    return moved.or_zero_unless(abs(moved) >= tiny)


@inline
def ftrl_weight(part: Struct, z: np.float32, squares: np.float32, lr: np.float32) -> np.float32:
    if abs(z) <= part.l1:
        return ZERO
    shrunk = z - part.l1 if z > 0 else z + part.l1
    weight: np.float32 = -shrunk / ((part.beta + np.sqrt(squares)) / lr + part.l2)
    return weight


@inline
def adagrad(
    part: Struct, n: int, weights: Pointer, gradient: Pointer, lr: np.float32, show: np.float32
) -> None:
    state = advance(weights, n)
    state[0] = flushed(state[0] + dot(n, gradient, gradient) / np.float32(n))
    step = lr / np.sqrt(part.initial_g2sum + state[0])
    _descend(n, (weights, gradient, step, part.low, part.high, TINY))


@inline
def sgd(
    part: Struct, n: int, weights: Pointer, gradient: Pointer, lr: np.float32, show: np.float32
) -> None:
    _descend(n, (weights, gradient, lr, part.low, part.high, TINY))


@inline
def momentum(
    part: Struct, n: int, weights: Pointer, gradient: Pointer, lr: np.float32, show: np.float32
) -> None:
    velocities = advance(weights, n)
    for i in range(n):
        velocity = velocities[i] = flushed(part.momentum * velocities[i] + gradient[i])
        weights[i] = clipped(part, weights[i] - lr * velocity)


@inline
def adam(
    part: Struct, n: int, weights: Pointer, gradient: Pointer, lr: np.float32, show: np.float32
) -> None:
    """Paddle's differs only in that it does not correct epsilon for the bias."""
    state = advance(weights, n)
    correction = np.sqrt(ONE - state[2 * n + 1])
    step = lr * correction / (ONE - state[2 * n])
    epsilon = part.epsilon * (correction if part.rule == ADAM else ONE)
    for i in range(n):
        mean = flushed(part.beta1 * state[i] + (ONE - part.beta1) * gradient[i])
        square = gradient[i] * gradient[i]
        square = flushed(part.beta2 * state[n + i] + (ONE - part.beta2) * square)
        state[i], state[n + i] = mean, square
        weights[i] = clipped(part, weights[i] - step * mean / (np.sqrt(square) + epsilon))
    state[2 * n] = flushed(state[2 * n] * part.beta1)
    state[2 * n + 1] = flushed(state[2 * n + 1] * part.beta2)


@inline
def ftrl(
    part: Struct, n: int, weights: Pointer, gradient: Pointer, lr: np.float32, show: np.float32
) -> None:
    state = advance(weights, n)
    for i in range(n if lr else 0):
        squares = flushed(state[n + i] + gradient[i] * gradient[i])
        sigma = (np.sqrt(squares) - np.sqrt(state[n + i])) / lr
        state[i], state[n + i] = flushed(state[i] + gradient[i] - sigma * weights[i]), squares
        weights[i] = clipped(part, ftrl_weight(part, state[i], squares, lr))


@inline
def paddle_adagrad(
    part: Struct, n: int, weights: Pointer, gradient: Pointer, lr: np.float32, show: np.float32
) -> None:
    state, squares = advance(weights, n), ZERO
    shows = show if part.show_scale and show > 0 else ONE
    step = lr * np.sqrt(part.initial_g2sum / (part.initial_g2sum + state[0]))
    for i in range(n):
        scaled = gradient[i] / shows
        weights[i] = clipped(part, weights[i] - step * scaled)
        squares += scaled * scaled
    state[0] = flushed(state[0] + squares / np.float32(n))


@inline
def paddle_std_adagrad(
    part: Struct, n: int, weights: Pointer, gradient: Pointer, lr: np.float32, show: np.float32
) -> None:
    state = advance(weights, n)
    shows = show if part.show_scale and show > 0 else ONE
    for i in range(n):
        scaled = gradient[i] / shows
        step = lr * np.sqrt(part.initial_g2sum / (part.initial_g2sum + state[i]))
        weights[i] = clipped(part, weights[i] - step * scaled)
        state[i] = flushed(state[i] + scaled * scaled)


paddle_naive, paddle_adam = sgd, adam


def _dispatcher(number: int, names: list[str]) -> Callable[..., None]:
    """Chain the named rules into what compiles to one if-elif: a kernel cannot index functions."""
    rule: Callable[..., None] = globals()[names[number]]
    if number == len(names) - 1:
        return rule
    later_rules = _dispatcher(number + 1, names)

    @inline
    def dispatch(
        part: Struct, n: int, weights: Pointer, gradient: Pointer, lr: np.float32, show: np.float32
    ) -> None:
        if part.rule == number:
            rule(part, n, weights, gradient, lr, show)
        else:
            later_rules(part, n, weights, gradient, lr, show)

    return dispatch


apply_rule = _dispatcher(0, list(rules.SPARSE_RULES))  # runs the rule that `part.rule` names
