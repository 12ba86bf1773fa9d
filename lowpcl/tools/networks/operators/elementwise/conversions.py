"""A model's conversions: from real numbers, to them, and from one scale to another."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT32, QUANTIZED_TYPES, Array
from lowpcl.core.fixed_point import fma
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import make_stage, real_multiplier, saturate
from lowpcl.core.steps import Function, Step
from lowpcl.core.values import QParams
from lowpcl.presets import NoRule
from lowpcl.presets.quantizing import Rounded
from lowpcl.tools.networks.operators.base import Operator, holding
from lowpcl.tools.networks.operators.operands import check_quantized, check_to, decode
from lowpcl.tools.networks.operators.rulebook import Rulebook, split_by
from lowpcl.tools.networks.operators.steps import Formula, elementwise
from lowpcl.tools.networks.tensors import TensorInfo

from .pointwise import through_reals


def _wrapped_steps(real: Array, to: QParams) -> Array:
    with np.errstate(over="ignore"):
        steps = saturate(np.rint(np.nan_to_num(real * (1 / to.scale))), INT32)
    return np.asarray(steps.astype(np.int64) + to.zero_point).astype(to.dtype)


@dataclass(frozen=True)
class Quantize(Operator):
    """From float32, or from other parameters.

    int32 tensors have no QParams, so `int32` holds the scale and zero point of x, if x is one,
    or else of an int32 result.
    """

    name = "quantize"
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
            wraps = book.rule_if_any("quantize_overflow")
            rule = book.rule("quantize", y.dtype.name)
            if wraps:
                return Formula(partial(_wrapped_steps, to=y.per_tensor))
            return Rounded(y.per_tensor, split_by(book, rule, y.size, str))
        (x_scale, x_zero), (y_scale, y_zero) = self._parameters(x), self._parameters(y)
        applies = {
            "wide": x.dtype.itemsize + y.dtype.itemsize > 2,
            "cast": x.dtype != y.dtype,
            "same_type": x.dtype == y.dtype,
        }
        real = real_multiplier(x_scale, 1, y_scale, "float32")
        rule = book.rule("requantize", *holding(applies), y.dtype.name, ratios=[float(real)])
        if rule.rounding == "reals":
            if self.int32:
                raise NoRule(f"like is {book.preset.name!r}, which cannot requantize int32")
            return elementwise(through_reals(np.asarray, y, x), x)
        if rule.multiplier == "256ths":
            real = np.rint(real * 256) / 256
        else:
            real = real_multiplier(x_scale, 1, y_scale, rule.multiplier)

        def formula(rounding: str) -> Function:
            stage = replace(make_stage(real, rounding, QParams(y_scale)), dtype=INT32)
            return lambda q: saturate(apply_stage(q - x_zero, stage) + np.int64(y_zero), y.dtype)

        return elementwise(split_by(book, rule, y.size, formula), x)


def _scaled_apart(q: Array, params: QParams) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        zero = np.float32(params.zero_point) * params.scale
        return np.asarray(q.astype(FLOAT32) * params.scale - zero)


def _fused(q: Array, params: QParams) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return fma(q, params.scale, np.float32(-params.zero_point) * params.scale)


_DECODERS = {"exact": decode, "affine": _scaled_apart, "fused": _fused}


class Dequantize(Operator):
    name = "dequantize"
    by_sample = True

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_quantized("x", x, QUANTIZED_TYPES)
        return TensorInfo.of(x.shape, FLOAT32)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        def formula(rounding: str) -> Function:
            return partial(_DECODERS[rounding], params=x.per_tensor)

        rule = book.rule("dequantize", x.dtype.name)
        return elementwise(split_by(book, rule, y.size, formula), x)
