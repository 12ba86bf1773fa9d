"""Launchers of the layers that follow a preset and have no weights."""

import math
import struct
from typing import Any

import numpy as np

from ...core import layers
from ...core.checks import FLOAT32, INT32, Shape, Tensor
from ...core.layers import Affine, FusedSum, IntegerSum, Like
from ...core.products import Epilogue
from ...core.stages import Stage
from ...core.values import QArray, QParams, with_params
from ..products.epilogue import EpilogueArgs
from ..products.reductions import sum_rows
from ..runtime.calls import Call
from ..runtime.programs import variant
from ..runtime.views import View
from .operators import copy_into, on_reals, pointwise
from .quantization import dequantize
from .windows import slide


def _staged(
    call: Call,
    name: str,
    inputs: list[View],
    stage: Stage,
    shape: Shape,
    to: QParams,
    *scalars: Any,
) -> Tensor:
    """The result of a kernel in kernels/layers/staged.cl."""
    args = EpilogueArgs(call, Epilogue(stage=stage))
    defines = {f"{'AB'[i]}_TYPE": view.dtype for i, view in enumerate(inputs)} | args.defines
    size = call.vector_size(INT32)
    kernel = variant("layers/staged.cl", name, Y_TYPE=to.dtype, VECTOR_SIZE=size, **defines)
    call.map(kernel, call.output(shape, to.dtype), *inputs, scalars=(*scalars, *args()))
    return call.result()


def add(
    a: QArray, b: QArray, *, to: QParams, activation: str | None = None, like: Like = "tflite-micro"
) -> QArray:
    """a + b, rounded as the runtime `like` does it. Shapes broadcast."""
    plan = layers.check_add(a, b, to, activation, like)

    def compute(how: IntegerSum | FusedSum) -> Tensor:
        with Call(a.values, b.values) as call:
            views = [call.read("a", plan.a.values), call.read("b", plan.b.values)]
            if isinstance(how, FusedSum):
                operands, scalars = [[view] for view in views], map(float, how[:3])
                return pointwise(call, "fused_add", operands, plan.to, *scalars, bounds=how[3:])
            pairs = (plan.a, how.a), (plan.b, how.b)
            terms = (struct.pack("5i", q.params.zero_point, *term) for q, term in pairs)
            return _staged(call, "add", views, how.stage, plan.shape, plan.to, *terms)

    return with_params(plan.sums.apply(compute, copy_into), plan.to)


def pool2d(
    x: QArray,
    kind: str,
    size: Any,
    *,
    stride: Any = None,
    padding: Any = "valid",
    to: QParams | None = None,
    activation: str | None = None,
    layout: str = "NHWC",
    like: Like = "tflite-micro",
) -> QArray:
    """The "max" or "average" of each window, ignoring padding. `stride` defaults to `size`.

    The average of the stored integers rounds to nearest, with ties away from zero.
    """
    plan = layers.check_pool2d(x, kind, size, stride, padding, to, activation, layout, like)
    x, order = plan.x, [layout.index(axis) for axis in "NHWC"]
    rescaled = plan.to != x.params
    with Call(x.values) as call:
        name, width = "average_pool" if plan.average else "max_pool", call.vector_size(INT32)
        kernel = variant("layers/pool.cl", name, X_TYPE=x.dtype, VECTOR_SIZE=width)
        source = call.read("x", x.values)
        images = [view.transpose(*order) for view in (call.output(plan.shape, x.dtype), source)]
        slide(call, kernel, plan.window, images, *((-128, 255) if rescaled else plan.bounds))
        pooled = with_params(call.result(), x.params)
    if not rescaled:
        return pooled
    one = QArray(np.ones((), x.dtype))  # multiplying by it only changes the parameters
    return on_reals("multiply", plan.to, 1.0, bounds=plan.bounds, x=pooled, one=one)


def mean(
    x: QArray,
    axis: Any,
    *,
    to: QParams | None = None,
    keepdims: bool = False,
    like: Like = "tflite-micro",
) -> QArray:
    """The mean over one axis or several, rounded as the runtime `like` does it."""
    plan = layers.check_mean(x, axis, to, keepdims, like)
    kept = [a for a in range(len(x.shape)) if a not in plan.axes]
    rows, count = math.prod(plan.shape), math.prod(x.shape[a] for a in plan.axes)

    def compute(how: Stage | Affine) -> Tensor:
        with Call(x.values) as call:
            matrix = call.dense(call.read("x", plan.x.values).transpose(*kept, *plan.axes))
            sums = sum_rows(call, call.empty((rows,), INT32), matrix.reshape((rows, count)))
            sums = sums.reshape(plan.shape)
            if isinstance(how, Affine):
                return pointwise(call, "affine", [[sums]], plan.to, *map(float, how))
            return _staged(call, "rescale", [sums], how, plan.shape, plan.to, plan.bias)

    return with_params(plan.stages.apply(compute, copy_into), plan.to)


def softmax(x: QArray, *, beta: float = 1.0, like: Like = "tflite-micro") -> QArray:
    """exp(beta * x), scaled to add up to 1 along the last axis, in steps of 1/256."""
    plan = layers.check_softmax(x, beta, like)
    with Call(x.values) as call:
        source = call.dense(call.read("x", plan.x.values))
        name, scalars = "softmax_fixed_point", [plan.multiplier, plan.left, plan.reach]
        if plan.table is not None:
            name, scalars = "softmax_float32", [call.constant(plan.table).buffer]
        kernel = variant("layers/softmax.cl", name, X_TYPE=x.dtype, VECTOR_SIZE=1)
        out, rows = call.output(x.shape, x.dtype), source.size // max(x.shape[-1], 1)
        sizes = (source.offset, rows, x.shape[-1])
        call.launch(kernel, rows, out.buffer, source.buffer, *sizes, *scalars)
        return with_params(call.result(), plan.to)


def convert(x: Any, *, to: QParams, like: Like = "tflite-micro") -> QArray:
    """A model's QUANTIZE layer: from float32, or from other parameters."""
    plan = layers.check_convert(x, to, like)
    values = plan.x.values if isinstance(x, QArray) else plan.x

    def compute(how: Any) -> Tensor:
        with Call(values) as call:
            source = [call.read("x", values)]
            if isinstance(how, str):
                return pointwise(call, f"quantize_{how}", [source], plan.to)
            addend = -plan.x.params.zero_point
            return _staged(call, "rescale", source, how, plan.shape, plan.to, addend)

    return with_params(plan.steps.apply(compute, copy_into), plan.to)


def to_real(x: QArray, *, like: Like = "tflite-micro") -> Tensor:
    """A model's DEQUANTIZE layer."""

    def compute(how: str) -> Tensor:
        if how == "exact":
            return dequantize(x)
        with Call(x.values) as call:
            source = [call.read("x", x.values)]
            return pointwise(call, "dequantize_affine", [source], x.params, dtype=FLOAT32)

    return layers.check_to_real(x, like).steps.apply(compute, copy_into)
