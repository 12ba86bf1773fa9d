"""Launchers of the element-wise kernels between real numbers and stored integers."""

from typing import Any

import numpy as np

from lowpcl.core.block_arrays import BlockQArray
from lowpcl.core.checks import FLOAT32, Tensor, as_tensor, on_device
from lowpcl.core.products import check_compare, check_vector_size
from lowpcl.core.values import QArray, QParams, as_qarray, broadcastable, with_params
from lowpcl.opencl.block_weights import dequantize_blocks, quantize_blocks
from lowpcl.opencl.runtime.calls import Call
from lowpcl.opencl.runtime.parts import by_part
from lowpcl.opencl.runtime.programs import variant
from lowpcl.opencl.runtime.transfers import check_room, to_host
from lowpcl.opencl.runtime.views import View
from lowpcl.presets import Like
from lowpcl.presets.block_rules import plan_blocks
from lowpcl.presets.quantizing import Rounded, plan_quantize


def read_params(call: Call, params: QParams, rank: int) -> list[View]:
    """The two inputs of PARAMS in kernels/elementwise.h."""
    call.target.check_floats("a scale", params.scale, bits=100)
    return [call.constant(values) for values in broadcastable(params, rank)]


def read_quantized(call: Call, name: str, q: QArray) -> list[View]:
    """The three inputs of QUANTIZED in kernels/elementwise.h."""
    return [call.read(name, q.values), *read_params(call, q.params, len(q.shape))]


def round_reals(step: Rounded, call: Call, out: View, x: Tensor) -> None:
    for rounding, (target, source) in by_part(call, step.roundings, out, call.read("x", x)):
        kernel = variant(
            "elementwise/quantization.cl",
            "quantize",
            Q_TYPE=step.to.dtype,
            ROUNDING=rounding.upper(),
            VECTOR_SIZE=call.vector_size(FLOAT32),
        )
        call.map(kernel, target, source, *read_params(call, step.to, len(source.shape)))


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
    `ties` is "even" or "away". A device array is read back once, to check that it is finite.

    With `like` it rounds as that runtime does, and without `to` chooses parameters as its dynamic
    quantization does: "onnxruntime" for uint8, and a torch preset with symmetric=True as torchao.

    With `block`, each so many weights along the last axis share a scale, and `like` is "ggml"
    unless given. `dtype` is then "int4" (Q4_0), "int8" (Q8_0) or "uint4", which has zero points.

    >>> quantize([-1.0, 0.0, 0.5], symmetric=True).values.tolist()
    [-127, 0, 64]
    """
    check_room("x", x, FLOAT32.itemsize)
    resident = as_tensor("x", x, (FLOAT32,)) if on_device(x) else None
    x = x if resident is None else to_host(x)
    if block is not None:
        x, blocks = plan_blocks(x, dtype, block, like, (to, symmetric, axis, ties))
        return quantize_blocks(blocks, x if resident is None else resident)
    x, step = plan_quantize(x, to, dtype, symmetric, axis, ties, like)
    x = x if resident is None else resident
    with Call(x) as call:
        round_reals(step, call, call.output(x.shape, step.to.dtype), x)
        return with_params(call.result(), step.to)


def dequantize(q: QArray) -> Tensor:
    """scale * (q - zero_point), in float32.

    >>> dequantize(QArray(np.uint8([130, 126]), 0.5, 128)).tolist()
    [1.0, -1.0]
    """
    if isinstance(q, BlockQArray):
        return dequantize_blocks(q)
    q = as_qarray("q", q)
    with Call(q.values) as call:
        size = call.vector_size(FLOAT32)
        kernel = variant(
            "elementwise/quantization.cl", "dequantize", Q_TYPE=q.dtype, VECTOR_SIZE=size
        )
        inputs = read_quantized(call, "q", q)
        call.map(kernel, call.output(q.shape, FLOAT32), *inputs)
        return call.result()


def compare(a: Any, b: Any, op: str, *, vector_size: int | None = None) -> Tensor:
    """Compare the float32 values that a and b stand for: "eq", "ne", "gt", "ge", "lt" or "le".

    Shapes broadcast, and the result is bool. `vector_size` is 1, 2, 3, 4, 8 or 16.
    """
    vector_size = check_vector_size(vector_size)
    a, b = check_compare(a, b, op)
    with Call(a.values, b.values) as call:
        kernel = variant(
            "elementwise/compare.cl",
            f"compare_{op}",
            A_TYPE=a.dtype,
            B_TYPE=b.dtype,
            VECTOR_SIZE=vector_size or call.vector_size(a.dtype, b.dtype),
        )
        inputs = *read_quantized(call, "a", a), *read_quantized(call, "b", b)
        call.map(
            kernel, call.output(np.broadcast_shapes(a.shape, b.shape), np.dtype(bool)), *inputs
        )
        return call.result()
