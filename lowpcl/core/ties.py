"""The ways to round, for a division of integers and for a float.

Five go to the nearest whole number, and differ in where a tie goes. Two cut the fraction off.
"""

import numpy as np

from .checks import Array

WAYS = {
    "even": "ties to even",
    "away": "ties away from zero",
    "up": "ties up",
    "down": "ties down",
    "zero": "ties toward zero",
    "cut_down": "rounded down",
    "cut_to_zero": "rounded toward zero",
}


def divide(x: Array, bits: Array | int, way: str) -> Array:
    """x / 2**bits for integers. A shift rounds down, so each way adds a nudge before it.

    >>> [int(divide(np.array(-5), 1, way)) for way in ("even", "away", "up", "cut_down")]
    [-2, -3, -2, -3]
    """
    fraction_mask = (np.int64(1) << bits) - 1
    half = (fraction_mask + 1) >> 1
    match way:
        case "even":
            nudge = half - 1 + ((x >> bits) & 1)
        case "away":
            nudge = np.where(x < 0, half - 1, half)
        case "up":
            nudge = half
        case "down":
            nudge = half - 1
        case "zero":
            nudge = np.where(x < 0, half, half - 1)
        case "cut_down":
            nudge = 0
        case _:  # "cut_to_zero"
            nudge = np.where(x < 0, fraction_mask, 0)
    return np.asarray((x + (nudge & fraction_mask)) >> bits)  # a shift by 0 gets no nudge


def to_whole(x: Array, way: str) -> Array:
    """A whole number in the float type of x. Adding 0.5 first would round twice."""
    if way == "even":
        return np.asarray(np.rint(x))
    if way == "cut_down":
        return np.asarray(np.floor(x))
    whole = np.trunc(x)
    if way == "cut_to_zero":
        return np.asarray(whole)
    with np.errstate(invalid="ignore"):  # an infinity has no fraction, and stays as it is
        fraction = np.abs(x - whole)
    if way == "away":
        goes_out = fraction >= 0.5
    elif way == "zero":
        goes_out = fraction > 0.5
    else:
        tie_goes_out = x > 0 if way == "up" else x < 0
        goes_out = np.where(tie_goes_out, fraction >= 0.5, fraction > 0.5)
    return np.asarray(np.where(goes_out, whole + np.sign(x), whole))
