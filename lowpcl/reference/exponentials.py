"""Softmax, in fixed point or in float32. Qm is an int32 with m integer bits: 1 is 2**(31 - m)."""

import math

import numpy as np

from ..core.checks import INT32_MAX, INT32_MIN, Array, on_host
from ..core.layers import Like, check_softmax
from ..core.values import QArray
from .fixed_point import high_mul, round_away, rounding_shift
from .operators import saturate


def _constant(real: float, integer_bits: int = 0) -> Array:
    return np.asarray(round(real * 2 ** (31 - integer_bits)), np.int64)


def _times_pot(x: Array, exponent: int) -> Array:
    return np.asarray(np.clip(x << exponent, INT32_MIN, INT32_MAX))


def _exp(a: Array) -> Array:
    """exp(a) in Q0, for a <= 0 in Q5: a polynomial on [-1/4, 0), then a factor for each bit."""
    fraction = (a & (2**24 - 1)) - 2**24
    x = (fraction << 5) + _constant(1 / 8)  # the Taylor series is taken at -1/8
    x2 = high_mul(x, x)
    x3, x4 = high_mul(x2, x), high_mul(x2, x2)
    higher = high_mul(rounding_shift(x4, np.asarray(2)) + x3, _constant(1 / 3)) + x2
    centre = _constant(math.exp(-1 / 8))
    y = centre + high_mul(centre, x + rounding_shift(higher, np.asarray(1)))
    for bit in range(24, 31):
        factor = _constant(math.exp(-(2 ** (bit - 26))))
        y = np.where((fraction - a) >> bit & 1, high_mul(y, factor), y)
    return np.where(a == 0, INT32_MAX, y)


def _reciprocal(half: Array) -> Array:
    """1 / (2 * half) in Q0, for 1/2 <= half < 1 in Q0: three Newton steps in Q2."""
    x = _constant(48 / 17, 2) + high_mul(half, _constant(-32 / 17, 2))
    for _ in range(3):
        x = x + _times_pot(high_mul(x, _constant(1, 2) - high_mul(half, x)), 2)
    return _times_pot(x, 1)


def softmax(x: QArray, *, beta: float = 1.0, like: Like = "tflite-micro") -> QArray:
    """exp(beta * x), scaled to add up to 1 along the last axis, in steps of 1/256.

    >>> softmax(QArray(np.uint8([9, 9, 9, 9]))).values.tolist()
    [64, 64, 64, 64]
    """
    plan = check_softmax(x, beta, like)
    values = on_host("x", plan.x.values).astype(np.int64)
    distance = values.max(-1, keepdims=True, initial=-128) - values
    if plan.table is not None:
        powers = plan.table[distance]
        total = np.cumsum(powers, -1)[..., -1:]  # unlike sum, cumsum adds in order
        steps = round_away(powers * (np.float32(256) / total))
    else:
        near = np.minimum(distance, plan.reach)
        powers = _exp(high_mul(-near << plan.left, np.asarray(plan.multiplier)))
        powers[distance > plan.reach] = 0
        total = rounding_shift(powers, np.asarray(12)).sum(-1, keepdims=True)  # in Q12
        total = np.clip(total, 2**19, 2**28)  # from 512 up, every share rounds to 0
        bits = np.frexp(total)[1].astype(np.int64)
        steps = rounding_shift(high_mul(_reciprocal(total << (31 - bits)), powers), bits + 3)
    return saturate(steps + plan.to.zero_point, plan.to)
