"""The layers with weights: dense layers and convolutions."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import (
    BYTE_TYPES,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    QUANTIZED_TYPES,
    UINT8,
    Array,
    Shape,
)
from lowpcl.core.rounding import held_to
from lowpcl.core.scaling import check_activation
from lowpcl.core.stages import FloatBias, Stage
from lowpcl.core.steps import Split, Step
from lowpcl.core.values import QParams, broadcastable, zero_points_along
from lowpcl.presets import Rule
from lowpcl.presets.weighted import weighted_rule, weighted_stage
from lowpcl.tools.networks.operators.base import Operator, applied_activation, holding
from lowpcl.tools.networks.operators.operands import (
    check_image,
    check_quantized,
    check_rank,
    check_to,
)
from lowpcl.tools.networks.operators.rulebook import Rulebook, split_by
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.operators.windows import (
    Padding,
    Pair,
    Window,
    as_pair,
    as_window_padding,
    check_window,
)
from lowpcl.tools.networks.tensors import TensorInfo

from .kernel_choice import (
    has_minus_128_twice,
    is_fast_3x3,
    is_misread_row,
    is_one_row,
    is_small_window,
)
from .stages import integer_bias
from .sums import WeightedSum

_PLANAR = "It looks to be in PyTorch's NCHW order: pass"


class WeightedLayer(Operator):
    """x, constant weights with one scale or one for each channel, and perhaps a bias.

    A float32 bias is in real units. With an int16 x, the sums have the type of the bias.
    """

    channel_axis: ClassVar[int] = 0  # of w
    activation: str | None

    def geometry(self, x: TensorInfo, w: TensorInfo) -> tuple[Shape, Window | None]:
        """The shape of the result, and the window."""
        raise NotImplementedError

    def groups(self, x: TensorInfo, w: TensorInfo) -> int:
        return 1

    def cases(self, y: TensorInfo, x: TensorInfo, w: TensorInfo) -> dict[str, bool]:
        """Those of this operator alone, for which a preset may have rules, and which hold."""
        return {}

    def run(self, y: TensorInfo, w: TensorInfo) -> int:
        """How many results in a row a runtime's vector code cuts into groups."""
        return y.shape[-1]

    def misfit(self, x: TensorInfo, w: TensorInfo, wanted: str) -> ValueError:
        return ValueError(f"w has shape {w.shape} and x has shape {x.shape}; make w {wanted}")

    def check_constants(self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None) -> Shape:
        """Returns the shape of the result."""
        if w.params is None or w.dtype not in BYTE_TYPES:
            raise TypeError(f"w has dtype {w.dtype}, but must be quantized uint8 or int8")
        shape, axis = self.geometry(x, w)[0], self.channel_axis
        if np.size(w.params.scale) != 1 and w.params.axis not in (axis, axis - len(w.shape)):
            raise ValueError(
                f"the scales of w run along axis {w.params.axis}; "
                f"use one scale, or one per output channel on axis {axis}"
            )
        if bias is None:
            return shape
        allowed = (INT32, INT64 if x.dtype == INT16 else FLOAT32)
        if bias.dtype not in allowed or (bias.dtype == FLOAT32 and bias.data is None):
            raise TypeError(
                f"bias has dtype {bias.dtype}, but must be a constant of {checks.either(allowed)}; "
                "convert it with astype if its values fit"
            )
        if bias.shape != shape[-1:]:
            raise ValueError(f"bias has shape {bias.shape}; pass one per output: {shape[-1:]}")
        return shape

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, *, to: QParams | None
    ) -> TensorInfo:
        to = check_to(to, check_quantized("x", x, QUANTIZED_TYPES), QUANTIZED_TYPES)
        return TensorInfo.of(self.check_constants(x, w, bias), to)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo, *constants: TensorInfo) -> bool:
        return len(y.shape) == 1 or any(tensor.data is None for tensor in constants)

    def _cases(
        self, y: TensorInfo, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None
    ) -> list[str]:
        assert w.params
        is_wide, is_per_tensor = _sums_in_64_bits(x, bias), np.size(w.params.scale) == 1
        applies = {
            "16x8_no_bias_per_tensor": is_wide and bias is None and is_per_tensor,
            "16x8_no_bias": is_wide and bias is None,
            "16x8_per_tensor": is_wide and is_per_tensor,
            "16x8_grouped": x.dtype == INT16 and self.groups(x, w) > 1,
            "16x8": is_wide,
            "grouped": self.groups(x, w) > 1,
            "16x8_int32": x.dtype == INT16 and not is_wide,
            "int4_odd": w.packed and w.shape[-1] % 2,
            "int4": w.packed,
            "asymmetric_per_tensor": _is_asymmetric(w) and is_per_tensor,
            "asymmetric_per_channel": _is_asymmetric(w) and not is_per_tensor,
            "asymmetric": _is_asymmetric(w),
        }
        return holding(applies | self.cases(y, x, w))

    def _rule(
        self, book: Rulebook, y: TensorInfo, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None
    ) -> Rule:
        assert w.params
        if any(f"{self.name}/one_row" in preset.rules for preset in book.preset.lineage):
            book.keep_together(2)  # one sample alone would take another kernel than its batch
        cases = self._cases(y, x, w, bias)
        return weighted_rule(book, self.name, w.params.scale, y.per_tensor, *cases, x_scale=x.scale)

    def _as_read(self, book: Rulebook, y: TensorInfo, x: TensorInfo, w: TensorInfo) -> TensorInfo:
        """w, but with no zero point if the runtime's kernel for this layer has none."""
        assert w.params
        if not _is_asymmetric(w) or "direct" in book.cases:
            return w
        is_plain = len(w.shape) == 2 and np.size(w.params.scale) == 1
        applies = {
            "dense_16x8": is_plain and x.dtype == INT16,
            "dense_as_conv2d": is_plain and len(y.shape) > 2 and w.shape[1] % 4 == 0,
            "dense": is_plain,
        }
        rule = book.rule_if_any("weights_zero_point", *holding(applies))
        if rule is None or rule.rounding == "subtracted":
            return w
        return replace(w, params=replace(w.params, zero_point=0))

    def summing(
        self,
        book: Rulebook,
        rule: Rule,
        y: TensorInfo,
        x: TensorInfo,
        w: TensorInfo,
        stages: Split[Stage],
    ) -> WeightedSum:
        axis, depthwise = self.channel_axis - len(w.shape), self.channel_axis != 0
        assert w.params
        w_zero_point = zero_points_along(
            "w", w.params, len(w.shape), axis, "one, or one per output channel"
        )
        window, groups = self.geometry(x, w)[1], self.groups(x, w)
        # A depthwise layer is a product, for each channel, only if that has several outputs.
        is_product = not depthwise or y.shape[3] > x.shape[3]
        saturates = rule.saturates and w.dtype == INT8 and is_product and "signed" not in book.cases
        step = WeightedSum(y, x.zero_point, w_zero_point, window, depthwise, stages, groups=groups)
        if not saturates:
            return step
        return replace(step, saturates=True, groups=x.shape[3] if depthwise else groups)

    def plan(
        self,
        book: Rulebook,
        y: TensorInfo,
        x: TensorInfo,
        w: TensorInfo,
        bias: TensorInfo | None = None,
    ) -> Step:
        assert w.params
        read, scales = self._as_read(book, y, x, w), (x.scale, w.params.scale)
        activation = applied_activation(book, self.name, self.activation, y)
        rule = self._rule(book, y, x, w, bias)
        real_bias = bias.data if bias and bias.dtype == FLOAT32 else None

        def stage(rounding: str) -> Stage:
            chosen, added = replace(rule, rounding=rounding), 0 if real_bias is None else real_bias
            return weighted_stage(self.name, chosen, scales, y.per_tensor, activation, added)

        step = self.summing(book, rule, y, x, read, split_by(book, rule, self.run(y, w), stage))
        if real_bias is not None:
            step = replace(step, own_bias=integer_bias(rule, scales, real_bias))
        if _sums_in_64_bits(x, bias):  # such a sum may leave int32, so the rule alone decides
            step = replace(step, overflow="wrap")
        if step.stages.run not in (1, y.shape[-1]):  # the kernels tell only channels apart
            return Formula(step.compute_across_pixels)
        if x.dtype == INT16 or callable(rule.rounding):
            return Formula(step.compute)
        return step


