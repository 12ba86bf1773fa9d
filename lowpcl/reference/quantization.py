"""Between real numbers and stored integers."""

import operator
from typing import Any

import numpy as np

from lowpcl.core.block_arrays import BlockQArray, from_packed
from lowpcl.core.checks import Array, on_host
from lowpcl.core.products import check_compare, check_vector_size
from lowpcl.core.values import QArray, QParams, as_qarray, broadcastable, with_params
from lowpcl.presets import Like
from lowpcl.presets.block_rules import plan_blocks
from lowpcl.presets.quantizing import plan_quantize


def quantize(
    x: Any,
    to: QParams | None = None,
    *,
    dtype: Any = None,
    symmetric: bool = False,
    axis: int | None = None,
    ties: str = "even",
    like: Like | None = None,
    block: int | None = None,
) -> QArray:
    """Round x / scale in float32, add the zero point and saturate.

    Without `to`, the parameters cover the range of x and 0, per channel if there is an `axis`.
    `ties` is "even" or "away".

    With `like` it rounds as that runtime does, and without `to` chooses parameters as its dynamic
    quantization does: "onnxruntime" for uint8, and a torch preset with symmetric=True as torchao.

    With `block`, each so many weights along the last axis share a scale, and `like` is "ggml"
    unless given. `dtype` is then "int4" (Q4_0), "int8" (Q8_0) or "uint4", which has zero points.

    >>> quantize([0.5, 1.5, 2.5, 300], QParams(1.0, zero_point=1)).values.tolist()
    [1, 3, 3, 127]
    """
    if block is not None:
        x, blocks = plan_blocks(on_host("x", x), dtype, block, like, (to, symmetric, axis, ties))
        return from_packed(blocks.compute(x), blocks.params)
    x, step = plan_quantize(on_host("x", x), to, dtype, symmetric, axis, ties, like)
    return with_params(step.compute(x), step.to)


def dequantize(q: QArray) -> Array:
    """scale * (q - zero_point), in float32.

    >>> dequantize(QArray(np.array([130, 126], np.uint8), 0.5, 128)).tolist()
    [1.0, -1.0]
    """
    if isinstance(q, BlockQArray):
        return q.reals()
    q = as_qarray("q", q)
    scale, zero_point = broadcastable(q.params, len(q.shape))
    with np.errstate(over="ignore"):
        return np.asarray((on_host("q", q.values) - zero_point).astype(np.float32) * scale)


def compare(a: Any, b: Any, op: str, *, vector_size: int | None = None) -> Array:
    """Compare the float32 values that a and b stand for: "eq", "ne", "gt", "ge", "lt" or "le".

    >>> compare(QArray(np.int8([1, 2]), 0.5), QArray(np.int8([2, 2]), 0.25), "eq").tolist()
    [True, False]
    """
    check_vector_size(vector_size)
    a, b = check_compare(a, b, op)
    return np.asarray(getattr(operator, op)(dequantize(a), dequantize(b)))
