"""exp, logistic and tanh in integers: by gemmlowp's series, or by TFLite's tables for 16 bits.

Values travel as int64.
"""

import math
from dataclasses import dataclass

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.fixed_point import rounding_shift, wrap


@dataclass(frozen=True)
class Series:
    """gemmlowp's functions on numbers of 16 or 32 bits. Their results are in Q0.

    Qm has m bits before the point: 1 is 2**(width - 1 - m).
    """

    width: int

    def constant(self, real: float, m: int = 0) -> int:
        return round(math.ldexp(real, self.width - 1 - m))

    def saturated(self, x: Array) -> Array:
        return np.asarray(np.clip(x, self.constant(-1), self.constant(1) - 1))

    def times(self, a: Array, b: Array | int) -> Array:
        return self.saturated(np.right_shift(a * b + self.constant(1 / 2), self.width - 1))

    def exp(self, a: Array, m: int) -> Array:
        """For a <= 0 in Qm: a polynomial on [-1/4, 0), then a factor for each higher bit."""
        constant, times, quarter = self.constant, self.times, self.constant(1 / 4, m)
        fraction = (a & (quarter - 1)) - quarter
        x = (fraction << m) + constant(1 / 8)  # the Taylor series is taken at -1/8
        x2 = times(x, x)
        x3, x4 = times(x2, x), times(x2, x2)
        higher = times(rounding_shift(x4, 2) + x3, constant(1 / 3)) + x2
        centre = constant(math.exp(-1 / 8))
        y = self.saturated(centre + times(x + rounding_shift(higher, 1), centre))
        for bit in 2.0 ** np.arange(-2, m):
            y = np.where((fraction - a) & constant(bit, m), times(y, constant(math.exp(-bit))), y)
        return np.where(a == 0, constant(1) - 1, y)

    def reciprocal(self, half: Array) -> Array:
        """1 / (2 * half), unsaturated, for 1/2 <= half < 1 in Q0: three Newton steps in Q2."""
        x = self.constant(48 / 17, 2) + self.times(half, self.constant(-32 / 17, 2))
        for _ in range(3):
            x = x + (self.times(x, self.constant(1, 2) - self.times(half, x)) << 2)
        return np.asarray(x << 1)

    def logistic(self, a: Array, m: int) -> Array:
        one = self.constant(1)
        y = self.saturated(self.reciprocal((self.exp(-abs(a), m) + one) >> 1))
        return np.select([a > 0, a < 0], [y, one - 1 - y], one // 2)

    def tanh(self, a: Array, m: int) -> Array:
        """2 * logistic(2 * a) - 1. To read a with one more bit before the point doubles it."""
        one = self.constant(1)
        y = self.reciprocal((self.exp(-abs(a), m + 1) + one) >> 1)
        return np.asarray(np.sign(a) * self.saturated(2 * y - one))


def _logistic_table() -> Array:
    """2**16 * logistic(i / 24). Each entry is raised by half of what a chord misses there."""
    before, here, after = (2**16 / (1 + np.exp(-(np.arange(255) + d) / 24)) for d in (-0.5, 0, 0.5))
    return np.append(np.rint(here + (here - (before + after) / 2) / 2), 65535).astype(np.int64)


def _above_a_half(x: Array, scale: float, bits: int, dropped: int) -> Array:
    """Interpolate in that table, with `bits` bits between entries, and subtract one half."""
    multiplier, shift = float(scale) * 24 * 2**9, 0
    while multiplier <= 32767 / 2 and shift < 31:
        multiplier, shift = multiplier * 2, shift + 1
    place = wrap(x * int(multiplier) + (1 << shift >> 1)) >> shift
    table, (entry, part) = _logistic_table() - 2**15, np.divmod(abs(place), 2**bits)
    low, high = table.take(entry, mode="clip"), table.take(entry + 1, mode="clip")
    y = rounding_shift((low << bits) + part * (high - low), dropped)
    return np.asarray(np.sign(place) * np.minimum(y, 2 ** (15 + bits - dropped) - 1))


def logistic_by_table(x: Array, scale: float) -> Array:
    """logistic(x * scale) in steps of 2**-15, for int16 values."""
    return 2**14 + _above_a_half(x, scale, bits=9, dropped=10)


def tanh_by_table(x: Array, scale: float) -> Array:
    """tanh(x * scale) in steps of 2**-15. One bit less between entries doubles the argument."""
    return _above_a_half(x, scale, bits=8, dropped=8)
