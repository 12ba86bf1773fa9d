"""Solutions to the exercises of 00_tour.ipynb."""

import numpy as np


def to_real(q, scale, zero_point):
    return scale * (q.astype(int) - zero_point)


def mistakes(scores, labels):
    return np.flatnonzero(scores.argmax(axis=1) != labels)
