"""gemmlowp's exponential and reciprocal. Qm is an int32 with m integer bits: 1 is 2**(31 - m)."""

import math

import numpy as np

from ..core.checks import INT32_MAX, INT32_MIN, Array
from ..core.fixed_point import high_mul, rounding_shift


def _constant(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))


def _times_pot(x: Array, exponent: int) -> Array:
    return np.asarray(np.clip(x << exponent, INT32_MIN, INT32_MAX))


def exponential(a: Array, integer_bits: int = 5) -> Array:
    """exp(a) in Q0, for a <= 0: a polynomial on [-1/4, 0), then a factor for each bit."""
    quarter = 29 - integer_bits  # the bit that is worth 1/4
    fraction = (a & (2**quarter - 1)) - 2**quarter
    x = (fraction << integer_bits) + _constant(1 / 8)  # the Taylor series is taken at -1/8
    x2 = high_mul(x, x)
    x3, x4 = high_mul(x2, x), high_mul(x2, x2)
    higher = high_mul(rounding_shift(x4, 2) + x3, _constant(1 / 3)) + x2
    centre = _constant(math.exp(-1 / 8))
    y = centre + high_mul(x + rounding_shift(higher, 1), centre)
    for bit in range(quarter, 31):
        factor = _constant(math.exp(-(2 ** (bit - quarter - 2))))
        y = np.where((fraction - a) >> bit & 1, high_mul(y, factor), y)
    return np.where(a == 0, INT32_MAX, y)


def reciprocal(half: Array) -> Array:
    """1 / (2 * half) in Q0, for 1/2 <= half < 1 in Q0: three Newton steps in Q2."""
    x = _constant(48 / 17, 2) + high_mul(half, _constant(-32 / 17, 2))
    for _ in range(3):
        x = x + _times_pot(high_mul(x, _constant(1, 2) - high_mul(half, x)), 2)
    return _times_pot(x, 1)
