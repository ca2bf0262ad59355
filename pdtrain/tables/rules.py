"""The optimizer rules for one part of a row: `part.weights` weights, followed by their state.

State starts at zero, but for the last two words of the Adams: beta1 and beta2 to the power of the
coming update's number. The order of the state is Paddle's.
"""

import numpy as np

from pdtrain.core.jit import inline
from pdtrain.tables import layout
from pdtrain.tables.index import mix
from pdtrain.tables.layout import Record
from pdtrain.tables.pointers import Pointer, after

ZERO, ONE = np.float32(0), np.float32(1)
# So far above the denormals that it does not matter whether the thread flushes those itself.
TINY = np.float32(1e-30)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def flushed(value: np.float32) -> np.float32:
    return ZERO if abs(value) < TINY else value


@inline
def settled(part: Record, weight: np.float32) -> np.float32:
    """Keep a weight within its bounds, unless it is not finite: that must be noticed."""
    if part.bounded and abs(weight) < np.inf:
        weight = min(max(weight, part.low), part.high)
    return flushed(weight)


@inline
def uniform(seed: np.uint64, key: np.uint64, draw: int) -> float:
    """Return a number in [0, 1) that depends on the arguments alone."""
    return float(mix(mix(key ^ seed) + np.uint64(draw + 1) * GOLDEN) >> np.uint64(40)) / 2**24


@inline
def initial_weight(part: Record, seed: np.uint64, key: np.uint64, column: int) -> np.float32:
    """Column 0 is embed_w, and embedx follows."""
    drawn = 2 * uniform(seed, key, column) - 1 if part.initial_range else 0.0
    return settled(part, np.float32(drawn * part.initial_range))


@inline
def start(part: Record, words: Pointer, seed: np.uint64, key: np.uint64, column: int) -> None:
    """Give a part its first weights and state. `column` is that of its first weight."""
    for i in range(part.words):
        words[i] = initial_weight(part, seed, key, column + i) if i < part.weights else ZERO
    if part.weights and part.rule in (layout.ADAM, layout.PADDLE_ADAM):
        words[part.words - 2], words[part.words - 1] = part.beta1, part.beta2


@inline
def ftrl_weight(part: Record, z: np.float32, squares: np.float32, lr: np.float32) -> np.float32:
    if abs(z) <= part.l1:
        return ZERO
    shrunk = z - part.l1 if z > 0 else z + part.l1
    weight: np.float32 = -shrunk / ((part.beta + np.sqrt(squares)) / lr + part.l2)
    return weight


@inline
def apply(
    part: Record, n: int, weights: Pointer, gradient: Pointer, show: np.float32, rate: np.float32
) -> None:
    """Make one update of n weights. `show` is the key's count in this step."""
    rule, lr, state = part.rule, part.lr * rate, after(weights, n)
    if rule == layout.ADAGRAD:
        squares = ZERO
        for i in range(n):
            squares += gradient[i] * gradient[i]
        state[0] = flushed(state[0] + squares / np.float32(n))
        step = lr / np.sqrt(part.initial_g2sum + state[0])
        for i in range(n):
            weights[i] = settled(part, weights[i] - step * gradient[i])
    elif rule in (layout.PADDLE_ADAGRAD, layout.STD_ADAGRAD):
        shows = show if part.show_scale and show > 0 else ONE
        squares, each = ZERO, rule == layout.STD_ADAGRAD
        for i in range(n):
            scaled = gradient[i] / shows
            step = lr * np.sqrt(part.initial_g2sum / (part.initial_g2sum + state[i * each]))
            weights[i] = settled(part, weights[i] - step * scaled)
            squares += scaled * scaled
            if each:
                state[i] = flushed(state[i] + scaled * scaled)
        if not each:
            state[0] = flushed(state[0] + squares / np.float32(n))
    elif rule in (layout.ADAM, layout.PADDLE_ADAM):
        correction = np.sqrt(ONE - state[2 * n + 1])
        step = lr * correction / (ONE - state[2 * n])
        epsilon = part.epsilon * (correction if rule == layout.ADAM else ONE)
        for i in range(n):
            mean = flushed(part.beta1 * state[i] + (ONE - part.beta1) * gradient[i])
            square = gradient[i] * gradient[i]
            square = flushed(part.beta2 * state[n + i] + (ONE - part.beta2) * square)
            state[i], state[n + i] = mean, square
            weights[i] = settled(part, weights[i] - step * mean / (np.sqrt(square) + epsilon))
        state[2 * n] = flushed(state[2 * n] * part.beta1)
        state[2 * n + 1] = flushed(state[2 * n + 1] * part.beta2)
    elif rule == layout.FTRL:
        for i in range(n if lr else 0):
            squares = flushed(state[n + i] + gradient[i] * gradient[i])
            sigma = (np.sqrt(squares) - np.sqrt(state[n + i])) / lr
            state[i], state[n + i] = flushed(state[i] + gradient[i] - sigma * weights[i]), squares
            weights[i] = settled(part, ftrl_weight(part, state[i], squares, lr))
    else:
        for i in range(n):
            velocity = gradient[i]
            if rule == layout.MOMENTUM:
                velocity = state[i] = flushed(part.momentum * state[i] + velocity)
            weights[i] = settled(part, weights[i] - lr * velocity)
