"""Answers that students give in 05_per_channel.ipynb."""

import numpy as np


def mended(largest, steps=127):
    return np.where(largest == 0, 1, largest / steps)


RIGHT = {
    "column_scales": [lambda w: [np.float32(abs(c).max() / 127) or 1 for c in w.T]],
    "two_inputs": [np.array([[3, -2], [0, 1]])],
}
WRONG = {
    "column_scales": [
        lambda w: abs(w).max(0) / 127,
        lambda w: mended(w.max(0)),
        lambda w: mended(abs(w).max(1)),
        lambda w: mended(abs(w).max(0), 128),
        lambda w: np.maximum(abs(w).max(0) / 127, 1),
    ],
    "two_inputs": [([4, 0], [0, 0]), ([1, 2], [1, 2]), ([10, 0], [0, 1]), [1, 0]],
}
