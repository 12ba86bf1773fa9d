"""The ways in which runtimes add two stored integers of different scales."""

import math

import numpy as np

from ..core.checks import INT16, Array
from ..core.fixed_point import high_mul, rounding_shift
from ..core.operands import decode
from ..core.rounding import apply_stage
from ..core.scaling import make_stage, real_multiplier
from ..core.stages import quantize_multiplier
from ..core.tensors import TensorInfo
from ..core.values import QParams
from .steps import Function


def _tflite_term(rounding: str, x: TensorInfo, unit: float, left: int) -> Function:
    multiplier, shift = quantize_multiplier(float(x.scale) / unit)

    def term(q: Array) -> Array:
        if rounding == "all_single":
            product = (q - x.zero_point << left) * multiplier
            return np.asarray((product + (1 << 30 + shift)) >> 31 + shift)
        if rounding == "single" and shift <= left:
            return high_mul(q - x.zero_point << left - shift, multiplier)
        scaled = high_mul(q - x.zero_point << left, multiplier)
        return scaled >> shift if rounding == "floor" else rounding_shift(scaled, shift)

    return term


def tflite_sum(
    rounding: str, sign: int, a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]
) -> Function:
    """Each operand is shifted left and brought to a common scale, under `rounding`."""
    unit, left = 2 * float(max(a.scale, b.scale)), 15 if to.dtype == INT16 else 20
    first, second = (_tflite_term(rounding, x, unit, left) for x in (a, b))
    last = "single" if rounding == "all_single" else "double"
    stage = make_stage(unit / (2**left * float(to.scale)), last, to, *limits)
    return lambda p, q: apply_stage(first(p) + sign * second(q), stage)


def weighted_sum(
    rounding: str, sign: int, a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]
) -> Function:
    """The larger ratio of scales becomes an integer, and the sum is rounded once.

    That has 21 bits in XNNPACK, where ties go up, and 22 in QNNPACK, where they go away from 0.
    """
    ratios, ties_up = (
        real_multiplier([a.scale, b.scale], 1, to.scale, "float32"),
        rounding == "weighted_sum",
    )
    bits = (21 if ties_up else 22) - math.frexp(ratios.max())[1]
    a_weight, b_weight = (round(math.ldexp(ratio, bits)) for ratio in ratios)

    def add(p: Array, q: Array) -> Array:
        total = (p - a.zero_point) * a_weight + (q - b.zero_point) * sign * b_weight
        steps = (total + (1 << bits - 1)) >> bits if ties_up else rounding_shift(total, bits)
        return np.asarray(np.clip(steps + to.zero_point, *limits), to.dtype)

    return add


def fused_sum(a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]) -> Function:
    """ONNX Runtime: two fused multiply-adds in float32. float64 holds each product exactly."""
    a_ratio, b_ratio = real_multiplier([a.scale, b.scale], 1, to.scale, "float32")
    zeros = np.float32(a_ratio * a.zero_point + np.float32(b_ratio * b.zero_point))
    offset = np.float32(to.zero_point) - zeros

    def add(p: Array, q: Array) -> Array:
        inner = np.asarray(q * b_ratio + offset, np.float32)
        outer = np.asarray(p * a_ratio + inner, np.float32)
        return np.asarray(np.clip(np.rint(outer), *limits), to.dtype)

    return add


def float_sum(
    rounding: str, a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]
) -> Function:
    """PyTorch dequantizes. Its vector code does so by a fused multiply-add, and rounds sooner."""

    def fused(q: Array, x: TensorInfo) -> Array:
        return np.asarray(q * float(x.scale) - x.zero_point * x.scale, np.float32)

    def add(p: Array, q: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            if rounding == "float32_fused":
                steps = np.rint((fused(p, a) + fused(q, b)) * (1 / to.scale)) + to.zero_point
            else:
                real = decode(p, a.per_tensor) + decode(q, b.per_tensor)
                steps = np.rint(real * (1 / to.scale) + to.zero_point)
        return np.asarray(np.clip(np.nan_to_num(steps), *limits), to.dtype)

    return add
