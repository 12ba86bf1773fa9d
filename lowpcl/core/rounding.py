"""From int32 accumulators to stored integers: the rounding rules."""

from typing import Any

import numpy as np

from .checks import FLOAT32, INT32_MAX, INT32_MIN, Array, on_host
from .fixed_point import fma, high_mul, round_away, rounding_shift, shift_ties_up, wrap
from .stages import FixedPoint, FloatBias, FloatScale, IntegerScale, Stage, bounds


def _fixed_point(acc: Array, stage: FixedPoint) -> Array:
    multiplier, shift = np.asarray(stage.multiplier, np.int64), np.asarray(stage.shift, np.int64)
    left, right = np.maximum(-shift, 0), np.maximum(shift, 0)
    match stage.rounding:
        case "double":
            y = rounding_shift(high_mul(wrap(acc << left), multiplier), right)
        case "double_saturating":
            shifted = np.clip(acc << left, INT32_MIN, INT32_MAX)
            y = rounding_shift(high_mul(shifted, multiplier), right)
        case "double_up":
            y = shift_ties_up(high_mul(wrap(acc << left), multiplier), right)
        case _:  # "single"
            y = shift_ties_up(acc * multiplier, 31 + shift)
    return wrap(y + stage.zero_point)


def _float_scale(acc: Array, stage: FloatScale) -> Array:
    with np.errstate(over="ignore"):  # an infinite product saturates like any other
        if stage.rounding == "float64":
            return round_away(acc * stage.multiplier) + stage.zero_point
        scaled = acc.astype(np.float32) * stage.multiplier
        if stage.rounding == "acl":
            return round_away(scaled + np.float32(stage.zero_point)).astype(np.float64)
        return np.asarray(np.rint(scaled), np.float64) + stage.zero_point


def _float_bias(acc: Array, stage: FloatBias) -> Array:
    m, before, sums = stage.multiplier, stage.before, acc.astype(np.float32)
    if np.ndim(before):
        before = before.reshape(*acc.shape[:-1], 1)
    with np.errstate(over="ignore", invalid="ignore"):
        if stage.rounding == "bias_first":
            return np.asarray(np.rint(fma(stage.bias, before, sums) * m) + stage.zero_point)
        scaled = sums * m * before if stage.rounding == "real_result" else sums * before * m
        real = np.asarray(scaled + stage.bias)
        if stage.dtype == FLOAT32:
            return real
        return np.asarray(np.rint(real * stage.after + np.float32(stage.zero_point)))


def _integer_scale(acc: Array, stage: IntegerScale) -> Array:
    shift = np.asarray(stage.shift, np.int64)
    scaled = wrap(wrap(acc + stage.offset) * np.asarray(stage.multiplier, np.int64))
    return scaled >> shift if stage.rounding == "floor" else rounding_shift(scaled, shift)


def apply_stage(exact: Array, stage: Stage | None) -> Array:
    """Wrap int64 accumulators to int32, then scale and clamp them if there is a stage."""
    if stage is None:
        return np.asarray(exact).astype(np.int32)
    acc = wrap(np.atleast_1d(exact))
    if isinstance(stage, FixedPoint):
        y = _fixed_point(acc, stage)
    elif isinstance(stage, FloatBias):
        y = _float_bias(acc, stage)
        if stage.dtype == FLOAT32:
            return y.reshape(np.shape(exact))
    elif isinstance(stage, FloatScale):
        y = _float_scale(acc, stage)
    else:
        y = _integer_scale(acc, stage)
    return np.asarray(np.clip(y, *bounds(stage)), stage.dtype).reshape(np.shape(exact))


def _is_short(stage: FixedPoint) -> bool:
    """Whether it rounds once, and only the upper 16 bits of its multiplier count."""
    return stage.rounding == "single" and not np.any(stage.multiplier % 2**16)


def apply_wide_stage(exact: Array, stage: Stage) -> Array:
    """As apply_stage, but a 16-bit multiplier or a float64 one takes all 64 bits of a sum."""
    if isinstance(stage, FloatScale) and stage.rounding == "float64":
        y = _float_scale(exact, stage)
    elif isinstance(stage, FixedPoint) and _is_short(stage):
        multiplier, shift = stage.multiplier >> 16, 15 + np.asarray(stage.shift, np.int64)
        left, right = np.maximum(-shift, 0), np.maximum(shift, 0)
        y = shift_ties_up((exact * multiplier) << left, right) + stage.zero_point
    else:
        return apply_stage(exact, stage)
    return np.asarray(np.clip(y, *bounds(stage)), stage.dtype)


def add_bias(acc: Array, bias: Any) -> Array:
    exact = acc.astype(np.int64)
    return exact if bias is None else (exact + on_host("bias", bias)).reshape(acc.shape)
