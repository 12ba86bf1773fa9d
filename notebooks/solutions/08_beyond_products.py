"""Solutions to the exercises of 08_beyond_products.ipynb."""

import numpy as np


def tanh_table(scale):
    return np.rint(np.tanh(scale * np.arange(-128, 128)) * 128).clip(-128, 127)


def average(window):
    total, count = sum(window), len(window)
    return np.sign(total) * ((abs(total) + count // 2) // count)
