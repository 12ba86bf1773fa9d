"""Averages and softmax in float32, each step as ONNX Runtime takes it on x86 with AVX2."""

from functools import reduce

import numpy as np

from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.fixed_point import fma

from .float_sums import in_order, in_pairs, in_pieces

_POWERS = (
    "0x1.694p-10",
    "0x1.125edcp-7",
    "0x1.555b5ap-5",
    "0x1.55545p-3",
    "0x1.fffff6p-2",
    "1",
    "1",
)


def _across_four(lanes: Array, *leftovers: Array) -> Array:
    """The sum of four lanes, and then of each column of the leftovers."""
    columns = [column for part in leftovers for column in np.moveaxis(part, -1, 0)]
    return reduce(np.add, columns, in_pairs(lanes[..., [0, 2, 1, 3]]))


def sum_in_lanes(terms: Array) -> Array:
    """Along the last axis, as a global average takes it."""
    whole = terms.shape[-1] // 4 * 4
    if not whole:
        return in_order(terms)
    return _across_four(in_order(in_pieces(terms[..., :whole], 4), -2), terms[..., whole:])


def _sum_from(rows: Array, start: int) -> Array:
    count = (rows.shape[1] - start) // 4
    if count < 1:
        return in_order(rows)
    vectors = in_pieces(rows[:, start : start + 4 * count], 4)
    paired = count // 2 * 2
    parts = [in_order(vectors[:, first:paired:2], 1) for first in range(min(paired, 2))]
    lanes = reduce(np.add, [*parts, *vectors[:, paired:].swapaxes(0, 1)])
    return _across_four(lanes, rows[:, :start], rows[:, start + 4 * count :])


def sum_of_rows(rows: Array) -> Array:
    """As ReduceMean takes it: two vectors at a time, from a row's first multiple of 16 bytes."""
    sums = np.empty(len(rows), FLOAT32)
    for first in range(min(len(rows), 4)):
        sums[first::4] = _sum_from(rows[first::4], -first * rows.shape[1] % 4)
    return sums


def _exp(x: Array) -> Array:
    """2**m times a polynomial in x - m * ln 2, where ln 2 is the sum of two floats."""
    x, lift = np.maximum(x, np.float32(-88.37626)), np.float32(1.5 * 2**23)
    m = fma(x, np.float32(1 / np.log(2)), lift) - lift
    x = fma(m, np.float32(-1.42860677e-6), fma(m, np.float32(-0.693145752), x))
    power = np.zeros_like(x)
    for term in _POWERS:
        power = fma(power, x, float.fromhex(term))
    return np.asarray(np.ldexp(power, m.astype(np.int32)))


def softmax(x: Array) -> Array:
    powers = _exp(x - x.max(-1, keepdims=True))
    total = in_pairs(in_order(in_pieces(powers, 8), -2))
    return np.asarray(powers * (1 / total[..., None]))
