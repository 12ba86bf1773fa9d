"""Answers that students give in 10_why_runtimes_disagree.ipynb."""

SWEEP = [{"second": "litert-optimized"}, {"second": "tflite-micro"}]  # these agree on every byte
RIGHT = {"accumulator": [11, 19], "rule": ["Float64"], "flipped_bit": [[2, 9, 11.0]]}
WRONG = {
    "accumulator": [4, 8, 2, 3.5, 10_003],
    "rule": ["single", "double", "float32", 64],
    "flipped_bit": [(1, 0, 11), (2, 10, 11), (2, 9, 12), (2, 9, 2048), (2, 9)],
}
