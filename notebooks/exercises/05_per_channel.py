"""The checks of the exercises in 05_per_channel.ipynb."""

import numpy as np

from lowpcl.tools.course.exercises import exercise, require, require_equal


@exercise(hint="Which weight of a column must just fit, and as which integer? It may be negative.")
def column_scales(yours):
    require_equal(yours(np.array([[127, 1, -254], [3, -63.5, 8]])), [1, 0.5, 2], 1e-5)
    require_equal(yours(np.array([[0, 508.0], [0, 1]])), [1, 4], 1e-5)
    rng = np.random.default_rng(0)
    for rows in (1, 6, 20):
        w = rng.normal(size=(rows, 6)) * 10.0 ** np.arange(-4, 2)
        require_equal(yours(w), [max(map(abs, column)) / 127 for column in w.T], 1e-5)


@exercise(hint="Write out both the accumulator and the real result for an input [a0, a1].")
def two_inputs(pair):
    require(np.shape(pair) == (2, 2), f"{pair!r} is not two inputs of two numbers each")
    accumulators, results = np.dot(pair, [1, 1]).tolist(), np.dot(pair, [1, 10]).tolist()
    require(accumulators[0] == accumulators[1], f"their accumulators differ: {accumulators}")
    require(results[0] != results[1], f"both have the real result {results[0]}")
