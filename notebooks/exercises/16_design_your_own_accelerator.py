"""The checks of the exercises in 16_design_your_own_accelerator.ipynb."""

import itertools
import math
from fractions import Fraction

import numpy as np

from lowpcl.notebooks.accelerator import ENOUGH, Design
from lowpcl.tools.course.exercises import exercise, require, require_equal

BUDGET = 52


@exercise(hint="Which inputs make a channel's sum highest, and which lowest? Mind the bias.")
def bits_needed(yours):
    cases = [
        ([[1]], [0], 127),
        ([[1]], [1], 127),
        ([[-1]], [-1], 127),
        ([[-1]], [-2], 127),
        ([[7, -7, 7], [-3, 2, 1]], [0, -500], 15),
        ([[60, -60], [1, 1]], [0, 0], 255),
        ([[-128, -128, 127, -128]], [5000], 255),
        ([[3, 4], [-1, 0]], [-200, 0], 15),
    ]
    for w, bias, top in cases:
        corners = np.array([*itertools.product((0, top), repeat=len(w[0]))])
        sums = corners @ np.transpose(w) + bias
        fits = (
            n for n in range(1, 64) if -(2 ** (n - 1)) <= sums.min() <= sums.max() < 2 ** (n - 1)
        )
        require_equal(yours(np.int8(w), np.int32(bias), top), next(fits))


@exercise(hint="Move the range to start at 0, take the remainder, and move it back.")
def wrapped(yours):
    for bits in (4, 8, 13, 32):
        half = 2 ** (bits - 1)
        sums = np.int64([0, -1, half - 1, half, -half, -half - 1, 5 * half + 3, -6 * half - 2])
        low_bits = [int(total) & (2 * half - 1) for total in sums]
        require_equal(yours(sums, bits), [v - 2 * half if v >= half else v for v in low_bits])


@exercise(hint="Add one half, and then round down. Try it on -2.5 and on -2.7.")
def to_nearest(yours):
    cases = [
        ([5, 6, 7, 10, -5, -6, -7, -10], [0.25] * 8),
        ([1, 3, -1, -3, 0, 1000], [0.5, 0.5, 0.5, 0.5, 0.3, 0.375]),
        ([2**30 + 2**24 - 1, -(2**30) - 2**24 - 1], [2.0**-25] * 2),
    ]
    for sums, multipliers in cases:
        exact = [total * Fraction(m) for total, m in zip(sums, multipliers, strict=True)]
        expected = [math.floor(value + Fraction(1, 2)) for value in exact]
        require_equal(yours(np.int64(sums), np.float64(multipliers)), expected)


@exercise(hint="Narrow the weights and activations first. Then the accumulator can shrink too.")
def design(yours):
    require(isinstance(yours, Design), "the answer should be a Design")
    right, cost = yours.right(), yours.cost()
    require(
        right >= ENOUGH,
        f"your chip reads {right} images rightly, and {ENOUGH} are needed",
        hint="Set one width after another back, to see which of them is too small.",
    )
    require(cost <= BUDGET, f"your chip is accurate enough, but it costs {cost:g}")
