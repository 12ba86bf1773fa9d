"""What layers with weights ask of a stage: some of its channels, sums of 64 bits, and a bias."""

from dataclasses import replace
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT32_MAX, INT32_MIN, Array
from lowpcl.core.rounding import apply_stage, finished, held_to
from lowpcl.core.stages import RECIPES, FixedPoint, FloatScale, Stage, bounds
from lowpcl.core.ties import divide
from lowpcl.presets.rule import Rule
from lowpcl.presets.weighted import adds_float_bias


def takes_wide_sums(stage: Stage) -> bool:
    """Whether its multiplier is a float64, or has 16 bits and is applied with one rounding."""
    if isinstance(stage, FixedPoint):
        return RECIPES[stage.rounding].product == "single" and not np.any(stage.multiplier % 2**16)
    return isinstance(stage, FloatScale) and stage.multiplier.dtype == np.float64


def apply_wide_stage(exact: Array, stage: Stage) -> Array:
    """As apply_stage, but a stage that `takes_wide_sums` gets all 64 bits of a sum."""
    if stage.holds:
        exact = held_to(exact, stage.accumulator, stage.overflow)
    if not takes_wide_sums(stage):
        return apply_stage(exact, stage)
    if not isinstance(stage, FixedPoint):
        return finished(exact, stage)
    last_way = RECIPES[stage.rounding].last_way
    multiplier, shift = stage.multiplier >> 16, 15 + np.asarray(stage.shift, np.int64)
    left, right = np.maximum(-shift, 0), np.maximum(shift, 0)
    y = divide((exact * multiplier) << left, right, last_way) + stage.zero_point
    return np.asarray(np.clip(y, *bounds(stage)), stage.dtype)


_PER_COLUMN = ("multiplier", "shift", "bias")


def stage_at(stage: Stage, channels: int | slice | Array) -> Stage:
    """The stage of one channel, or of some."""
    fields: dict[str, Any] = {name: getattr(stage, name, 0) for name in _PER_COLUMN}
    chosen = {
        name: values[channels if values.size > 1 else 0]
        for name, values in fields.items()
        if np.ndim(values)
    }
    return replace(stage, **chosen) if chosen else stage


def integer_bias(rule: Rule, scales: tuple[Any, Any], real_bias: Array) -> Array | None:
    """A float32 bias in the units of the sums, unless the rule adds it as it is."""
    if adds_float_bias(rule):
        return None
    unit = np.float32(scales[0]) * np.asarray(scales[1], FLOAT32)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        exact = (
            real_bias * (np.float32(1) / unit)
            if rule.multiplier == "reciprocal"
            else real_bias / unit
        )
    steps = np.rint(exact).astype(np.float64)
    fits = (steps >= INT32_MIN) & (steps <= INT32_MAX)
    checks.require_all("bias", real_bias, fits, "in steps of x.scale * w.scale it must fit int32")
    return np.asarray(steps, np.int32)
