"""The checks of the exercises in 02_integer_products.ipynb."""

import numpy as np

from lowpcl.tools.course.exercises import exercise, require, require_equal


@exercise(hint="Set zb to 0 in the four terms. Which are left, and which does not depend on a?")
def fold_zero_point(yours):
    rng = np.random.default_rng(0)
    cases = [(np.int8([[1, 2], [3, 4], [5, 6]]), 10, np.int32([100, 0]))]
    cases += [(np.full((300, 2), -128, np.int8), 255, np.int32([0, -7]))]
    for za in (0, -128, 131):
        b = rng.integers(-128, 128, (9, 9), np.int8)
        cases += [(b, za, rng.integers(-999, 999, 9, np.int32))]
    for b, za, bias in cases:
        a = rng.integers(0, 256, len(b))
        require_equal(np.squeeze(yours(b, za, bias)), (a - za) @ b + bias - a @ b)


@exercise(hint="Which two int8 have the largest product? Try the ends of the range.")
def largest_k(k):
    require(k == int(k), f"{k} is no whole number of terms")
    require(int(k) * 128 * 128 < 2**31, f"with K = {k:,}, a sum can overflow")
    require((int(k) + 1) * 128 * 128 >= 2**31, f"K = {k:,} is safe, but so is a larger one")
