"""Solutions to the exercises of 17_a_language_model_in_four_bits.ipynb."""

import numpy as np


def pack_nibbles(integers):
    nibbles = (integers + 8).astype(np.uint8)
    return nibbles[:16] | (nibbles[16:] << 4)


def quantize_block(weights):
    extreme = weights[np.abs(weights).argmax()]
    if extreme == 0:
        return np.zeros(len(weights), int), 0.0
    scale = extreme / -8
    return np.floor(weights / scale + 0.5).clip(-8, 7).astype(int), scale


def add_blocks(sums, w_scales, x_scales):
    total = np.float32(0)
    for term in sums.astype(np.float32) * w_scales * x_scales:
        total += term
    return total
