"""Solutions to the exercises of 07_blocks_reshapes_and_guards.ipynb."""


def packed_place(i, j, m0, k0):
    return i // m0, (j // k0) * m0 * k0 + (i % m0) * k0 + j % k0


best_tile = 4, 6
