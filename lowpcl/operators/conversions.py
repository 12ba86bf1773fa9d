"""A model's conversions: from real numbers, to them, and from one scale to another."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..core import checks
from ..core.calibration import DYNAMIC, check_quantize
from ..core.checks import FLOAT32, INT32, QUANTIZED_TYPES, Array
from ..core.fixed_point import fma, round_away
from ..core.operands import check_quantized, check_to, decode, saturate
from ..core.presets import TORCH, Like, NoRule, Rule, Rulebook, define_rules
from ..core.rounding import apply_stage
from ..core.scaling import MULTIPLIER_FORMS, SCALING_ROUNDINGS, make_stage, real_multiplier
from ..core.tensors import TensorInfo
from ..core.values import QParams, broadcastable
from .base import Operator
from .pointwise import through_reals
from .steps import Function, Split, Step, elementwise, split_by

define_rules(
    "quantize",
    ("away", "even", "reciprocal", "float64", "reciprocal_sum", "fused"),
    {
        "tflite-micro": Rule("away"),
        "litert-reference": Rule("away"),
        "litert-optimized": Rule("reciprocal", group=8, leftover="float64"),
        "xnnpack": Rule("reciprocal"),
        "xnnpack/int16": Rule("reciprocal", group=8, leftover="float64"),
        "litert-optimized/per_channel": Rule("away"),
        "xnnpack/per_channel": Rule("away"),
        "onnxruntime": Rule("even"),
        **dict.fromkeys(TORCH, Rule("fused")),
        **{f"{preset}/per_channel": Rule("reciprocal_sum") for preset in TORCH},
        "tosa": Rule("reciprocal", inexact="Arm's converter wraps values that are out of range"),
    },
)


@dataclass(frozen=True)
class Rounded(Step):
    """float32 values in steps of a scale."""

    to: QParams
    roundings: Split[str]

    def _round(self, rounding: str, real: Array) -> Array:
        scale, zero_point = broadcastable(self.to, real.ndim)
        with np.errstate(over="ignore", invalid="ignore"):
            match rounding:
                case "reciprocal":
                    steps = np.rint(np.nan_to_num(real * (1 / scale))) + zero_point
                case "reciprocal_sum":
                    steps = np.rint(np.nan_to_num(real * (1 / scale) + zero_point.astype(FLOAT32)))
                case "fused":
                    steps = np.rint(np.nan_to_num(fma(real, 1 / scale, zero_point)))
                case "even":
                    steps = np.rint(real / scale) + zero_point
                case "away":
                    steps = round_away(real / scale) + zero_point
                case _:
                    steps = round_away(real.astype(np.float64) / scale) + zero_point
        return saturate(steps, self.to.dtype)

    def compute(self, x: Array) -> Array:
        return self.roundings.apply(self._round, x)


define_rules(
    "choose_params",
    tuple(DYNAMIC),
    {
        "onnxruntime": Rule("asymmetric"),
        **dict.fromkeys(TORCH, Rule("symmetric")),
    },
)


def plan_quantize(
    x: Any,
    to: QParams | None,
    dtype: Any,
    symmetric: bool,
    axis: int | None,
    ties: str,
    like: Like | None,
) -> tuple[Array, Rounded]:
    """For the function `quantize`: x as float32, and the step that rounds it."""
    checks.check_choice("ties", ties, ("even", "away"))
    if like is None:
        x, to = check_quantize(x, to, dtype, symmetric, axis)
        return x, Rounded(to, Split(ties))
    if ties != "even":
        raise ValueError(f"ties is {ties!r}, but like decides the rounding; pass only one of them")
    book = Rulebook(like)
    try:
        method = book.rule("choose_params").rounding if to is None else None
    except NoRule:
        raise NoRule(
            f"like is {book.preset.name!r}, which does not choose parameters; pass to"
        ) from None
    x, to = check_quantize(x, to, dtype, symmetric, axis, method)
    rule = book.rule("quantize", *["per_channel"] * (to.axis is not None), to.dtype.name)
    book.warn()
    return x, Rounded(to, split_by(book, rule, x.size if to.axis is None else 0, str))


define_rules(
    "requantize",
    (*SCALING_ROUNDINGS, "reals"),
    {
        "tflite-micro": Rule("double"),
        "litert-reference": Rule("double"),
        "litert-optimized": Rule("double_up", group=16, leftover="double"),
        "litert-optimized/wide": Rule("double"),
        "xnnpack": Rule("single", "256ths"),
        "xnnpack/wide": Rule("double"),
        "tosa": Rule("single"),
        "onnxruntime": Rule("reals"),
        "xnnpack/cast": Rule("double_up", group=16, leftover="double"),
    },
    multipliers=(*MULTIPLIER_FORMS, "256ths"),
    cases=("cast", "wide"),
)


@dataclass(frozen=True)
class Quantize(Operator):
    """From float32, or from other parameters.

    int32 tensors have no QParams, so `int32` holds the scale and zero point of x, if x is one,
    or else of an int32 result.
    """

    name, micro_lacks = "quantize", ()
    by_sample = True
    int32: tuple[float, int] | None = None

    def __post_init__(self) -> None:
        if self.int32 is not None:
            if np.shape(self.int32) != (2,):
                raise ValueError(f"int32 is {self.int32!r}; pass (scale, zero point)")
            scale, zero_point = QParams(self.int32[0]).scale, self.int32[1]
            self._set(int32=(float(scale), checks.as_integer("the zero point", zero_point)))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        is_bare = x.dtype == (INT32 if self.int32 else FLOAT32)
        given = None if is_bare else check_quantized("x", x, QUANTIZED_TYPES)
        if self.int32 and given:
            return TensorInfo.of(x.shape, INT32)
        return TensorInfo.of(x.shape, check_to(to, given, QUANTIZED_TYPES))

    def _parameters(self, x: TensorInfo) -> tuple[float, int]:
        return self.int32 if self.int32 and x.dtype == INT32 else (float(x.scale), x.zero_point)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        if x.dtype == FLOAT32:
            rule = book.rule("quantize", y.dtype.name)
            return Rounded(y.per_tensor, split_by(book, rule, y.size, str))
        (x_scale, x_zero), (y_scale, y_zero) = self._parameters(x), self._parameters(y)
        applies = {"wide": x.dtype.itemsize + y.dtype.itemsize > 2, "cast": x.dtype != y.dtype}
        rule = book.rule("requantize", *filter(applies.get, applies), y.dtype.name)
        if rule.rounding == "reals":
            if self.int32:
                raise NoRule(f"like is {book.preset.name!r}, which cannot requantize int32")
            return elementwise(through_reals(np.asarray, y, x), x)
        real = real_multiplier(x_scale, 1, y_scale, "float32")
        if rule.multiplier == "256ths" and not 2**-8 <= real <= 2**7:
            rule = book.rule("requantize", y.dtype.name, declined=True)
        if rule.multiplier == "256ths":
            real = np.rint(real * 256) / 256
        else:
            real = real_multiplier(x_scale, 1, y_scale, rule.multiplier)

        def formula(rounding: str) -> Function:
            stage = replace(make_stage(real, rounding, QParams(y_scale)), dtype=INT32)
            return lambda q: saturate(apply_stage(q - x_zero, stage) + np.int64(y_zero), y.dtype)

        return elementwise(split_by(book, rule, y.size, formula), x)


define_rules(
    "dequantize",
    ("exact", "affine"),
    {
        "acl": Rule("exact"),
        "tflite-micro": Rule("exact"),
        "litert-reference": Rule("exact"),
        "litert-optimized": Rule("affine", group=8, leftover="exact"),
        "xnnpack": Rule("exact"),
        "onnxruntime": Rule("exact"),
        "tosa": Rule("exact"),
    },
)


def _scaled_apart(q: Array, params: QParams) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        zero = np.float32(params.zero_point) * params.scale
        return np.asarray(q.astype(FLOAT32) * params.scale - zero)


class Dequantize(Operator):
    name, micro_lacks = "dequantize", ()
    by_sample = True

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_quantized("x", x, QUANTIZED_TYPES)
        return TensorInfo.of(x.shape, FLOAT32)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        def formula(rounding: str) -> Function:
            return partial(decode if rounding == "exact" else _scaled_apart, params=x.per_tensor)

        rule = book.rule("dequantize", x.dtype.name)
        return elementwise(split_by(book, rule, y.size, formula), x)
