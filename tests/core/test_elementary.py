import math

import numba
import numpy as np
import pytest

from pdtrain.core.elementary import cosine, exp, log, whole_power
from pdtrain.core.intrinsics import exp_log


def test_each_function_is_right_to_a_few_units_in_the_last_bit():
    for x in np.random.default_rng(0).uniform(-1, 1, 2000).tolist():
        for power in (x, 700 * x):
            assert exp(power) == pytest.approx(math.exp(power), rel=5e-16, abs=0)
            assert log(exp(power)) == pytest.approx(math.log(exp(power)), rel=7e-16, abs=0)
        assert cosine(math.pi * x) == pytest.approx(math.cos(math.pi * x), abs=2e-15)


def test_the_ends_of_each_range_are_exact():
    assert [exp(x) for x in (-math.inf, -800, 0, 800, math.inf)] == [0, 0, 1, math.inf, math.inf]
    assert (log(1), cosine(0)) == (0, 1)
    assert math.isnan(exp(math.nan))
    assert math.isnan(log(math.nan))


def test_kernels_get_the_bits_that_python_gets_over_the_whole_range():
    @numba.njit(error_model="numpy")
    def compiled(powers, numbers):
        return [exp_log.exp(x) for x in powers], [exp_log.log(x) for x in numbers]

    random = np.random.default_rng(0)
    ends = [-math.inf, -746, -745.2, -745.1, -708.4, 0, 709.77, 709.78, math.inf, math.nan]
    powers = np.r_[ends, random.uniform(-750, 712, 5000), random.uniform(-746, -707, 1000)]
    any_bits = random.integers(1, 0x7FF0 << 48, 5000) >> random.integers(0, 16, 5000)
    numbers = np.r_[5e-324, 2.0**-1022, 1, np.finfo(float).max, math.nan, any_bits.view(float)]
    exps, logs = compiled(powers, numbers)
    np.testing.assert_array_equal(exps, list(map(exp, powers.tolist())))
    np.testing.assert_array_equal(logs, list(map(log, numbers.tolist())))


def test_a_whole_power_is_that_of_python():
    for base, exponent in [(0, 0), (0, 3), (0.9, 1), (0.9, 77), (0.999, 5000), (0.9, 10**9)]:
        assert whole_power(base, exponent) == pytest.approx(base**exponent, rel=1e-12, abs=0)
