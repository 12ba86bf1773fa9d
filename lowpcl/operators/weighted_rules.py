"""How each runtime scales the sums of a layer with weights."""

from typing import Any

import numpy as np

from ..core import checks
from ..core.checks import FLOAT32, INT16, INT32_MAX, INT32_MIN, Array
from ..core.operands import check_per_tensor
from ..core.presets import TORCH, Like, NoRule, Rule, Rulebook, define_rules
from ..core.scaling import (
    MULTIPLIER_FORMS,
    SCALING_ROUNDINGS,
    activation_bounds,
    make_stage,
    real_multiplier,
    short_multiplier,
)
from ..core.stages import FloatBias, Stage
from ..core.values import QParams

WEIGHTED = ("fully_connected", "conv2d", "depthwise_conv2d")
_ONE = np.float32(1)
_WIDE = Rule("single", "16_bits")
_XNNPACK = Rule("float32", "float32", bounds="even_sum")
_USUAL = {
    "acl": Rule("double", "float32"),
    "gemmlowp": Rule("double_saturating", "float32"),
    "tflite-micro": Rule("double"),
    "tflite-micro/16x8": _WIDE,
    "litert-reference": Rule("double"),
    "litert-reference/16x8": _WIDE,
    "litert-optimized": Rule("double_up"),
    "litert-optimized/16x8": _WIDE,
    "xnnpack": _XNNPACK,
    "onnxruntime": Rule("float32", "float32", bounds="even"),
    "onnxruntime/16x8": Rule("none"),
    "onnxruntime-no-vnni": Rule("float32", "float32", bounds="even", saturates=True),
    "onnxruntime-no-vnni/16x8": Rule("none"),
    "cmsis-nn-single": Rule("single"),
    "cmsis-nn-single/16x8": _WIDE,
    "tosa": Rule("single"),
    "tosa/16x8": Rule("none"),
}
_TORCH = {
    "torch-fbgemm": Rule("bias_first", "float32", bounds="even"),
    "torch-onednn": Rule("bias_last", "float32", bounds="even"),
    "torch-qnnpack": Rule("float32", "reciprocal", bounds="even"),
    **{f"{preset}/16x8": Rule("none") for preset in TORCH},
}
_IN_EIGHTS = Rule("double_up", group=8, leftover="double")
_IN_SIXTEENS = Rule("double_up", group=16, leftover="double")
_MISREAD = Rule("double", inexact="it reads an int32 bias as int64")
_DEPARTURES = {
    "fully_connected": {
        "litert-reference": Rule("float64"),
        "litert-reference/16x8": Rule("float64"),
        "litert-optimized/16x8": Rule("float64"),
        "litert-optimized/16x8_no_bias": Rule("double_up"),
    },
    "conv2d": {"litert-optimized/grouped": Rule("double")},
    "depthwise_conv2d": {
        "tflite-micro/16x8_int32": _MISREAD,
        "litert-optimized": _IN_EIGHTS,
        "litert-optimized/uint8": Rule("double"),
    },
    "transpose_conv2d": {
        "tflite-micro/16x8_int32": _MISREAD,
        "litert-optimized": _IN_EIGHTS,
        "litert-optimized/uint8": _IN_SIXTEENS,
        "xnnpack/irregular_uint8": _IN_SIXTEENS,
    },
    "batch_matmul": {"litert-optimized": Rule("double")},
}
_WIDE_CASES = ("16x8_no_bias", "16x8", "16x8_int32")
# The cases that XNNPACK leaves to LiteRT's optimized kernels.
_DECLINED = {
    "fully_connected": (*_WIDE_CASES, "asymmetric"),
    "conv2d": ("16x8", "16x8_int32", "int4"),
    "depthwise_conv2d": ("16x8", "int4"),
    "transpose_conv2d": ("16x8", "16x8_int32", "irregular"),
    "batch_matmul": ("16x8", "asymmetric"),
}
for _operator, _departures in _DEPARTURES.items():
    _rules = _USUAL | _departures | (_TORCH if _operator in WEIGHTED else {})
    for _case in _DECLINED[_operator]:
        _rules[f"xnnpack/{_case}"] = _rules.get(
            f"litert-optimized/{_case}", _rules["litert-optimized"]
        )
    define_rules(
        _operator,
        (*SCALING_ROUNDINGS, "bias_first", "bias_last", "none"),
        _rules,
        multipliers=(*MULTIPLIER_FORMS, "16_bits", "reciprocal"),
        cases=(*_WIDE_CASES, "grouped", "int4", "asymmetric", "irregular", "irregular_uint8"),
    )


