"""The primitives of fixed-point arithmetic. Values travel as int64, where none can overflow."""

from typing import Any

import numpy as np

from . import checks
from .checks import INT32_MAX, INT32_MIN, Array
from .ties import divide, to_whole


def wrap(x: Array) -> Array:
    """x modulo 2**32, in the range of int32."""
    return np.asarray(x).astype(np.int32).astype(np.int64)


def round_away(x: Array | np.floating[Any]) -> Array:
    """The nearest whole number, with ties away from zero."""
    return to_whole(np.asarray(x), "away")


def fma(x: Any, y: Any, z: Any) -> Array:
    """x * y + z for float32 values, rounded once.

    float64 holds the product exactly. Where the sum is not exact, its last bit is made odd, so that
    rounding it again to float32 cannot meet a false tie.
    """
    product, z = np.multiply(x, y, dtype=np.float64), np.asarray(z, np.float64)
    total = np.asarray(product + z)
    z_part = total - product
    error = (product - (total - z_part)) + (z - z_part)
    is_even = total.view(np.int64) & 1 == 0
    odd = np.where(is_even & (error != 0), np.nextafter(total, np.copysign(np.inf, error)), total)
    return odd.astype(np.float32)


def high_mul(a: Array, b: Any) -> Array:
    """a * b / 2**31, with ties toward plus infinity."""
    return np.asarray(np.minimum(divide(a * b, 31, "up"), INT32_MAX))


def rounding_shift(x: Array, exponent: Array | int) -> Array:
    """x / 2**exponent, with ties away from zero."""
    return divide(x, exponent, "away")


def shift_ties_up(x: Array, exponent: Array | int) -> Array:
    """x / 2**exponent, with ties toward plus infinity."""
    return divide(x, exponent, "up")


def _int64(name: str, x: Any, low: int = INT32_MIN, high: int = INT32_MAX) -> Array:
    return checks.as_integers(name, x, low, high).astype(np.int64)


def saturating_rounding_doubling_high_mul(a: Any, b: Any) -> Array:
    """a * b / 2**31 as int32, with ties toward plus infinity. Only -2**31 squared saturates.

    >>> saturating_rounding_doubling_high_mul([-1, 1, 5], 2**30).tolist()
    [0, 1, 3]
    """
    return high_mul(_int64("a", a), _int64("b", b)).astype(np.int32)


def rounding_divide_by_pot(x: Any, exponent: Array | int) -> Array:
    """x / 2**exponent as int32, with ties away from zero, for 0 <= exponent <= 31.

    >>> rounding_divide_by_pot([-6, -5, 5, 6], 2).tolist()
    [-2, -1, 1, 2]
    """
    return rounding_shift(_int64("x", x), _int64("exponent", exponent, 0, 31)).astype(np.int32)
