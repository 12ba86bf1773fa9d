"""Answers that students give in 10_why_runtimes_disagree.ipynb."""

SWEEP = [{"second": "litert-optimized"}, {"second": "tflite-micro"}]  # these agree on every byte
RIGHT = {"accumulator": [11, 19], "rule": ["Float64"]}
WRONG = {"accumulator": [4, 8, 2, 3.5, 10_003], "rule": ["single", "double", "float32", 64]}
