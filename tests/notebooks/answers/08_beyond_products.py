"""Answers that students give in 08_beyond_products.ipynb."""

import math

import numpy as np


def exact(scale):
    return 128 * np.tanh(scale * np.arange(-128, 128))


def halves_up(total, count):
    return (2 * total + count) // (2 * count)


RIGHT = {
    "tanh_table": [lambda s: [min(round(128 * math.tanh(s * q)), 127) for q in range(-128, 128)]],
    "average": [
        lambda w: halves_up(sum(w), len(w)) if sum(w) > 0 else -halves_up(-sum(w), len(w)),
    ],
}
WRONG = {
    "tanh_table": [
        lambda scale: np.rint(exact(scale)),
        lambda scale: np.rint(exact(scale)).astype(int).astype(np.int8),
        lambda scale: np.trunc(exact(scale)).clip(-128, 127),
        lambda scale: np.rint(exact(scale)).clip(-127, 127),
    ],
    "average": [
        lambda w: sum(w) // len(w),
        lambda w: round(sum(w) / len(w)),
        lambda w: halves_up(sum(w), len(w)),
        lambda w: np.sign(sum(w)) * math.ceil(abs(sum(w)) / len(w)),
    ],
}
