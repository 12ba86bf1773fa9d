"""Answers that students give in 10_why_runtimes_disagree.ipynb."""

RIGHT = {"accumulator": [11, 19], "rule": ["Float64"]}
WRONG = {"accumulator": [4, 8, 2, 3.5, 10_003], "rule": ["single", "double", "float32", 64]}
