"""Solutions to the exercises of 10_why_runtimes_disagree.ipynb."""

accumulator = 3  # 3 / 2 rounds to 2, and 2 / 4 to 1, but 3 / 8 is 0.375


rule = "float64"


# Channel 9 of layer 2 is up to 22 steps too high, and 22 / 0.0107 is about 2048.
flipped_bit = 2, 9, 11
