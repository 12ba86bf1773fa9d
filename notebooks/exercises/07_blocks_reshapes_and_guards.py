"""The checks of the exercises in 07_blocks_reshapes_and_guards.ipynb."""

import numpy as np

from lowpcl import reference
from lowpcl.tools.course.exercises import exercise, require, require_equal


@exercise(hint="Follow one number in the figure. How many whole blocks and rows come before it?")
def packed_place(yours):
    numbers = np.arange(1, 9 * 13 + 1, dtype=np.int8).reshape(9, 13)
    for m0, k0 in [(2, 4), (3, 2), (1, 8), (4, 4), (5, 3)]:
        packed = reference.reshape_lhs(numbers, m0, k0)
        for (i, j), number in np.ndenumerate(numbers):
            require_equal(yours(i, j, m0, k0), tuple(np.argwhere(packed == number)[0].tolist()))


@exercise(hint="Count the bytes and the multiplications of one step, for a few shapes.")
def best_tile(tile):
    m0, n0 = tile
    require(
        all(side == int(side) and side > 0 for side in tile), "a tile has whole rows and columns"
    )
    require(m0 * n0 <= 24, f"that tile has {m0 * n0} accumulators")
    reuse = m0 * n0 / (m0 + n0)
    require(reuse >= 2.4, f"that tile does {reuse:.2f} multiplications a byte, and one does more")
