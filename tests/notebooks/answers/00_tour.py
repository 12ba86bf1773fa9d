"""Answers that students give in 00_tour.ipynb."""

import numpy as np

QUICK = {"size": 64, "rounds": 1}
RIGHT = {
    "to_real": [lambda q, scale, zero_point: np.float32(scale) * (np.float32(q) - zero_point)],
    "mistakes": [
        lambda scores, labels: [i for i, s in enumerate(scores) if s.argmax() != labels[i]]
    ],
}
WRONG = {
    "to_real": [
        lambda q, scale, zero_point: scale * (q - zero_point),
        lambda q, scale, zero_point: scale * q - zero_point,
        lambda q, scale, zero_point: scale * (q.astype(int) + zero_point),
        lambda q, scale, zero_point: scale * (q - zero_point).astype(np.int8),
    ],
    "mistakes": [
        lambda scores, labels: scores.argmax(1) != labels,
        lambda scores, labels: np.flatnonzero(scores.argmax(1) == labels),
        lambda scores, labels: np.flatnonzero(scores.argmax(0) != labels),
        lambda scores, labels: np.flatnonzero(abs(scores).argmax(1) != labels),
    ],
}
