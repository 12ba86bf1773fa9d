"""The checks of the exercises in 00_tour.ipynb."""

import numpy as np

from lowpcl.tools.course.exercises import exercise, require_equal


@exercise(hint="Use the formula of step 1. What does uint8 do with a difference below 0?")
def to_real(yours):
    require_equal(yours(np.uint8([0, 1, 255]), 0.5, 0), [0, 0.5, 127.5])
    require_equal(yours(np.uint8([130, 128, 126]), 0.25, 128), [0.5, 0, -0.5])
    rng = np.random.default_rng(0)
    for zero_point in (0, 255, *rng.integers(0, 256, 20).tolist()):
        q, scale = np.arange(256, dtype=np.uint8), round(rng.uniform(0.001, 3), 3)
        require_equal(yours(q, scale, zero_point), scale * (np.arange(256) - zero_point), 1e-5)


@exercise(hint="First find each row's prediction. The answer lists places, not True and False.")
def mistakes(yours):
    require_equal(yours(np.array([[1, 9], [7, 2], [3, 4]]), np.array([1, 1, 0])), [1, 2])
    require_equal(yours(np.array([[1, 9], [7, 2]]), np.array([1, 0])), [])
    rng = np.random.default_rng(0)
    for rows in (1, 10, 50):
        scores = rng.permutation(rows * 10).reshape(rows, 10) - 300
        labels = np.where(rng.random(rows) < 0.5, scores.argmax(1), rng.integers(0, 10, rows))
        wrong = [i for i, row in enumerate(scores) if row[labels[i]] < max(row)]
        require_equal(yours(scores, labels), wrong)
