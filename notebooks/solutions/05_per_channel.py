"""Solutions to the exercises of 05_per_channel.ipynb."""

import numpy as np


def column_scales(w):
    largest = np.abs(w).max(axis=0)
    return np.where(largest == 0, 1, largest / 127)


two_inputs = [1, 0], [0, 1]
