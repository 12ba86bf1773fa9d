"""Answers that students give in 06_leftovers_without_padding.ipynb."""

import numpy as np


def twice_between(width, first, end):
    return [1 + (first <= i < end) for i in range(width)]


RIGHT = {
    "starts": [lambda width, size: np.r_[0, np.arange(width - size, 0, -size)[::-1]]],
    "after_adding_one": [lambda width, size: twice_between(width, width % size or size, size)],
}
WRONG = {
    "starts": [
        lambda width, size: list(range(0, width, size)),
        lambda width, size: [min(at, width - size) for at in range(0, width, size)],
        lambda width, size: [at - -width % size for at in range(0, width, size)],
        lambda width, size: [max(at - size + width % size, 0) for at in range(0, width, size)],
    ],
    "after_adding_one": [
        lambda width, size: [1] * width,
        lambda width, size: twice_between(width, width % size, size),
        lambda width, size: twice_between(width, 0, width % size),
    ],
}
