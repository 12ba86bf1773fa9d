"""The layers with weights: a weighted sum, and then an output stage."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..core import checks
from ..core.checks import BYTE_TYPES, INT8, INT32, LIMITS, QUANTIZED_TYPES, Array, Shape
from ..core.operands import check_image, check_per_tensor, check_quantized, check_rank, check_to
from ..core.presets import TFLITE, Like, Rule, Rulebook, define_rules
from ..core.products import check_accumulators, exact_product
from ..core.rounding import add_bias, apply_stage
from ..core.scaling import (
    MULTIPLIER_FORMS,
    SCALING_ROUNDINGS,
    activation_bounds,
    check_activation,
    make_stage,
    real_multiplier,
)
from ..core.stages import Stage, stage_at
from ..core.tensors import TensorInfo
from ..core.values import QParams, zero_points_along
from ..core.windows import Padding, Pair, Window, as_pair, as_window_padding, check_window, patches
from .base import Operator
from .steps import Split, Step, split_by

_USUAL = {
    "acl": Rule("double", "float32"),
    "gemmlowp": Rule("double_saturating", "float32"),
    "tflite-micro": Rule("double"),
    "litert-reference": Rule("double"),
    "litert-optimized": Rule("double_up"),
    "xnnpack": Rule("float32", "float32", bounds="even_sum"),
    "onnxruntime": Rule("float32", "float32", bounds="even"),
    "cmsis-nn-single": Rule("single"),
    "tosa": Rule("single"),
}
_RULES = {
    "fully_connected": _USUAL | {"litert-reference": Rule("float64")},
    "conv2d": _USUAL,
    "depthwise_conv2d": {
        **_USUAL,
        "litert-optimized": Rule("double_up", group=8, leftover="double"),
        "litert-optimized/uint8": Rule("double"),
    },
}
WEIGHTED = tuple(_RULES)
for _operator, _by_preset in _RULES.items():
    define_rules(_operator, SCALING_ROUNDINGS, _by_preset, multipliers=(*MULTIPLIER_FORMS,))


def weighted_rule(book: Rulebook, operator: str, w_scale: Any, to: QParams) -> Rule:
    granularity = "per_tensor" if np.size(w_scale) == 1 else "per_channel"
    return book.rule(operator, to.dtype.name, granularity)


@dataclass(frozen=True)
class WeightedSum(Step):
    """y = stage(bias + the sum of (x - its zero point) * (w - its zero point)).

    Without a window, x is rows of K terms and w is [channels, K]. With one, x is images and w is
    [channels, height, width, depth], or [1, height, width, channels] if it is depthwise.
    """

    y: TensorInfo
    x_zero_point: int
    w_zero_point: int | Array  # one, or one for each channel
    window: Window | None
    depthwise: bool
    stages: Split[Stage]
    overflow: str = "raise"

    def matrix(self, w: Array) -> Array:
        """The stored weights as [terms, channels]."""
        if self.depthwise:
            return w.reshape(math.prod(w.shape[:3]), w.shape[3])
        return w.reshape(w.shape[0], math.prod(w.shape[1:])).T

    def accumulators(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        """The exact sums, as int64."""
        x = x.astype(np.int32) - self.x_zero_point
        w, shape = self.matrix(w).astype(np.int32) - self.w_zero_point, self.y.shape
        if self.window is None:
            rows = x.reshape(math.prod(shape[:-1]), len(w))
            return add_bias(exact_product(rows, w).reshape(shape), bias)
        exact = np.empty(shape, np.int64)
        for image, out in zip(x, exact, strict=True):
            seen = patches(image, self.window, 0)
            if self.depthwise:  # with depth multiplier m, output c reads input c // m
                seen = seen.reshape(*shape[1:3], len(w), -1).repeat(shape[3] // x.shape[3], -1)
                out[...] = (seen * w).sum(2, np.int64)
            else:
                out[...] = exact_product(seen.reshape(*shape[1:3], len(w)), w)
        return add_bias(exact, bias)

    def extremes(self, x_dtype: checks.DType, w: Array, bias: Array | None) -> Array:
        """The lowest and the highest accumulator that any input can give, for each channel."""
        centred = self.matrix(w).astype(np.int16) - np.int16(self.w_zero_point)
        up, down = (part(centred, 0).sum(0, np.int64) for part in (np.maximum, np.minimum))
        low, high = (limit - self.x_zero_point for limit in LIMITS[x_dtype])
        return add_bias(np.stack([low * up + high * down, high * up + low * down]), bias)

    def compute(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        exact = self.accumulators(x, w, bias)
        if self.overflow == "raise":
            check_accumulators(exact)
        parts = self.stages.parts()
        return np.concatenate([apply_stage(exact[..., c], stage_at(s, c)) for c, s in parts], -1)


class _Weighted(Operator):
    """x, constant weights with one scale or one for each channel, and perhaps an int32 bias."""

    channel_axis: ClassVar[int] = 0  # of w
    activation: str | None

    def geometry(self, x: TensorInfo, w: TensorInfo) -> tuple[Shape, Window | None]:
        """The shape of the result, and the window."""
        raise NotImplementedError

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, *, to: QParams | None
    ) -> TensorInfo:
        params = check_quantized("x", x)
        if w.params is None or w.dtype not in BYTE_TYPES:
            raise TypeError(f"w has dtype {w.dtype}, but must be quantized uint8 or int8")
        shape, axis = self.geometry(x, w)[0], self.channel_axis
        if np.size(w.params.scale) != 1 and w.params.axis not in (axis, axis - len(w.shape)):
            raise ValueError(
                f"the scales of w run along axis {w.params.axis}; "
                f"use one scale, or one per output channel on axis {axis}"
            )
        if bias is not None and bias.dtype != INT32:
            raise TypeError(f"bias has dtype {bias.dtype}, but must be int32")
        if bias is not None and bias.shape != shape[-1:]:
            raise ValueError(f"bias has shape {bias.shape}; pass one per output: {shape[-1:]}")
        return TensorInfo.of(shape, check_to(to, params, QUANTIZED_TYPES))

    def mixes_samples(self, y: TensorInfo, x: TensorInfo, *constants: TensorInfo) -> bool:
        return len(y.shape) == 1 or any(tensor.data is None for tensor in constants)

    def plan(
        self, book: Rulebook, y: TensorInfo, x: TensorInfo, w: TensorInfo, *bias: TensorInfo
    ) -> WeightedSum:
        assert w.params
        axis, to = self.channel_axis - len(w.shape), y.per_tensor
        w_zero_point = zero_points_along("w", w, axis, "one, or one per output channel")
        window = self.geometry(x, w)[1]
        # TFLite's int8 kernels take symmetric weights for granted, but for a plain dense layer.
        ignores = book.preset.name in (*TFLITE, "xnnpack") and (window or np.ndim(w.params.scale))
        if ignores and w.dtype == INT8 and np.any(w_zero_point):
            book.caveats.append(
                f"{self.name} is not exact with {book.preset.name}: it ignores the zero point of "
                "int8 weights, which lowpcl subtracts; quantize them with symmetric=True"
            )
        rule = weighted_rule(book, self.name, w.params.scale, to)
        real = real_multiplier(x.scale, w.params.scale, to.scale, rule.multiplier)
        bounds = activation_bounds(self.activation, to, rule.bounds)
        stages = split_by(book, rule, y.shape[-1], lambda r: make_stage(real, r, to, *bounds))
        return WeightedSum(y, x.zero_point, w_zero_point, window, self.channel_axis != 0, stages)


def _misfit(x: TensorInfo, w: TensorInfo, wanted: str) -> ValueError:
    return ValueError(f"w has shape {w.shape} and x has shape {x.shape}; make w {wanted}")


@dataclass(frozen=True)
class FullyConnected(_Weighted):
    """Without `keepdims`, x is first flattened to rows as long as those of w."""

    name = "fully_connected"
    activation: str | None = None
    keepdims: bool = False

    def __post_init__(self) -> None:
        check_activation(self.activation)

    def geometry(self, x: TensorInfo, w: TensorInfo) -> tuple[Shape, None]:
        check_rank("x", x)
        if len(w.shape) == 2 and self.keepdims and w.shape[1] == x.shape[-1]:
            return (*x.shape[:-1], w.shape[0]), None
        if len(w.shape) == 2 and not self.keepdims and x.size % w.shape[1] == 0:
            return (x.size // w.shape[1], w.shape[0]), None
        raise _misfit(x, w, f"(outputs, {x.shape[-1]})")


@dataclass(frozen=True)
class Conv2D(_Weighted):
    name = "conv2d"
    stride: int | Pair = 1
    padding: Padding = "valid"
    dilation: int | Pair = 1
    activation: str | None = None

    def __post_init__(self) -> None:
        check_activation(self.activation)
        self._set(
            stride=as_pair("stride", self.stride),
            padding=as_window_padding(self.padding),
            dilation=as_pair("dilation", self.dilation),
        )

    def check_filters(self, x: TensorInfo, w: TensorInfo) -> None:
        if len(w.shape) != 4 or 0 in w.shape[1:3] or w.shape[3] != x.shape[3]:
            raise _misfit(x, w, f"(outputs, height, width, {x.shape[3]})")

    def geometry(self, x: TensorInfo, w: TensorInfo) -> tuple[Shape, Window]:
        check_image(x)
        self.check_filters(x, w)
        window = check_window(x.shape[1:3], w.shape[1:3], self.stride, self.padding, self.dilation)
        return (x.shape[0], *window.out, w.shape[self.channel_axis]), window


class DepthwiseConv2D(Conv2D):
    name = "depthwise_conv2d"
    channel_axis = 3

    def check_filters(self, x: TensorInfo, w: TensorInfo) -> None:
        depth = x.shape[3]
        fits = len(w.shape) == 4 and w.shape[0] == 1 and depth and w.shape[3] % depth == 0
        if not fits or 0 in w.shape[1:3]:
            raise _misfit(x, w, f"(1, height, width, a multiple of {depth})")


def output_stage(
    a_scale: Any,
    b_scale: Any,
    to: QParams,
    *,
    like: Like = "tflite-micro",
    operator: str = "fully_connected",
    activation: str | None = None,
) -> Stage:
    """The stage with which the runtime `like` ends `operator`. b_scale may be one per column.

    Where a runtime rounds leftover channels differently, this is the stage of the whole groups.

    >>> stage = output_stage(0.5, 0.25, QParams(0.5, 3), activation="relu6")
    >>> stage.multiplier, stage.shift, stage.min, stage.max, stage.rounding
    (1073741824, 1, 3, 15, 'double')
    >>> output_stage(0.5, 0.25, QParams(0.5), like="xnnpack").rounding
    'float32'
    """
    checks.check_choice("operator", operator, WEIGHTED)
    to, book = check_per_tensor("to", to), Rulebook(like)
    for name, scale in (("a_scale", a_scale), ("b_scale", b_scale)):
        scale = checks.as_reals(name, scale)
        checks.require_all(name, scale, scale > 0, "pass a positive float32")
    checks.check_length("a_scale", np.asarray(a_scale), 1, "tensor")
    rule = weighted_rule(book, operator, b_scale, to)
    book.warn()
    real = real_multiplier(a_scale, b_scale, to.scale, rule.multiplier)
    return make_stage(real, rule.rounding, to, *activation_bounds(activation, to, rule.bounds))
