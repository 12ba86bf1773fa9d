"""Answers that students give in 04_negative_shifts_and_output_stages.ipynb."""

import math

import numpy as np

from lowpcl.reference import rounding_divide_by_pot as divide
from lowpcl.reference import saturating_rounding_doubling_high_mul as high_mul

RIGHT = {
    "scale": [
        lambda acc, m, s: high_mul(acc * 2**-s, m) if s < 0 else divide(high_mul(acc, m), s),
    ],
    "relu6_bounds": [lambda s, z: np.clip(np.rint(np.array([0, 6]) / s) + z, -128, 127)],
}
WRONG = {
    "scale": [
        lambda acc, m, s: high_mul(divide(acc << max(-s, 0), max(s, 0)), m),
        lambda acc, m, s: high_mul(acc << max(-s, 0) >> max(s, 0), m),
        lambda acc, m, s: divide(high_mul(acc, m), max(s, 0)) << max(-s, 0),
        lambda acc, m, s: high_mul(acc << max(-s, 0), m) >> max(s, 0),
        lambda acc, m, s: np.floor(acc * (m / 2 ** (31 + s)) + 0.5),
    ],
    "relu6_bounds": [
        lambda s, z: (0, round(6 / s) + z),
        lambda s, z: (z, round(6 / s) + z),
        lambda s, z: (z, min(math.ceil(6 / s) + z, 127)),
        lambda s, z: (z, min(int(6 / s) + z, 127)),
    ],
}
