"""The layers with weights: a weighted sum, and then an output stage."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..core import checks
from ..core.checks import (
    BYTE_TYPES,
    INT8,
    INT16,
    INT32,
    INT64,
    LIMITS,
    QUANTIZED_TYPES,
    Array,
    Shape,
)
from ..core.operands import check_image, check_quantized, check_rank, check_to
from ..core.presets import TFLITE, Rulebook
from ..core.products import check_accumulators, exact_product
from ..core.rounding import add_bias, apply_stage, apply_wide_stage
from ..core.scaling import activation_bounds, check_activation, make_stage
from ..core.stages import Stage, stage_at
from ..core.tensors import TensorInfo
from ..core.values import QParams, zero_points_along
from ..core.windows import Padding, Pair, Window, as_pair, as_window_padding, check_window, patches
from .base import Operator
from .steps import Formula, Split, Step, split_by
from .weighted_rules import WEIGHTED as WEIGHTED
from .weighted_rules import output_stage as output_stage
from .weighted_rules import weighted_multiplier
from .weighted_rules import weighted_rule as weighted_rule

_IGNORE_ZERO_POINTS = (*TFLITE, "xnnpack", "cmsis-nn", "cmsis-nn-single")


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
    overflow: str = "raise"  # or "wrap" in int32, or "widen" to int64
    groups: int = 1  # each sees its own share of the input's channels

    def parts(self) -> Iterator[tuple[int, slice, Stage]]:
        """The group, output channels and stage of each part that is uniform."""
        channels = range(self.y.shape[-1])
        size = len(channels) // self.groups
        for group in range(self.groups):
            for columns, stage in self.stages.parts():
                start = max(channels[columns].start, group * size)
                outputs = slice(start, min(channels[columns].stop, (group + 1) * size))
                if channels[outputs]:
                    yield group, outputs, stage_at(stage, outputs)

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
                shares = zip(
                    np.split(seen, self.groups, -1), np.hsplit(w, self.groups), strict=True
                )
                sums = [exact_product(a.reshape(*shape[1:3], len(w)), b) for a, b in shares]
                out[...] = np.concatenate(sums, -1)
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
        y = np.empty(self.y.shape, self.y.dtype)
        scale = apply_wide_stage if self.overflow == "widen" else apply_stage
        for _, channels, stage in self.parts():
            y[..., channels] = scale(exact[..., channels], stage)
        return y


class WeightedLayer(Operator):
    """x, constant weights with one scale or one for each channel, and perhaps a bias.

    With an int16 x, the bias and the sums are int64, or both int32.
    """

    channel_axis: ClassVar[int] = 0  # of w
    activation: str | None

    def geometry(self, x: TensorInfo, w: TensorInfo) -> tuple[Shape, Window | None]:
        """The shape of the result, and the window."""
        raise NotImplementedError

    def groups(self, x: TensorInfo, w: TensorInfo) -> int:
        return 1

    def cases(self, x: TensorInfo, w: TensorInfo) -> list[str]:
        """Those of this operator alone, for which a preset may have rules."""
        return []

    def misfit(self, x: TensorInfo, w: TensorInfo, wanted: str) -> ValueError:
        return ValueError(f"w has shape {w.shape} and x has shape {x.shape}; make w {wanted}")

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, *, to: QParams | None
    ) -> TensorInfo:
        params = check_quantized("x", x, QUANTIZED_TYPES)
        if w.params is None or w.dtype not in BYTE_TYPES:
            raise TypeError(f"w has dtype {w.dtype}, but must be quantized uint8 or int8")
        shape, axis = self.geometry(x, w)[0], self.channel_axis
        if np.size(w.params.scale) != 1 and w.params.axis not in (axis, axis - len(w.shape)):
            raise ValueError(
                f"the scales of w run along axis {w.params.axis}; "
                f"use one scale, or one per output channel on axis {axis}"
            )
        if bias is not None:
            checks.as_dtype("the dtype of bias", bias.dtype, (INT32, INT64)[: x.dtype.itemsize])
        if bias is not None and bias.shape != shape[-1:]:
            raise ValueError(f"bias has shape {bias.shape}; pass one per output: {shape[-1:]}")
        return TensorInfo.of(shape, check_to(to, params, QUANTIZED_TYPES))

    def mixes_samples(self, y: TensorInfo, x: TensorInfo, *constants: TensorInfo) -> bool:
        return len(y.shape) == 1 or any(tensor.data is None for tensor in constants)

    def plan(
        self, book: Rulebook, y: TensorInfo, x: TensorInfo, w: TensorInfo, *bias: TensorInfo
    ) -> Step:
        assert w.params
        axis, to = self.channel_axis - len(w.shape), y.per_tensor
        w_zero_point = zero_points_along("w", w, axis, "one, or one per output channel")
        window = self.geometry(x, w)[1]
        asymmetric = w.dtype == INT8 and bool(np.any(w_zero_point))
        # Of TFLite's int8 kernels, only that of a dense layer with one scale looks at it.
        ignores = book.preset.name in _IGNORE_ZERO_POINTS and (
            window or np.size(w.params.scale) > 1
        )
        if asymmetric and ignores:
            book.caveats.append(
                f"{self.name} is not exact with {book.preset.name}: it ignores or refuses a zero "
                "point on int8 weights, which lowpcl subtracts; quantize them with symmetric=True"
            )
        groups, wide = self.groups(x, w), x.dtype == INT16 and all(b.dtype == INT64 for b in bias)
        applies = {
            "16x8_no_bias": wide and not bias,
            "16x8": wide,
            "16x8_int32": x.dtype == INT16 and not wide,
            "grouped": groups > 1,
            "int4": w.packed,
            "asymmetric": asymmetric,
        }
        cases = [*(case for case, holds in applies.items() if holds), *self.cases(x, w)]
        rule = weighted_rule(book, self.name, w.params.scale, to, *cases)
        real = weighted_multiplier(x.scale, w.params.scale, to.scale, rule)
        bounds = activation_bounds(self.activation, to, rule.bounds)
        stages = split_by(book, rule, y.shape[-1], lambda r: make_stage(real, r, to, *bounds))
        depthwise, overflow = self.channel_axis != 0, "widen" if wide else "raise"
        step = WeightedSum(
            y, x.zero_point, w_zero_point, window, depthwise, stages, overflow, groups
        )
        return Formula(step.compute) if x.dtype == INT16 else step


@dataclass(frozen=True)
class FullyConnected(WeightedLayer):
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
        raise self.misfit(x, w, f"(outputs, {x.shape[-1]})")


@dataclass(frozen=True)
class Conv2D(WeightedLayer):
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
        groups = self.groups(x, w) if len(w.shape) == 4 else 0
        if (
            not groups
            or 0 in w.shape[1:3]
            or groups * w.shape[3] != x.shape[3]
            or w.shape[0] % groups
        ):
            raise self.misfit(
                x, w, f"(outputs, height, width, {x.shape[3]}, or that over the groups)"
            )

    def groups(self, x: TensorInfo, w: TensorInfo) -> int:
        return x.shape[3] // w.shape[3] if w.shape[3] else 1

    def geometry(self, x: TensorInfo, w: TensorInfo) -> tuple[Shape, Window]:
        check_image(x)
        self.check_filters(x, w)
        window = check_window(x.shape[1:3], w.shape[1:3], self.stride, self.padding, self.dilation)
        return (x.shape[0], *window.out, w.shape[self.channel_axis]), window


class DepthwiseConv2D(Conv2D):
    name = "depthwise_conv2d"
    channel_axis = 3

    def groups(self, x: TensorInfo, w: TensorInfo) -> int:
        return 1

    def check_filters(self, x: TensorInfo, w: TensorInfo) -> None:
        depth = x.shape[3]
        fits = len(w.shape) == 4 and w.shape[0] == 1 and depth and w.shape[3] % depth == 0
        if not fits or 0 in w.shape[1:3]:
            raise self.misfit(x, w, f"(1, height, width, a multiple of {depth})")
