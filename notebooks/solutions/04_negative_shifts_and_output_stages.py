"""Solutions to the exercises of 04_negative_shifts_and_output_stages.ipynb."""

from lowpcl import reference


def scale(acc, multiplier, shift):
    high = reference.saturating_rounding_doubling_high_mul(acc << max(-shift, 0), multiplier)
    return reference.rounding_divide_by_pot(high, max(shift, 0))


def relu6_bounds(scale, zero_point):
    return zero_point, min(round(6 / scale) + zero_point, 127)
