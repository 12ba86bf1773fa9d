"""The checks of the exercises in 08_beyond_products.ipynb."""

import numpy as np

from lowpcl import QArray, reference
from lowpcl.tools.course.exercises import exercise, require_equal


@exercise(hint="Dequantize, apply, quantize. What is stored when tanh is very nearly 1?")
def tanh_table(yours):
    for scale in (1 / 128, 1 / 16, 1 / 32, 1.0, 3 / 256):
        exact = 128 * np.tanh(scale * np.arange(-128, 128))
        nearest = np.abs(exact[:, None] - np.arange(-128, 128)).argmin(axis=1) - 128
        require_equal(yours(scale), nearest)


@exercise(hint="Which way does // round a negative sum? Look at rounding_shift in notebook 03.")
def average(yours):
    rng = np.random.default_rng(0)
    windows = [[1, 2, 3], [1, 2], [2, 3], [-1, -2], [-1, 0, 0], [0, 0], [-128] * 9, [127] * 9]
    windows += [rng.integers(-128, 128, count % 9 + 1).tolist() for count in range(45)]
    for window in windows:
        q = QArray(np.int8(window).reshape(1, 1, -1, 1))
        pooled = reference.pool2d(q, "average", (1, len(window)))
        require_equal(yours(window), pooled.values.item())
