"""exp, log, cosine and powers from +, −, × and ÷ alone, which every CPU rounds alike.

Those of libm and numpy choose their code by the CPU, and differ in the last bit. These are right to
a few units in that bit. Kernels take exp and log from `intrinsics/exp_log.py`, and the others
through `jit.inline`.
"""

import math

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first has 21 trailing zeros
_LOG2_E, _ROOT_OF_HALF = 1.4426950408889634, 0.7071067811865476
# Taylor series, from the highest power down.
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(21, 0, -2))
_COSINE_SERIES = tuple((-1) ** n / math.factorial(2 * n) for n in range(14, -1, -1))


def ldexp(mantissa: float, twos: int) -> float:
    """Kernels replace this and `frexp`, which they cannot do with those of `math`."""
    return math.ldexp(mantissa, twos)


def frexp(x: float) -> tuple[float, int]:
    return math.frexp(x)


def exp(x: float) -> float:
    if not -746 < x < 709.78:
        return 0.0 if x < 0 else x * math.inf
    twos = math.floor(x * _LOG2_E + 0.5)
    rest, total = x - twos * _LN2_HIGH - twos * _LN2_LOW, 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    return ldexp(total, twos)


def log(x: float) -> float:
    """`x` is positive and finite, or else NaN."""
    mantissa, twos = frexp(x)
    is_low = mantissa < _ROOT_OF_HALF
    mantissa, twos = mantissa * (1 + is_low), twos - is_low
    ratio, total = (mantissa - 1) / (mantissa + 1), 0.0
    for coefficient in _ATANH_SERIES:
        total = total * (ratio * ratio) + coefficient
    return twos * _LN2_HIGH + (ratio * total + twos * _LN2_LOW)


def cosine(x: float) -> float:
    """`x` is from −π to π."""
    total = 0.0
    for coefficient in _COSINE_SERIES:
        total = total * (x * x) + coefficient
    return total


def whole_power(base: float, exponent: int) -> float:
    """`exponent` is not negative."""
    result = 1.0
    while exponent:
        if exponent & 1:
            result *= base
        base, exponent = base * base, exponent >> 1
    return result
