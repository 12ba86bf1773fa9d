"""The ways in which runtimes add two stored integers of different scales."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import INT16, INT32, Array
from lowpcl.core.fixed_point import fma, high_mul, rounding_shift, shift_ties_up
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import make_stage, real_multiplier
from lowpcl.core.stages import Stage, bounds, quantize_multiplier
from lowpcl.core.steps import Function
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.operands import decode
from lowpcl.tools.networks.tensors import TensorInfo

TFLITE_SUMS = ("double", "single", "all_single", "floor")
# LiteRT's vector code, where a result passes the 16 bits in which it adds the zero point.
WRAPPED_SUMS = {"wrapped_single": "single", "wrapped_floor": "floor"}
WEIGHT_BITS = {"weighted_sum": 21, "weighted_sum_away": 22}  # of XNNPACK, and of QNNPACK


class CommonScale(NamedTuple):
    """TFLite's sum: operands are shifted left and rescaled, and their sum goes through a stage."""

    rounding: str
    left_shift: int
    multipliers: list[int]
    shifts: list[int]
    stage: Stage

    @staticmethod
    def of(
        rounding: str,
        a: TensorInfo,
        b: TensorInfo,
        to: QParams,
        limits: tuple[int, int],
        form: str = "float64",
    ) -> "CommonScale":
        larger, left = max(a.scale, b.scale), 15 if to.dtype == INT16 else 20
        halves = real_multiplier([a.scale, b.scale], 1, larger, form) / 2
        multipliers, shifts = quantize_multiplier(halves)
        real = 2 * real_multiplier(larger, 1, to.scale, form) / 2**left
        stage = make_stage(real, "single" if rounding == "all_single" else "double", to, *limits)
        return CommonScale(rounding, left, multipliers.tolist(), shifts.tolist(), stage)

    def term(self, operand: int, centred: Array) -> Array:
        """Operand 0 or 1, less its zero point, on the common scale."""
        left, multiplier, shift = self.left_shift, self.multipliers[operand], self.shifts[operand]
        if self.rounding == "all_single":
            return shift_ties_up((centred << left) * multiplier, 31 + shift)
        if self.rounding == "single":
            return high_mul((centred << left) >> shift, multiplier)
        scaled = high_mul(centred << left, multiplier)
        return scaled >> shift if self.rounding == "floor" else rounding_shift(scaled, shift)


def tflite_sum(c: CommonScale, sign: int, a: TensorInfo, b: TensorInfo, wraps: bool) -> Function:
    unclamped = replace(c.stage, dtype=INT32, min=None, max=None)

    def add(p: Array, q: Array) -> Array:
        total = c.term(0, p - a.zero_point) + sign * c.term(1, q - b.zero_point)
        if not wraps:
            return apply_stage(total, c.stage)
        short = apply_stage(total, unclamped).astype(INT16)
        return np.asarray(np.clip(short, *bounds(c.stage)), c.stage.dtype)

    return add


def shifted_sum(shifts: list[int], sign: int, limits: tuple[int, int]) -> Function:
    """For int16 scales that are powers of two: each operand is only shifted right."""

    def add(p: Array, q: Array) -> Array:
        total = rounding_shift(p, shifts[0]) + sign * rounding_shift(q, shifts[1])
        return np.asarray(np.clip(total, *limits), INT16)

    return add


class SumWeights(NamedTuple):
    """The larger ratio of scales becomes an integer, and the sum is rounded once."""

    multipliers: list[int]
    shift: int
    ties_up: bool  # or else away from 0

    @staticmethod
    def of(rounding: str, a: TensorInfo, b: TensorInfo, to: QParams) -> "SumWeights":
        ratios = real_multiplier([a.scale, b.scale], 1, to.scale, "float32")
        shift = WEIGHT_BITS[rounding] - math.frexp(ratios.max())[1]
        multipliers = [round(math.ldexp(ratio, shift)) for ratio in ratios]
        return SumWeights(multipliers, shift, rounding == "weighted_sum")

    def rounded(self, total: Array) -> Array:
        return (shift_ties_up if self.ties_up else rounding_shift)(total, self.shift)


def weighted_sum(
    rounding: str, sign: int, a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]
) -> Function:
    c = SumWeights.of(rounding, a, b, to)

    def add(p: Array, q: Array) -> Array:
        total = (p - a.zero_point) * c.multipliers[0] + (q - b.zero_point) * sign * c.multipliers[1]
        return np.asarray(np.clip(c.rounded(total) + to.zero_point, *limits), to.dtype)

    return add


def fused_sum(a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]) -> Function:
    """ONNX Runtime: two fused multiply-adds in float32."""
    a_ratio, b_ratio = real_multiplier([a.scale, b.scale], 1, to.scale, "float32")
    zeros = np.float32(a_ratio * a.zero_point + np.float32(b_ratio * b.zero_point))
    offset = np.float32(to.zero_point) - zeros

    def add(p: Array, q: Array) -> Array:
        total = fma(p, a_ratio, fma(q, b_ratio, offset))
        return np.asarray(np.clip(np.rint(total), *limits), to.dtype)

    return add


def float_sum(
    rounding: str, a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]
) -> Function:
    """PyTorch dequantizes. Its vector code does so by a fused multiply-add, and rounds sooner."""

    def fused(q: Array, x: TensorInfo) -> Array:
        return fma(q, x.scale, -x.zero_point * x.scale)

    def add(p: Array, q: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            if rounding == "float32_fused":
                steps = np.rint((fused(p, a) + fused(q, b)) * (1 / to.scale)) + to.zero_point
            else:
                real = decode(p, a.per_tensor) + decode(q, b.per_tensor)
                steps = np.rint(real * (1 / to.scale) + to.zero_point)
        return np.asarray(np.clip(np.nan_to_num(steps), *limits), to.dtype)

    return add
