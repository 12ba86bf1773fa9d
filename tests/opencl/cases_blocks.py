"""Small calls that reach the kernels of kernels/blocks/, as cases_kernels.py describes."""

import numpy as np
from support import deferred

from lowpcl import BlockQArray

LIMITS = {"int4": (-8, 7), "uint4": (0, 15), "int8": (-128, 127)}
# Type, block, type of the scales, whether each block has a zero point, and preset.
KINDS = [
    ("int4", 32, "float16", False, "ggml"),
    ("int8", 32, "float16", False, "ggml"),
    ("uint4", 16, "float32", True, "onnxruntime"),
    ("int8", 48, "float32", True, "onnxruntime"),
    ("uint4", 256, "float16", True, "ggml"),
]


def random_blocks(rng, n, k, dtype="int4", block=32, scales="float16", zero_points=False):
    """Integers over the type's whole range, and scales of both signs."""
    (low, high), shape = LIMITS[dtype], (n, -(-k // block))
    zero_point = rng.integers(low, high + 1, shape) if zero_points else 0
    scale = rng.standard_normal(shape).astype(scales)
    integers = rng.integers(low, high + 1, (n, k))
    return BlockQArray(integers, scale, zero_point, dtype=dtype, block=block)


def random_rows(rng, m, k):
    return np.float32(rng.standard_normal((m, k)) * 10 ** rng.uniform(-3, 3, (m, 1)))


def blocks(rng, gpu):
    for *kind, like in KINDS:
        dtype, block = kind[:2]
        for m, n, k in [(1, 1, 1), (2, 16, block), (3, 17, block + 9), (1, 5, 2 * block - 1)]:
            x, w = random_rows(rng, m, k), random_blocks(rng, n, k, *kind)
            bias = random_rows(rng, 1, n)[0] if m > 1 else None
            product = deferred("fully_connected", x, w, bias, to="float32", like=like)
            yield f"product {kind}", product
            yield f"quantize {kind}", deferred("quantize", x, dtype=dtype, block=block)
            yield f"dequantize {kind}", deferred("dequantize", w)
