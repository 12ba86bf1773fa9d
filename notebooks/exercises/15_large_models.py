"""The checks of the exercises in 15_large_models.ipynb."""

import itertools

import numpy as np

from lowpcl.tools.course.exercises import exercise, require, require_equal


@exercise(hint="A token is a row, and its largest magnitude may be negative. Mind the zeros.")
def quantize_tokens(yours):
    rng = np.random.default_rng(0)
    for sizes, features in ([100, 0.5], 3), ([1, 30, 0.01], 3), ([2, 0, 5, 1], 40):
        x = rng.normal(size=(len(sizes), features)) * np.c_[sizes]
        values, scales = map(np.asarray, yours(x))
        require(
            values.dtype == np.int8 and values.shape == x.shape,
            "the values must be int8, in x's shape",
        )
        require(
            scales.size == len(x), f"{len(x)} tokens need as many scales, and not {scales.size}"
        )
        scales, largest = scales.reshape(-1, 1), abs(x).max(1, keepdims=True)
        require((scales > 0).all(), "each scale must be positive")
        fits = np.isclose(127 * scales, largest, rtol=1e-5, atol=0) | (largest == 0)
        require(fits.all(), "each token's largest magnitude should be stored as 127 or -127")
        steps = abs(values - x / scales).max()
        require(steps <= 0.5001, f"a value is {steps:.2f} steps off, and half a step is the most")


@exercise(hint="Write out x / factors in terms of h. Which axis of w has the features?")
def fold_factors(yours):
    rng = np.random.default_rng(0)
    for outputs, features in (2, 2), (3, 5), (1, 1):
        gain, offset, factors = rng.uniform(0.5, 8, (3, features)).round(1)
        h, w = rng.normal(size=(6, features)), rng.normal(size=(outputs, features)).round(1)
        new_gain, new_offset, new_w = yours(gain, offset, w, factors)
        x, new_x = h * gain + offset, h * new_gain + new_offset
        require(np.allclose(new_x, x / factors, atol=1e-4), "x is not divided by the factors")
        require(np.allclose(np.inner(new_x, new_w), x @ w.T, atol=1e-4), "x @ w.T has changed")


@exercise(hint="An input is never negative. Which inputs are the worst for weights of either sign?")
def can_saturate(yours):
    edges = [[64, 64], [64, 65], [-64, -64], [-64, -65], [127, -127], [-128, 0], [127, 127]]
    straddling = [[0, 100, 100, 0], [0, 0, 100, 100], [60, 60, 60, 60]]
    for w in edges, straddling, np.random.default_rng(0).integers(-90, 91, (30, 6)):
        corners = np.array([*itertools.product((0, 255), repeat=2)]).T
        sums = np.reshape(w, (len(w), -1, 2)) @ corners
        require_equal(yours(np.int8(w)), (sums != np.int16(sums)).any(axis=(1, 2)))
