"""A model's conversions: from real numbers, to them, and from one scale to another."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from ..core.checks import FLOAT32, Array, DType
from ..core.fixed_point import round_away
from ..core.operands import check_quantized, check_to, decode, saturate
from ..core.presets import Rule, Rulebook, define_rules
from ..core.rounding import apply_stage
from ..core.scaling import MULTIPLIER_FORMS, SCALING_ROUNDINGS, make_stage, real_multiplier
from ..core.tensors import TensorInfo
from ..core.values import QParams
from .base import Operator
from .steps import Function, Split, Step, elementwise, split_by

define_rules(
    "quantize",
    ("away", "even", "reciprocal", "float64"),
    {
        "tflite-micro": Rule("away"),
        "litert-reference": Rule("away"),
        "litert-optimized": Rule("reciprocal", group=8, leftover="float64"),
        "xnnpack": Rule("reciprocal"),
        "onnxruntime": Rule("even"),
    },
)


@dataclass(frozen=True)
class Rounded(Step):
    """float32 values in steps of a scale."""

    to: QParams
    roundings: Split[str]

    def _round(self, rounding: str, real: Array) -> Array:
        scale = self.to.scale
        with np.errstate(over="ignore", invalid="ignore"):
            match rounding:
                case "reciprocal":
                    steps = np.rint(np.nan_to_num(real * (np.float32(1) / scale)))
                case "even":
                    steps = np.rint(real / scale)
                case "away":
                    steps = round_away(real / scale)
                case _:
                    steps = round_away(real.astype(np.float64) / scale)
        return saturate(steps + self.to.zero_point, self.to.dtype)

    def compute(self, x: Array) -> Array:
        return self.roundings.apply(self._round, x)


define_rules(
    "requantize",
    SCALING_ROUNDINGS,
    {
        "tflite-micro": Rule("double"),
        "litert-reference": Rule("double"),
        "litert-optimized": Rule("double_up", group=16, leftover="double"),
        "xnnpack": Rule("single", "256ths"),
        "xnnpack/cast": Rule("double_up", group=16, leftover="double"),
    },
    multipliers=(*MULTIPLIER_FORMS, "256ths"),
    cases=("cast",),
)


def _requantize(book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
    rule = book.rule("requantize", *["cast"] * (x.dtype != y.dtype), y.dtype.name)
    real = real_multiplier(x.scale, 1, y.scale, "float32")
    if rule.multiplier == "256ths" and not 2**-8 <= real <= 2**7:
        rule = book.rule("requantize", y.dtype.name, declined=True)
    if rule.multiplier == "256ths":
        real = np.rint(real * 256) / 256
    else:
        real = real_multiplier(x.scale, 1, y.scale, rule.multiplier)

    def formula(rounding: str) -> Function:
        stage = make_stage(real, rounding, y.per_tensor)
        return lambda q: apply_stage(q - x.zero_point, stage)

    return elementwise(split_by(book, rule, y.size, formula), x)


class Quantize(Operator):
    """From float32, or from other parameters."""

    name = "quantize"
    refused: ClassVar[dict[str, tuple[DType, ...]]] = {}

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        given = None if x.dtype == FLOAT32 else check_quantized("x", x)
        return TensorInfo.of(x.shape, check_to(to, given))

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return False

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        if x.dtype != FLOAT32:
            return _requantize(book, y, x)
        rule = book.rule("quantize", y.dtype.name)
        return Rounded(y.per_tensor, split_by(book, rule, y.size, str))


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
    },
)


def _scaled_apart(q: Array, params: QParams) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        zero = np.float32(params.zero_point) * params.scale
        return np.asarray(q.astype(FLOAT32) * params.scale - zero)


class Dequantize(Operator):
    name = "dequantize"
    refused: ClassVar[dict[str, tuple[DType, ...]]] = {}

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_quantized("x", x)
        return TensorInfo.of(x.shape, FLOAT32)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return False

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        def formula(rounding: str) -> Function:
            return partial(decode if rounding == "exact" else _scaled_apart, params=x.per_tensor)

        rule = book.rule("dequantize", x.dtype.name)
        return elementwise(split_by(book, rule, y.size, formula), x)
