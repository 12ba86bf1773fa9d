"""Solutions to the exercises of 03_fixed_point_multipliers.ipynb."""

import math


def round_once(acc, multiplier, shift):
    return (acc * multiplier + 2 ** (30 + shift)) >> (31 + shift)


def to_fixed_point(real):
    fraction, exponent = math.frexp(real)
    multiplier, shift = round(fraction * 2**31), -exponent
    return (2**30, shift - 1) if multiplier == 2**31 else (multiplier, shift)
