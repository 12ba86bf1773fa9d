"""The checks of the exercises in 03_fixed_point_multipliers.ipynb."""

import math
from fractions import Fraction

import numpy as np

from lowpcl import quantize_multiplier
from lowpcl.tools.course.exercises import exercise, require, require_equal


@exercise(hint="Look at high_mul. How many bits are dropped now, and what is half of that?")
def round_once(yours):
    rng = np.random.default_rng(0)
    small, large = range(-20, 21), [-(2**31), 2**31 - 1, *rng.integers(-(2**31), 2**31, 9).tolist()]
    pairs = map(quantize_multiplier, (0.25, 0.3, 0.5, 0.01, 0.999, 1e-6))
    cases = [(acc, *pair) for pair in pairs for acc in (*small, *large)]
    cases += [(2**30 + 1, 2**31 - 1, 0)]  # so near a tie that a float rounds onto it
    for acc, multiplier, shift in cases:
        exact = Fraction(acc * multiplier, 2 ** (31 + shift))
        require_equal(yours(acc, multiplier, shift), math.floor(exact + Fraction(1, 2)))


def distance(real, multiplier, shift):
    return abs(multiplier / Fraction(2) ** (31 + shift) - Fraction(real))


@exercise(hint="Try the recipe on 1 - 2**-33. Which pair that fits comes nearest to what it gives?")
def to_fixed_point(yours):
    edges = [0.3, 0.25, 0.0007, 1 - 2**-33, 0.125 - 2**-40, 0.5 - 2**-32, 0.5 + 2**-40]
    edges += [1 - 3 * 2**-33]  # nearer to the largest multiplier than to 1
    for real in (*edges, *(2 ** np.random.default_rng(0).uniform(-20, 0, 40)).tolist()):
        multiplier, shift = yours(real)
        require(multiplier == int(multiplier) and shift == int(shift), "both must be integers")
        multiplier, shift = int(multiplier), int(shift)
        require(multiplier < 2**31, f"your multiplier, {multiplier:,}, does not fit an int32")
        require(multiplier >= 2**30, f"your multiplier, {multiplier:,}, wastes some of its 31 bits")
        best, best_shift = quantize_multiplier(real)
        require(
            distance(real, multiplier, shift) <= distance(real, best, best_shift),
            f"you gave ({multiplier:,}, {shift}), but ({best:,}, {best_shift}) is nearer",
        )
