"""The checks of the exercises in 17_a_language_model_in_four_bits.ipynb."""

import numpy as np

from lowpcl import BlockQArray, reference
from lowpcl.tools.course.exercises import exercise, require, require_equal


@exercise(hint="Add 8 first. Byte 0 holds integer 0 in its low half, and 16 in its high half.")
def pack_nibbles(yours):
    rng = np.random.default_rng(0)
    for integers in np.repeat([-7, 2], 16), np.arange(32) // 2 - 8, rng.integers(-8, 8, 32):
        packed = np.asarray(yours(integers.astype(np.int8)))
        require_equal(packed, BlockQArray(integers, [1.0]).values[0])
        require(packed.dtype == np.uint8, f"the bytes are {packed.dtype}, and must be uint8")


@exercise(hint="Keep the sign of the largest weight. Its opposite would be 8, which does not fit.")
def quantize_block(yours):
    random = np.random.default_rng(0).normal(size=(4, 32))
    for weights in [-4, 1.1, 0.3], [2, -0.6, 0.1], [8, -7.9, 1], [0, 0, 0], *random:
        expected = reference.quantize(weights, dtype="int4", block=32)
        with np.errstate(all="ignore"):
            integers, scale = yours(np.float32(weights))
        require_equal(scale, expected.params.scale.item(), rtol=1e-3)
        require_equal(integers, expected.integers())


@exercise(hint="np.sum adds in pairs, and an int32 array times a float32 one is float64.")
def add_blocks(yours):
    rng = np.random.default_rng(0)
    for blocks in 1, 3, 40, 100, 200:
        # The sums are large, so that their products round.
        x, w = rng.integers(90, 128, (blocks, 32)), rng.integers(5, 8, (blocks, 32))
        w *= rng.choice([-1, 1], (blocks, 1))
        x[:, 0] = 127  # makes each block's scale exactly the one chosen here
        w_scales, x_scales = rng.uniform(0.1, 1, (2, blocks)).astype(np.float16).astype(np.float32)
        row, weights = np.float32(x * x_scales[:, None]), BlockQArray([w.ravel()], [w_scales])
        (expected,) = reference.fully_connected(row.ravel(), weights, to="float32")
        total = yours((x * w).sum(1, dtype=np.int32), w_scales, x_scales)
        require_equal(float(total), float(expected))