def weighted_rule(book: Rulebook, operator: str, w_scale: Any, to: QParams, *cases: str) -> Rule:
    granularity = "per_tensor" if np.size(w_scale) == 1 else "per_channel"
    cases = (*cases, to.dtype.name, granularity)
    if (rule := book.rule(operator, *cases)) is _XNNPACK and "computed" in book.cases:
        rule = book.rule(operator, *cases, declined=True)  # it takes only stored weights
    if rule.rounding == "none":
        raise NoRule(
            f"like is {book.preset.name!r}, which has no rule for {operator} on 16 bits; "
            "use 'tflite-micro' or 'litert-reference'"
        )
    return rule


def weighted_multiplier(x_scale: Any, w_scale: Any, y_scale: Any, rule: Rule) -> Array:
    if rule.multiplier == "reciprocal":
        product = np.float32(x_scale) * np.asarray(w_scale, FLOAT32)
        return np.asarray(product * (_ONE / y_scale), np.float64)
    if rule.multiplier != "16_bits":
        return real_multiplier(x_scale, w_scale, y_scale, rule.multiplier)
    # With 64-bit sums, the multiplier is cut down to 16 bits, so that their product fits.
    multiplier, shift = short_multiplier(real_multiplier(x_scale, w_scale, y_scale, "float64"))
    return np.asarray(multiplier * 2.0 ** (-15 - shift))


def weighted_stage(
    operator: str,
    rule: Rule,
    scales: tuple[Any, Any],
    to: QParams,
    activation: str | None,
    real_bias: Any = 0,
) -> Stage:
    """`scales` are the input's and the weights'. Only PyTorch's roundings use `real_bias`."""
    low, high = activation_bounds(activation, to, rule.bounds)
    x_scale, w_scale = (np.asarray(scale, FLOAT32) for scale in scales)
    real, unit = weighted_multiplier(x_scale, w_scale, to.scale, rule), x_scale * w_scale
    ending = (to.zero_point, to.dtype, low, high, rule.rounding)
    if rule.rounding == "bias_first" and unit.size > 1:
        return FloatBias(real, *ending, bias=real_bias / unit)
    if rule.rounding == "bias_first":
        return FloatBias(real, *ending, bias=real_bias, before=_ONE / unit.reshape(()))
    if rule.rounding == "bias_last":  # oneDNN is given reciprocals of scales, and inverts them
        factor = _ONE / (_ONE / w_scale) if operator == "fully_connected" else w_scale
        before = _ONE / (_ONE / x_scale.reshape(()))
        return FloatBias(factor, *ending, bias=real_bias, before=before, after=_ONE / to.scale)
    return make_stage(real, rule.rounding, to, low, high)


def integer_bias(rule: Rule, scales: tuple[Any, Any], real_bias: Array) -> Array | None:
    """A float32 bias in the units of the sums, unless the rule adds it as it is."""
    if rule.rounding in ("bias_first", "bias_last"):
        return None
    unit = np.float32(scales[0]) * np.asarray(scales[1], FLOAT32)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        exact = real_bias * (_ONE / unit) if rule.multiplier == "reciprocal" else real_bias / unit
    steps = np.rint(exact).astype(np.float64)
    fits = (steps >= INT32_MIN) & (steps <= INT32_MAX)
    checks.require_all("bias", real_bias, fits, "in steps of x.scale * w.scale it must fit int32")
    return np.asarray(steps, np.int32)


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
    to, book = check_per_tensor("to", to), Rulebook(like)
    for name, scale in (("a_scale", a_scale), ("b_scale", b_scale)):
        scale = checks.as_reals(name, scale)
        checks.require_all(name, scale, scale > 0, "pass a positive float32")
    checks.check_length("a_scale", np.asarray(a_scale), 1, "tensor")
    rule = weighted_rule(book, operator, b_scale, to, *["16x8"] * (to.dtype == INT16))
    book.warn()
    return weighted_stage(operator, rule, (a_scale, b_scale), to, activation)
