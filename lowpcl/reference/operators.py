"""Operators that work element by element in float32, or only move data."""

from typing import Any

import numpy as np

from ..core import operators
from ..core.checks import LIMITS, Array, on_host
from ..core.values import QArray, QParams, with_params
from .fixed_point import round_away
from .quantization import dequantize


def saturate(steps: Array, to: QParams) -> QArray:
    return with_params(np.asarray(np.clip(steps, *LIMITS[to.dtype]), to.dtype, order="C"), to)


def encode(real: Array, to: QParams) -> QArray:
    """Add the zero point before rounding, with ties to even. Infinity times 0 counts as 0."""
    with np.errstate(over="ignore"):
        return saturate(np.rint(np.nan_to_num(real / to.scale) + np.float32(to.zero_point)), to)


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

    >>> activation(QArray(np.int8([-8, 8]), 0.5), "leaky_relu", alpha=0.25).values.tolist()
    [-2, 8]
    """
    x, table, to = operators.check_activation(x, function, to, alpha, beta)
    index = on_host("x", x.values).astype(np.int32) - LIMITS[x.dtype][0]
    return with_params(np.asarray(table[index]), to)


def prelu(x: QArray, slope: QArray, *, to: QParams | None = None) -> QArray:
    """x where it is positive, and slope * x elsewhere. Shapes broadcast.

    >>> prelu(QArray(np.int8([-8, 8])), QArray(np.int8([1]), 0.5)).values.tolist()
    [-4, 8]
    """
    x, slope, to = operators.check_prelu(x, slope, to)
    real = dequantize(x)
    with np.errstate(over="ignore", invalid="ignore"):
        return encode(np.where(real > 0, real, dequantize(slope) * real), to)


def multiply(a: QArray, b: QArray, *, to: QParams, scale: float = 1.0) -> QArray:
    """a * b * scale in float32, element by element, for 8 or 16 bits. Shapes broadcast.

    >>> multiply(QArray(np.int8([3, 5])), QArray(np.int8([1]), 0.5), to=QParams(1)).values.tolist()
    [2, 2]
    """
    a, b, to, factor = operators.check_multiply(a, b, to, scale)
    with np.errstate(over="ignore", invalid="ignore"):
        return encode(dequantize(a) * dequantize(b) * factor, to)


def normalize_planar_yuv(x: QArray, mean: Any, std: Any, *, layout: str = "NHWC") -> QArray:
    """(x - mean) / std for each channel, with x's parameters. Ties go away from zero.

    `mean` and `std` are QArrays, or stored integers that share x's parameters.
    """
    x, mean, std = operators.check_normalize(x, mean, std, layout)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = (dequantize(x) - dequantize(mean)) / dequantize(std) / x.params.scale
    return saturate(round_away(np.nan_to_num(steps)) + x.params.zero_point, x.params)


def _spread(plan: operators.Spread) -> QArray:
    result = np.full(plan.shape, plan.to.zero_point, plan.to.dtype)
    result[plan.where] = on_host("x", plan.x.values)
    return with_params(result, plan.to)


def pad(x: QArray, widths: Any) -> QArray:
    """Surround x with its zero point. `widths` is (before, after) for each axis, as in numpy.

    >>> pad(QArray(np.int8([1, 2]), zero_point=7), [(1, 2)]).values.tolist()
    [7, 1, 2, 7, 7]
    """
    return _spread(operators.check_pad(x, widths))


def deconvolution_upsample(
    x: QArray, stride: Any, *, padding: Any = 0, layout: str = "NHWC"
) -> QArray:
    """Set the pixels of x `stride` apart, with the zero point between and around them.

    >>> deconvolution_upsample(QArray(np.int8([[[[1], [2]]]])), 2).values.ravel().tolist()
    [1, 0, 2]
    """
    return _spread(operators.check_upsample(x, stride, padding, layout))


def _shuffle(name: str, plan: operators.Shuffle) -> QArray:
    moved = on_host(name, plan.x.values).reshape(plan.split).transpose(plan.order).copy()
    return with_params(moved.reshape(plan.shape), plan.x.params)


def depth_to_space(x: QArray, block: int, *, layout: str = "NHWC") -> QArray:
    """Spread each pixel's channels over a block x block square, in ONNX's DCR order.

    >>> depth_to_space(QArray(np.int8([[[[1, 2, 3, 4]]]])), 2).values[0, :, :, 0].tolist()
    [[1, 2], [3, 4]]
    """
    return _shuffle("x", operators.check_depth_to_space(x, block, layout))


def convert_fc_weights(w: QArray, chw: Any, *, trained_layout: str) -> QArray:
    """Reorder the rows of [C * H * W, outputs] weights for inputs in the other layout."""
    return _shuffle("w", operators.check_convert_fc_weights(w, chw, trained_layout))
