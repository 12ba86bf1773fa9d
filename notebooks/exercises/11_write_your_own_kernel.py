"""The checks of the exercises in 11_write_your_own_kernel.ipynb."""

import numpy as np

from lowpcl import FixedPoint, QArray, quantize_multiplier, reference
from lowpcl.notebooks.kernel_checks import HARD_STAGES, ROUNDING_HINT, require_kernel
from lowpcl.tools.course.exercises import exercise
from lowpcl.tools.course.workbench import Trial


@exercise(hint="Start from `plain`. What is the widest that x minus the zero point can get?")
def my_gemv(source):
    rng, trials = np.random.default_rng(0), []
    for rows, width, zero_point in [(3, 5, 3), (4, 37, -128), (2, 16, 127), (1, 1, -100)]:
        x, w = (rng.integers(-128, 128, shape, np.int8) for shape in [(rows, width), width])
        expected = reference.gemv(QArray(x, zero_point=zero_point), w)
        trials.append(Trial(rows, (x, w, width, zero_point), expected))
    largest = np.full(601, 127, np.int8)  # their sum has more bits than a float
    trials.append(Trial(1, (largest[None], largest, 601, -128), np.int32([601 * 255 * 127])))
    require_kernel(source, trials, stray="Which is the last element of a row, and of w?")


@exercise(hint="How many bits does the product need, how many are dropped, and what is half?")
def my_stage(source):
    rng, trials = np.random.default_rng(0), []
    ties = [-600, -10, -6, -5, -2, 0, 2, 5, 6, 10, 507, 600]
    for real in (0.25, 0.3, 0.999, 0.0007, 3e-8):
        spread = rng.uniform(-140, 140, 30) / real
        acc = ties if real == 0.25 else [-(2**31), 2**31 - 1, *spread.clip(-(2**31), 2**31 - 1)]
        acc, pair = np.int32(acc), quantize_multiplier(real)
        expected = reference.requantize(acc, FixedPoint(*pair, rounding="single"))
        trials.append(Trial(len(acc), (acc, *pair), expected))
    for acc, *pair in HARD_STAGES:
        expected = reference.requantize(acc, FixedPoint(*pair, rounding="single"))
        trials.append(Trial(len(acc), (np.int32(acc), *pair), expected))
    require_kernel(source, trials, rounding=ROUNDING_HINT)
