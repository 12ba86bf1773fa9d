"""Solutions to the exercises of 15_large_models.ipynb."""

import numpy as np


def quantize_tokens(x):
    largest = np.abs(x).max(axis=1)
    scales = np.where(largest > 0, largest / 127, 1)
    return np.rint(x / scales[:, None]).astype(np.int8), scales


def fold_factors(gain, offset, w, factors):
    return gain / factors, offset / factors, w * factors


def can_saturate(w):
    pairs = w.astype(int).reshape(len(w), -1, 2)
    highest, lowest = 255 * pairs.clip(min=0).sum(axis=2), 255 * pairs.clip(max=0).sum(axis=2)
    return ((highest > 32767) | (lowest < -32768)).any(axis=1)
