"""Solutions to the exercises of 09_throughput.ipynb."""


def operations_per_byte(m, n, k):
    return 2 * m * n * k / (m * k + k * n + m * n)


def ceiling(m, n, k, bandwidth, peak):
    return min(operations_per_byte(m, n, k) * bandwidth, peak)


fewest_rows = next(m for m in range(1, 4096) if operations_per_byte(m, 4096, 4096) >= 1000 / 4)
