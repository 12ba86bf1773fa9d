"""How each runtime scales the sums of a layer with weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT16, Array
from lowpcl.core.scaling import (
    MULTIPLIER_WIDTHS,
    activation_bounds,
    check_per_tensor,
    clamp_limits,
    make_stage,
    real_multiplier,
)
from lowpcl.core.stages import RECIPES, FixedPoint, FloatBias, FloatScale, Stage
from lowpcl.core.values import QParams

from .preset import Like, as_preset
from .rule import Rule, Rules

WEIGHTED = ("fully_connected", "conv2d", "depthwise_conv2d")
_ONE = np.float32(1)


def weighted_rule(
    preset: Rules, operator: str, w_scale: Any, to: QParams, *cases: str, x_scale: Any = None
) -> Rule:
    """A rule's `ratios` bound the real multipliers, which are known if x_scale is."""
    granularity, ratios = "per_tensor" if np.size(w_scale) == 1 else "per_channel", []
    if x_scale is not None and np.size(w_scale):
        real = real_multiplier(x_scale, w_scale, to.scale, "float64")
        ratios = [real.min(), real.max()]
    return preset.rule(operator, *cases, to.dtype.name, granularity, ratios=ratios)


def weighted_multiplier(x_scale: Any, w_scale: Any, y_scale: Any, rule: Rule) -> Array:
    if rule.multiplier == "reciprocal":
        product = np.float32(x_scale) * np.asarray(w_scale, FLOAT32)
        return np.asarray(product * (_ONE / y_scale), np.float64)
    if rule.multiplier == "float32_product_16_bits":
        product = np.float32(x_scale) * np.asarray(w_scale, FLOAT32)
        return real_multiplier(product, 1, y_scale, "16_bits")
    return real_multiplier(x_scale, w_scale, y_scale, rule.multiplier)


def adds_float_bias(rule: Rule) -> bool:
    return RECIPES[rule.name].kind is FloatBias


def _limits(rule: Rule, to: QParams, activation: str | None) -> list[Any]:
    if rule.clamp is None:
        return activation_bounds(activation, to, rule.bounds)
    return list(np.clip(rule.clamp, *clamp_limits(activation, to, rule.bounds)).tolist())


def _with_float_bias(
    operator: str, rule: Rule, scales: tuple[Any, Any], to: QParams, limits: list[Any], bias: Any
) -> FloatBias:
    x_scale, w_scale = (np.asarray(scale, FLOAT32) for scale in scales)
    real, unit = weighted_multiplier(x_scale, w_scale, to.scale, rule), x_scale * w_scale
    ending = (to.zero_point, to.dtype, limits[0], limits[1], rule.rounding)
    if rule.rounding == "bias_first" and unit.size > 1:
        return FloatBias(real, *ending, bias=bias / unit)
    if rule.rounding == "bias_first":
        return FloatBias(real, *ending, bias=bias, before=_ONE / unit.reshape(()))
    if rule.multiplier in MULTIPLIER_WIDTHS:
        raise ValueError(
            f"the rule of {operator} has the multiplier {rule.multiplier!r}, but its rounding "
            f"{rule.rounding!r} scales by each float32 scale in turn; leave the multiplier out"
        )
    if rule.rounding == "bias_last":  # oneDNN is given reciprocals of scales, and inverts them
        factor = _ONE / (_ONE / w_scale) if operator == "fully_connected" else w_scale
        before = _ONE / (_ONE / x_scale.reshape(()))
        return FloatBias(factor, *ending, bias=bias, before=before, after=_ONE / to.scale)
    return FloatBias(unit, *ending, bias=bias, after=_ONE / to.scale)


def weighted_stage(
    operator: str,
    rule: Rule,
    scales: tuple[Any, Any],
    to: QParams,
    activation: str | None,
    real_bias: Any = 0,
) -> Stage:
    """`scales` are the input's and the weights'. Only a float bias's roundings use `real_bias`."""
    limits = _limits(rule, to, activation)
    stage: FixedPoint | FloatScale
    if adds_float_bias(rule):
        stage = _with_float_bias(operator, rule, scales, to, limits, real_bias)
    else:
        stage = make_stage(weighted_multiplier(*scales, to.scale, rule), rule.rounding, to, *limits)
    if rule.accumulator == 32 and rule.overflow == "wrap":
        return stage
    return replace(stage, accumulator=rule.accumulator, overflow=rule.overflow)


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
    To int16, it is the stage of a 16x8 layer with an int64 bias.

    >>> stage = output_stage(0.5, 0.25, QParams(0.5, 3), activation="relu6")
    >>> stage.multiplier, stage.shift, stage.min, stage.max, stage.rounding
    (1073741824, 1, 3, 15, 'double')
    >>> output_stage(0.5, 0.25, QParams(0.5), like="xnnpack").rounding
    'float32'
    """
    checks.check_choice("operator", operator, WEIGHTED)
    to, preset = check_per_tensor("to", to), as_preset(like)
    for name, scale in (("a_scale", a_scale), ("b_scale", b_scale)):
        scale = checks.as_reals(name, scale)
        checks.require_all(name, scale, scale > 0, "pass a positive float32")
    checks.check_length("a_scale", np.asarray(a_scale), 1, "tensor")
    cases = []
    if to.dtype == INT16:
        cases = ["16x8_per_tensor", "16x8"] if np.size(b_scale) == 1 else ["16x8"]
    rule = weighted_rule(preset, operator, b_scale, to, *cases, x_scale=a_scale)
    return weighted_stage(operator, rule, (a_scale, b_scale), to, activation)
