"""The layers of a network, each rounding as the runtime `like` does."""

import math
from typing import Any

import numpy as np

from ..core import layers
from ..core.checks import Array, on_host
from ..core.layers import Affine, FusedSum, IntegerSum, Like, Term, Weighted
from ..core.products import check_accumulators
from ..core.stages import Stage
from ..core.values import QArray, QParams, with_params
from ..core.windows import Window
from .fixed_point import high_mul, round_away, rounding_shift
from .operators import encode, saturate
from .products import exact_product
from .quantization import dequantize
from .stages import add_bias, apply_stage


def patches(x: Array, window: Window, fill: int) -> Array:
    """[..., H, W, C] as [..., out y, out x, window y, window x, C], with `fill` as padding."""
    taps = []
    for axis, size in enumerate(window.image):
        at = window.starts(axis)[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        taps.append(np.where((at >= 0) & (at < size), at, size))  # all padding is one extra line
    extended = np.pad(x, [(0, 0)] * (x.ndim - 3) + [(0, 1), (0, 1), (0, 0)], constant_values=fill)
    return extended[..., taps[0][:, None, :, None], taps[1][None, :, None, :], :]


def weight_matrix(layer: Weighted) -> Array:
    """The stored weights as [terms, output channels]."""
    w = on_host("w", layer.w.values)
    if layer.operator == "depthwise_conv2d":
        return w.reshape(math.prod(w.shape[:3]), w.shape[3])
    return w.reshape(w.shape[0], math.prod(w.shape[1:])).T


def accumulators(layer: Weighted) -> Array:
    """The exact sums of (x - zero point) * (w - zero point), plus bias, as int64."""
    x = on_host("x", layer.x.values).astype(np.int16) - layer.x.params.zero_point
    w = weight_matrix(layer).astype(np.int32) - layer.w_zero_point
    if layer.window is None:
        return add_bias(exact_product(x, w), layer.bias)
    exact = np.empty(layer.shape, np.int64)
    for image, out in zip(x, exact, strict=True):
        seen = patches(image, layer.window, 0)
        if layer.operator == "conv2d":
            out[...] = exact_product(seen.reshape(*layer.window.out, len(w)), w)
        else:  # with depth multiplier m, input channel c feeds outputs c * m to c * m + m - 1
            seen = seen.reshape(*layer.window.out, len(w), -1).repeat(w.shape[1] // x.shape[3], -1)
            out[...] = (seen * w).sum(2, np.int64)
    return add_bias(exact, layer.bias)


def _weighted(layer: Weighted) -> QArray:
    exact = accumulators(layer)
    if layer.overflow == "raise":
        check_accumulators(exact)
    return with_params(layer.stages.apply(lambda s: apply_stage(exact, s), np.copyto), layer.to)


def fully_connected(
    x: QArray,
    w: QArray,
    bias: Any = None,
    *,
    to: QParams,
    activation: str | None = None,
    like: Like = "tflite-micro",
    overflow: str = "raise",
) -> QArray:
    """x [..., K] times w [N, K], plus int32 bias [N]. w may have scales per channel on axis 0.

    >>> x, w = QArray(np.int8([5]), 0.5), QArray(np.int8([[1]]), 0.5)
    >>> [int(fully_connected(x, w, to=QParams(1), like=like).values[0])
    ...  for like in ("tflite-micro", "litert-reference")]
    [2, 1]
    """
    return _weighted(
        layers.check_weighted("fully_connected", x, w, bias, to, activation, like, overflow)
    )


def conv2d(
    x: QArray,
    w: QArray,
    bias: Any = None,
    *,
    to: QParams,
    stride: Any = 1,
    padding: Any = "valid",
    dilation: Any = 1,
    activation: str | None = None,
    like: Like = "tflite-micro",
    overflow: str = "raise",
) -> QArray:
    """Convolve x [N, H, W, C] with w [outputs, height, width, C]. Padding is the zero point.

    `stride` and `dilation` are an int or (y, x). `padding` is "same", "valid", an int or
    ((top, bottom), (left, right)). `activation` is None, "relu", "relu6" or "relu_n1_to_1".

    >>> x, w = QArray(np.int8([[[[12]]]]), zero_point=10), QArray(np.ones((1, 3, 3, 1), np.int8))
    >>> conv2d(x, w, to=QParams(1), padding=1).values.item()
    2
    """
    options = (to, activation, like, overflow, stride, padding, dilation)
    return _weighted(layers.check_weighted("conv2d", x, w, bias, *options))


def depthwise_conv2d(
    x: QArray,
    w: QArray,
    bias: Any = None,
    *,
    to: QParams,
    stride: Any = 1,
    padding: Any = "valid",
    dilation: Any = 1,
    activation: str | None = None,
    like: Like = "tflite-micro",
    overflow: str = "raise",
) -> QArray:
    """As conv2d, but each channel alone. w is [1, height, width, C * depth multiplier]."""
    options = (to, activation, like, overflow, stride, padding, dilation)
    return _weighted(layers.check_weighted("depthwise_conv2d", x, w, bias, *options))


def _centred(name: str, q: QArray) -> Array:
    return np.asarray(on_host(name, q.values).astype(np.int64) - q.params.zero_point)


def _rescale(x: Array, term: Term) -> Array:
    scaled = high_mul(x << term.left, np.asarray(term.multiplier))
    return scaled >> term.right if term.floor else rounding_shift(scaled, np.asarray(term.right))


def _fma(x: Array, y: Any, z: Any) -> Array:
    return np.asarray(x.astype(np.float64) * float(y) + np.asarray(z, np.float64), np.float32)


def add(
    a: QArray, b: QArray, *, to: QParams, activation: str | None = None, like: Like = "tflite-micro"
) -> QArray:
    """a + b, after bringing both to one fine scale. Shapes broadcast.

    >>> add(QArray(np.int8([1, 2]), 0.5), QArray(np.int8([4]), 0.25), to=QParams(0.5)).values
    array([3, 4], dtype=int8)
    """
    plan = layers.check_add(a, b, to, activation, like)

    def compute(how: IntegerSum | FusedSum) -> Array:
        if isinstance(how, FusedSum):
            inner = _fma(on_host("b", plan.b.values), how.b_ratio, how.offset)
            steps = np.rint(_fma(on_host("a", plan.a.values), how.a_ratio, inner))
            return np.asarray(np.clip(steps, how.low, how.high), plan.to.dtype, order="C")
        total = _rescale(_centred("a", plan.a), how.a) + _rescale(_centred("b", plan.b), how.b)
        return np.asarray(apply_stage(total, how.stage), order="C")

    return with_params(plan.sums.apply(compute, np.copyto), plan.to)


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

    >>> pool2d(QArray(np.int8([[[[-1], [-2]]]])), "average", (1, 2)).values.item()
    -2
    """
    plan = layers.check_pool2d(x, kind, size, stride, padding, to, activation, layout, like)
    pooled = on_host("x", plan.x.values).astype(np.int64)
    count = np.ones((1, 1, 1, 1), np.int64)
    for side, axis in enumerate(plan.axes):  # over rows, then over columns
        starts, lines = plan.window.starts(side), np.moveaxis(pooled, axis, 0)
        parts = [lines[max(start, 0) : start + plan.window.size[side]] for start in starts]
        pooled = np.stack([part.sum(0) if plan.average else part.max(0) for part in parts], axis)
        count = count * np.reshape([len(part) for part in parts], (-1,) + (1,) * (3 - axis))
    if plan.average:
        pooled = np.sign(pooled) * ((np.abs(pooled) + count // 2) // count)
    result = saturate(pooled, plan.x.params)
    if plan.to != result.params:
        result = encode(dequantize(result), plan.to)
    return saturate(np.clip(result.values, *plan.bounds), plan.to)


def mean(
    x: QArray,
    axis: Any,
    *,
    to: QParams | None = None,
    keepdims: bool = False,
    like: Like = "tflite-micro",
) -> QArray:
    """The mean over one axis or several.

    >>> mean(QArray(np.int8([[1, 3], [5, 9]])), axis=1).values.tolist()
    [2, 7]
    """
    plan = layers.check_mean(x, axis, to, keepdims, like)
    sums = np.reshape(on_host("x", plan.x.values).sum(plan.axes, np.int64), plan.shape)

    def compute(how: Stage | Affine) -> Any:
        if isinstance(how, Affine):
            steps = np.rint(sums.astype(np.float32) * how.ratio + how.offset)
            return saturate(steps, plan.to).values
        return saturate(apply_stage(sums + plan.bias, how), plan.to).values

    return with_params(plan.stages.apply(compute, np.copyto), plan.to)


def convert(x: Any, *, to: QParams, like: Like = "tflite-micro") -> QArray:
    """A model's QUANTIZE layer: from float32, or from other parameters."""
    plan = layers.check_convert(x, to, like)
    scale = plan.to.scale

    def compute(how: Any) -> Any:
        if isinstance(plan.x, QArray):
            return np.asarray(apply_stage(_centred("x", plan.x), how), order="C")
        real = on_host("x", plan.x)
        with np.errstate(over="ignore", invalid="ignore"):
            match how:
                case "reciprocal":
                    steps = np.rint(np.nan_to_num(real * (np.float32(1) / scale)))
                case "even":
                    steps = np.rint(real / scale)
                case _:
                    steps = round_away((real if how == "away" else real.astype(float)) / scale)
        return saturate(steps + plan.to.zero_point, plan.to).values

    return with_params(plan.steps.apply(compute, np.copyto), plan.to)


def to_real(x: QArray, *, like: Like = "tflite-micro") -> Any:
    """A model's DEQUANTIZE layer. "affine" scales the value and the zero point separately."""

    def compute(how: str) -> Array:
        if how == "exact":
            return np.asarray(dequantize(x), order="C")
        scale, zero_point = x.params.scale, np.float32(x.params.zero_point)
        with np.errstate(over="ignore", invalid="ignore"):
            real = on_host("x", x.values).astype(np.float32) * scale - zero_point * scale
        return np.asarray(real, order="C")

    return layers.check_to_real(x, like).steps.apply(compute, np.copyto)
