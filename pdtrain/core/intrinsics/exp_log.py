"""`elementary.exp` and `log` for kernels: the same bits without a call, so loops vectorise."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from pdtrain.core import elementary
from pdtrain.core.jit import inline

_BIAS, _FRACTION_BITS = 1023, 52
_LEAST_NORMAL, _DENORMAL_TWOS = 2.0**-1022, 54

exp, log = inline(elementary.exp), inline(elementary.log)


@inline
def _power_of_two(twos: int) -> float:
    return float(np.int64((twos + _BIAS) << _FRACTION_BITS).view(np.float64))


@overload(elementary.ldexp, jit_options={"forceinline": True})  # type: ignore[untyped-decorator]
def _ldexp(mantissa: Any, twos: Any) -> Callable[..., Any]:
    def by_bits(mantissa: Any, twos: Any) -> Any:
        """Either half of the power is a normal number, and only the second product rounds."""
        return mantissa * _power_of_two(twos >> 1) * _power_of_two(twos - (twos >> 1))

    return by_bits


@overload(elementary.frexp, jit_options={"forceinline": True})  # type: ignore[untyped-decorator]
def _frexp(x: Any) -> Callable[..., Any]:
    def by_bits(x: Any) -> Any:
        raised = _DENORMAL_TWOS if x < _LEAST_NORMAL else 0
        bits = np.float64(x * _power_of_two(raised)).view(np.int64)
        twos = (bits >> _FRACTION_BITS) - (_BIAS - 1)
        mantissa = np.int64(bits - (twos << _FRACTION_BITS)).view(np.float64)
        return mantissa + 0 * x, twos - raised  # a NaN stays

    return by_bits
