"""Solutions to the exercises of 16_design_your_own_accelerator.ipynb."""

import numpy as np

from lowpcl.notebooks.accelerator import Design


def bits_needed(w, bias, top):
    w = w.astype(np.int64)
    highest = (top * w.clip(min=0).sum(axis=1) + bias).max()
    lowest = (top * w.clip(max=0).sum(axis=1) + bias).min()
    bits = 1
    while lowest < -(2 ** (bits - 1)) or highest >= 2 ** (bits - 1):
        bits += 1
    return bits


def wrapped(sums, bits):
    half = 2 ** (bits - 1)
    return (sums + half) % (2 * half) - half


def to_nearest(sums, multipliers):
    return np.floor(sums * multipliers + 0.5)


design = Design(4, 4, accumulator=13, multiplier=4, overflow="saturate", rounding="down")
