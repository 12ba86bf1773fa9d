"""Answers that students give in 09_throughput.ipynb."""

import math


def per_byte(m, n, k):
    return 2 / (1 / m + 1 / n + 1 / k)


QUICK = {"sizes": [32], "layer": 64, "rounds": 1}
RIGHT = {
    "ceiling": [lambda m, n, k, memory, peak: min(peak, memory * per_byte(m, n, k))],
    "fewest_rows": [float(math.ceil(1 / (2 / 250 - 2 / 4096)))],
}
WRONG = {
    "ceiling": [
        lambda m, n, k, memory, peak: peak,
        lambda m, n, k, memory, peak: memory * per_byte(m, n, k),
        lambda m, n, k, memory, peak: max(peak, memory * per_byte(m, n, k)),
        lambda m, n, k, memory, peak: min(peak, memory * 2 * m / 3),
    ],
    "fewest_rows": [125, 250, 133, 133.2],
}
