"""The checks of the exercises in 09_throughput.ipynb."""

import numpy as np

from lowpcl.tools.course.exercises import exercise, require, require_equal


def seconds(m, n, k, bandwidth, peak):
    """The least time for moving the bytes, and for the arithmetic."""
    return (m * k + k * n + m * n) / bandwidth, 2 * m * n * k / peak


@exercise(hint="Turn bytes a second into operations a second. A roof has two parts.")
def ceiling(yours):
    shapes = [(3, 3, 3), (30, 30, 30), (1, 1, 1), (1, 4096, 4096)]
    shapes += np.random.default_rng(0).integers(1, 300, (20, 3)).tolist()
    for limits in [(100, 1000), (2e10, 3e12)]:
        for m, n, k in shapes:
            best = 2 * m * n * k / max(seconds(m, n, k, *limits))
            require_equal(yours(m, n, k, *limits), best, 1e-6)


@exercise(hint="Where do the roof's two parts meet? The rows of A and of the result are bytes too.")
def fewest_rows(m):
    def waits_for_memory(rows):
        moving, computing = seconds(rows, 4096, 4096, 4e12, 1000e12)
        return moving > computing

    require(m == int(m), f"{m} is no whole number of rows")
    require(not waits_for_memory(int(m)), f"at M = {m}, memory is still the limit")
    require(waits_for_memory(int(m) - 1), f"M = {m} is enough, but so are fewer rows")