def _is_asymmetric(w: TensorInfo) -> bool:
    assert w.params
    return w.dtype == INT8 and bool(np.any(w.params.zero_point))


def _sums_in_64_bits(x: TensorInfo, bias: TensorInfo | None) -> bool:
    return x.dtype == INT16 and (bias is None or bias.dtype == INT64)


@dataclass(frozen=True)
class FullyConnected(WeightedLayer):
    """Without `keepdims`, x is first flattened to rows as long as those of w."""

    name = "fully_connected"
    activation: str | None = None
    keepdims: bool = False

    def __post_init__(self) -> None:
        check_activation(self.activation)

    def cases(self, y: TensorInfo, x: TensorInfo, w: TensorInfo) -> dict[str, bool]:
        return {"one_row": is_one_row(y, w)}

    def geometry(self, x: TensorInfo, w: TensorInfo) -> tuple[Shape, None]:
        check_rank("x", x)
        if len(w.shape) == 2 and self.keepdims and w.shape[1] == x.shape[-1]:
            return (*x.shape[:-1], w.shape[0]), None
        if len(w.shape) == 2 and not self.keepdims and x.size % w.shape[1] == 0:
            return (x.size // w.shape[1], w.shape[0]), None
        raise self.misfit(x, w, f"(outputs, {x.shape[-1]})")


class DynamicLayer(WeightedLayer):
    """A layer of dynamic quantization. Its sums become floats, and are never scaled to integers.

    So of a chip's rule for the `static` operator, only the accumulator applies.
    """

    static: ClassVar[str]

    def on_the_chip(self, book: Rulebook, x: TensorInfo, step: WeightedSum) -> Step:
        rule = book.narrow_accumulator(self.static, x.dtype.name)
        if rule is None:
            return step

        def compute(*operands: Array) -> Array:
            sums = held_to(step.accumulators(*operands), rule.accumulator, rule.overflow)
            return step.finish(sums)

        return Formula(compute)


class DynamicDense(DynamicLayer, FullyConnected):
    """W8A8 as language models use it: x may have parameters for each row, and y is float32."""

    name = "dynamic_dense"
    static = "fully_connected"

    def infer(
        self, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, *, to: QParams | None
    ) -> TensorInfo:
        checks.as_dtype("the dtype of x", x.dtype, BYTE_TYPES)
        if x.params and x.params.axis in (-1, len(x.shape) - 1):
            check_quantized("x", x)  # a scale for each term could not leave the sum
        if self.activation is not None:
            raise ValueError(f"activation is {self.activation!r}; a float32 result takes none")
        return TensorInfo.of(self.check_constants(x, w, bias), FLOAT32)

    def plan(
        self,
        book: Rulebook,
        y: TensorInfo,
        x: TensorInfo,
        w: TensorInfo,
        bias: TensorInfo | None = None,
    ) -> Step:
        assert x.params and w.params
        rule, w_scale = book.rule("dynamic_dense"), w.params.scale
        scales, zero_points = (
            np.broadcast_to(values, (*x.shape[:-1], 1)).ravel()
            for values in broadcastable(x.params, len(x.shape))
        )
        by_row = scales if np.size(x.params.scale) != 1 else np.asarray(x.scale)
        if rule.rounding == "real_result" and not by_row.ndim:  # it first multiplies the scales
            w_scale, by_row = x.scale * w_scale, np.ones((), FLOAT32)
        # Adding -0 changes no bit, not even the sign of a 0.
        added = bias.data if bias and bias.dtype == FLOAT32 else -0.0
        stage = FloatBias(w_scale, 0, FLOAT32, None, None, rule.rounding, added, by_row)
        step = self.summing(book, rule, y, x, w, Split(stage))
        varies = zero_points.size and np.ptp(zero_points)
        step = replace(step, row_zero_points=zero_points if varies else None)
        return self.on_the_chip(book, x, step)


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
        wanted = f"(outputs, height, width, {x.shape[3]})"
        if len(w.shape) != 4 or 0 in w.shape[1:3]:
            raise self.misfit(x, w, wanted)
        groups = self.groups(x, w)
        fits = groups and groups * w.shape[3] == x.shape[3] and w.shape[0] % groups == 0
        # [outputs, C, k, k] could pass for a window of C x k in groups, but nobody means that.
        could_pass = groups > 1 and w.shape[2] == w.shape[3] and w.shape[1] > 2 * w.shape[2]
        if w.shape[1] == x.shape[3] and (could_pass or not fits):
            raise self.misfit(x, w, f"{wanted}. {_PLANAR} w.transpose(0, 2, 3, 1)")
        if not fits:
            raise self.misfit(x, w, f"{wanted}, or give each group an equal share of both ends")

    def groups(self, x: TensorInfo, w: TensorInfo) -> int:
        return x.shape[3] // w.shape[3] if w.shape[3] else 1

    def cases(self, y: TensorInfo, x: TensorInfo, w: TensorInfo) -> dict[str, bool]:
        window = self.geometry(x, w)[1]
        return {
            "one_row": is_one_row(y, w),
            "small_window": is_small_window(y, x, w, window),
            "misread_row": is_misread_row(x, w, window),
        }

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

    def cases(self, y: TensorInfo, x: TensorInfo, w: TensorInfo) -> dict[str, bool]:
        window = self.geometry(x, w)[1]
        is_small = is_small_window(y, x, w, window)
        return {
            "minus_128": is_small and has_minus_128_twice(w, (1, 2)),
            "3x3_uint8" if x.dtype == UINT8 else "3x3": is_fast_3x3(y, x, window),
            "small_window": is_small,
        }

    def check_filters(self, x: TensorInfo, w: TensorInfo) -> None:
        depth = x.shape[3]
        fits = len(w.shape) == 4 and w.shape[0] == 1 and depth and w.shape[3] % depth == 0
        if not fits or 0 in w.shape[1:3]:
            is_planar = len(w.shape) == 4 and w.shape[0] > 1 and w.shape[1] == 1
            hint = f". {_PLANAR} w.transpose(1, 2, 3, 0)" if is_planar else ""
            raise self.misfit(x, w, f"(1, height, width, a multiple of {depth}){hint}")
