"""Answers that students give in 07_blocks_reshapes_and_guards.ipynb."""

QUICK = {"rounds": 1}
RIGHT = {
    "packed_place": [lambda i, j, m0, k0: [i // m0, (j // k0 * m0 + i % m0) * k0 + j % k0]],
    "best_tile": [[6, 4]],
}
WRONG = {
    "packed_place": [
        lambda i, j, m0, k0: (i // m0, j),
        lambda i, j, m0, k0: (i // m0, j // k0 * m0 * k0 + j % k0 * m0 + i % m0),
        lambda i, j, m0, k0: (i // m0, j // k0 * 8 + i % m0 * k0 + j % k0),
    ],
    "best_tile": [(2, 12), (5, 5), (4, 4), (4.89, 4.89), (-5, 4), 24],
}
