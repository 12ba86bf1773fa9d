"""The checks of the exercises in 04_negative_shifts_and_output_stages.ipynb."""

import numpy as np

from lowpcl import FixedPoint, quantize_multiplier, reference
from lowpcl.tools.course.exercises import exercise, require_equal


@exercise(hint="Which shift comes before the multiply, and which after? Each rounding loses bits.")
def scale(yours):
    rng = np.random.default_rng(0)
    near_zero, spread = np.arange(-3, 5), rng.integers(-(2**20), 2**20, 1000)
    for acc in map(np.int32, (near_zero, np.arange(-500, 500), spread)):
        for real in (0.3, 0.75, 1, 2.5, 100, 0.25, 0.2, 0.11, 0.003):
            pair = quantize_multiplier(real)
            right = reference.requantize(acc, FixedPoint(*pair, dtype="int32"))
            require_equal(yours(acc, *pair), right)


@exercise(hint="The bounds are stored integers. How is a real number stored, step by step?")
def relu6_bounds(yours):
    rng = np.random.default_rng(0)
    cases = [(0.05, -60), (0.07, 0), (0.09, 5), (0.11, -3), (0.01, -128), (0.1, 100), (1.0, 127)]
    cases += [(round(rng.uniform(0.02, 0.3), 5), int(rng.integers(-128, 128))) for _ in range(30)]
    for scale, zero_point in cases:
        stored = np.arange(-128, 128)
        nearest_to_6 = int(stored[np.abs(scale * (stored - zero_point) - 6).argmin()])
        require_equal(yours(scale, zero_point), (zero_point, nearest_to_6))
