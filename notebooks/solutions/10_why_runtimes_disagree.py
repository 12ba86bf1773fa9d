"""Solutions to the exercises of 10_why_runtimes_disagree.ipynb."""

accumulator = 3  # 3 / 2 rounds to 2, and 2 / 4 to 1, but 3 / 8 is 0.375


rule = "float64"
