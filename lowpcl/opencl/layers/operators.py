"""Launchers of the operators that work element by element, or only move data."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import operators
from ...core.checks import FLOAT32, LIMITS, DType, Shape, Tensor
from ...core.values import QArray, QParams, with_params
from ..runtime.calls import Call
from ..runtime.programs import variant
from ..runtime.transfers import to_host
from ..runtime.views import View
from .quantization import read_quantized


def pointwise(
    call: Call,
    name: str,
    operands: Sequence[Sequence[View]],
    to: QParams,
    *scalars: Any,
    bounds: tuple[int, int] | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """The result of a kernel in kernels/layers/pointwise.cl. An operand is one view, or three."""
    types = {f"{'ABC'[i]}_TYPE": views[0].dtype for i, views in enumerate(operands)}
    size, dtype = call.vector_size(FLOAT32), to.dtype if dtype is None else dtype
    kernel = variant("layers/pointwise.cl", name, Y_TYPE=dtype, VECTOR_SIZE=size, **types)
    shape = np.broadcast_shapes(*(views[0].shape for views in operands))
    packed = struct.pack("f3i", to.scale, to.zero_point, *(bounds or LIMITS[to.dtype]))
    inputs = (view for views in operands for view in views)
    call.map(kernel, call.output(shape, dtype), *inputs, scalars=(*scalars, packed))
    return call.result()


def on_reals(
    name: str, to: QParams, *scalars: Any, bounds: Any = None, **operands: QArray
) -> QArray:
    """Run a pointwise kernel that reads the real values of its operands."""
    with Call(*(q.values for q in operands.values())) as call:
        views = [read_quantized(call, *named) for named in operands.items()]
        return with_params(pointwise(call, name, views, to, *scalars, bounds=bounds), to)


def activation(
    x: QArray,
    function: str,
    *,
    to: QParams | None = None,
    alpha: float | None = None,
    beta: float | None = None,
) -> QArray:
    """Apply one of seven functions to uint8, int8 or int16 values.

    "relu"; "bounded_relu", within [0, alpha]; "lu_bounded_relu", within [beta, alpha];
    "leaky_relu", with slope alpha; "hard_swish"; "logistic"; "tanh", as alpha * tanh(beta * x).
    """
    x, table, to = operators.check_activation(x, function, to, alpha, beta)
    with Call(x.values) as call:
        source, entries = call.read("x", x.values), call.constant(table)
        return with_params(pointwise(call, "activation", [[source]], to, entries.buffer), to)


def prelu(x: QArray, slope: QArray, *, to: QParams | None = None) -> QArray:
    """x where it is positive, and slope * x elsewhere. Shapes broadcast."""
    x, slope, to = operators.check_prelu(x, slope, to)
    return on_reals("prelu", to, x=x, slope=slope)


def multiply(a: QArray, b: QArray, *, to: QParams, scale: float = 1.0) -> QArray:
    """a * b * scale in float32, element by element, for 8 or 16 bits. Shapes broadcast."""
    a, b, to, factor = operators.check_multiply(a, b, to, scale)
    return on_reals("multiply", to, float(factor), a=a, b=b)


def normalize_planar_yuv(x: QArray, mean: Any, std: Any, *, layout: str = "NHWC") -> QArray:
    """(x - mean) / std for each channel, with x's parameters. Ties go away from zero.

    `mean` and `std` are QArrays, or stored integers that share x's parameters.
    """
    x, mean, std = operators.check_normalize(x, mean, std, layout)
    operators.check_divisor(to_host(std.values), std.params)
    return on_reals("normalize_planar_yuv", x.params, x=x, mean=mean, std=std)


def _spread(plan: operators.Spread) -> QArray:
    with Call(plan.x.values) as call:
        source, target = call.read("x", plan.x.values), call.output(plan.shape, plan.to.dtype)
        call.copy(target, call.constant(np.array(plan.to.zero_point, plan.to.dtype)))
        for axis, where in enumerate(plan.where):
            target = target.slice(axis, where.start, where.stop, where.step)
        call.copy(target, source)
        return with_params(call.result(), plan.to)


def pad(x: QArray, widths: Any) -> QArray:
    """Surround x with its zero point. `widths` is (before, after) for each axis, as in numpy."""
    return _spread(operators.check_pad(x, widths))


def deconvolution_upsample(
    x: QArray, stride: Any, *, padding: Any = 0, layout: str = "NHWC"
) -> QArray:
    """Set the pixels of x `stride` apart, with the zero point between and around them."""
    return _spread(operators.check_upsample(x, stride, padding, layout))


def shuffled(x: Tensor, split: Shape, order: Sequence[int], shape: Shape) -> Tensor:
    """x.reshape(split).transpose(order).reshape(shape), as a new dense array."""
    with Call(x) as call:
        source = call.dense(call.read("x", x)).reshape(split).transpose(*order)
        call.copy(call.output(shape, x.dtype).reshape(source.shape), source)
        return call.result()


def depth_to_space(x: QArray, block: int, *, layout: str = "NHWC") -> QArray:
    """Spread each pixel's channels over a block x block square, in ONNX's DCR order."""
    plan = operators.check_depth_to_space(x, block, layout)
    return with_params(shuffled(x.values, *plan[1:]), plan.x.params)


def convert_fc_weights(w: QArray, chw: Any, *, trained_layout: str) -> QArray:
    """Reorder the rows of [C * H * W, outputs] weights for inputs in the other layout."""
    plan = operators.check_convert_fc_weights(w, chw, trained_layout)
    return with_params(shuffled(w.values, *plan[1:]), w.params)


def dense(x: Tensor) -> Tensor:
    """x in a form that can be reshaped. pyopencl, unlike numpy, will not copy for that."""
    if isinstance(x, np.ndarray) or x.flags.c_contiguous:
        return x
    return shuffled(x, x.shape, range(x.ndim), x.shape)


def copy_into(target: Tensor, source: Tensor) -> None:
    with Call(target) as call:
        view = call.read("source", source)
        call.copy(call.output(target.shape, target.dtype, target), view)
        call.result()
