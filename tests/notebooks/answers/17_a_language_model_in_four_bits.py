"""Answers that students give in 17_a_language_model_in_four_bits.ipynb."""

import numpy as np


def quantizing(extreme=lambda w: w[abs(w).argmax()], to=-8, whole=np.round, top=7, guard=True):
    def quantize(weights):
        scale = extreme(weights) / to
        steps = weights / scale if scale or not guard else weights
        return whole(steps).clip(-8, top), scale

    return quantize


def in_order(terms):
    return np.cumsum(terms)[-1]


QUICK = {"texts": 1, "new_tokens": 1}
UNSWEPT = ["model_name"]  # tests/blocks/test_language_models.py runs the download
RIGHT = {
    "pack_nibbles": [
        lambda q: np.uint8([(int(q[j]) + 8) + 16 * (int(q[j + 16]) + 8) for j in range(16)])
    ],
    "quantize_block": [quantizing()],
    "add_blocks": [lambda sums, w, x: in_order(np.float32(sums) * w * x)],
}
WRONG = {
    "pack_nibbles": [
        lambda q: np.uint8(q[0::2] + 8) | np.uint8(q[1::2] + 8) << 4,
        lambda q: np.uint8(q[16:] + 8) | np.uint8(q[:16] + 8) << 4,
        lambda q: np.uint8(q[:16] & 15) | np.uint8(q[16:] & 15) << 4,
        lambda q: (q[:16] + 8) | (q[16:] + 8) << 4,
        lambda q: np.int64(q[:16] + 8) + np.int64(q[16:] + 8) * 16,
    ],
    "quantize_block": [
        quantizing(lambda w: abs(w).max(), to=7),
        quantizing(lambda w: abs(w).max()),
        quantizing(np.max),
        quantizing(whole=np.trunc),
        quantizing(top=8),
        quantizing(guard=False),
    ],
    "add_blocks": [
        lambda sums, w, x: np.sum(np.float32(sums) * w * x),
        lambda sums, w, x: np.float32(in_order(sums * w * x)),
        lambda sums, w, x: in_order((np.float32(sums) * w * x)[::-1]),
        lambda sums, w, x: in_order(np.float32(sums) * (w * x)),
        lambda sums, w, x: sums.sum() * w.mean() * x.mean(),
    ],
}
