"""The exponential of a softmax, in float32 and without a branch, so that its loops vectorise."""

import math

import numpy as np

from pdtrain.core.jit import inline

_LEAST = np.float32(-30)  # anything less gives 0, as its products could be denormal
_LOG2_E = np.float32(1.4426950408889634)
_LN2_HIGH, _LN2_LOW = np.float32(0.693359375), np.float32(-2.12194440e-4)
# A float32 of this size has no fraction, and its low bits are the exponent field of 2⁰.
_ROUNDER = np.float32((3 << 22) + 127)
_SERIES = tuple(np.float32(1 / math.factorial(n)) for n in range(7, -1, -1))
_ZERO = np.float32(0)


@inline
def softmax_exp(x: np.float32) -> np.float32:
    """`x` is at most 0. It uses +, − and × alone, which every CPU rounds alike."""
    bounded = _LEAST if x < _LEAST else x
    rounded = np.float32(bounded * _LOG2_E + _ROUNDER)
    twos = rounded - _ROUNDER
    rest, total = bounded - twos * _LN2_HIGH - twos * _LN2_LOW, _ZERO
    for coefficient in _SERIES:
        total = total * rest + coefficient
    power = np.int32(rounded.view(np.int32) << 23).view(np.float32)
    return _ZERO if x < _LEAST else total * power
