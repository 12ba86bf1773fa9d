"""Whose bytes to reproduce: each runtime's rule for each operator, as data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from . import checks
from .checks import LIMITS, Array
from .stages import ROUNDINGS, FixedPoint, FloatScale, Stage, quantize_multiplier
from .tables import Table, Tabular
from .values import QParams

# The ways to form a_scale * b_scale / out_scale from three float32 arrays.
MULTIPLIER_FORMS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "float64": lambda a, b, out: a.astype(np.float64) * b / out.astype(np.float64),
    "float32": lambda a, b, out: a * b / out,
    "float32_product": lambda a, b, out: (a * b).astype(np.float64) / out.astype(np.float64),
}
# The roundings that a real multiplier is enough to define.
SCALING_ROUNDINGS = tuple(r for r, kind in ROUNDINGS.items() if kind in (FixedPoint, FloatScale))
WEIGHTED = ("fully_connected", "conv2d", "depthwise_conv2d")
OPERATOR_ROUNDINGS = dict.fromkeys(WEIGHTED, SCALING_ROUNDINGS)


@dataclass(frozen=True)
class Rule:
    """How one operator rounds, and how it forms its real multiplier.

    Vector code may take channels in whole groups of `group` and leave the rest to scalar code,
    which then rounds by `leftover`.
    """

    rounding: str
    multiplier: str = "float64"
    group: int = 1
    leftover: str | None = None


@dataclass(frozen=True, repr=False)
class Preset(Tabular):
    name: str
    rules: Mapping[str, Rule]
    version: str = ""
    processor: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "rules", MappingProxyType(dict(self.rules)))

    def rule(self, operator: str, *cases: str) -> Rule:
        for key in (*(f"{operator}/{case}" for case in cases), operator):
            if key in self.rules:
                return self.rules[key]
        raise ValueError(f"like is {self.name!r}, which has no rule for {operator}")

    def _table(self) -> Table:
        return Table(("operator", "rule"), list(self.rules.items()), self.name)


def _weighted(rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(WEIGHTED, rule)


PRESETS = {
    preset.name: preset
    for preset in (
        Preset("acl", _weighted(Rule("double", "float32"))),
        Preset("gemmlowp", _weighted(Rule("double_saturating", "float32"))),
        Preset(
            "tflite-micro",
            _weighted(Rule("double"))
            | {"fully_connected/per_tensor": Rule("double", "float32_product")},
        ),
        Preset(
            "litert-reference", _weighted(Rule("double")) | {"fully_connected": Rule("float64")}
        ),
        Preset(
            "litert-optimized",
            _weighted(Rule("double_up"))
            | {"depthwise_conv2d": Rule("double_up", group=8, leftover="double")},
        ),
        Preset("xnnpack", _weighted(Rule("float32", "float32"))),
        Preset("onnxruntime", _weighted(Rule("float32", "float32"))),
    )
}


def as_preset(like: str | Preset) -> Preset:
    if isinstance(like, Preset):
        return like
    checks.check_choice("like", like, PRESETS)
    return PRESETS[like]


def real_multiplier(a_scale: Any, b_scale: Any, out_scale: Any, form: str) -> Array:
    """a_scale * b_scale / out_scale as float64, formed in one of the MULTIPLIER_FORMS."""
    scales = [np.asarray(scale, np.float32) for scale in (a_scale, b_scale, out_scale)]
    with np.errstate(over="ignore"):  # the stages refuse an infinite multiplier
        return np.asarray(MULTIPLIER_FORMS[form](*scales), np.float64)


def make_stage(
    real: Any, rounding: str, to: QParams, low: int | None = None, high: int | None = None
) -> Stage:
    """The stage that scales by `real` under one of the SCALING_ROUNDINGS."""
    if ROUNDINGS[rounding] is FloatScale:
        return FloatScale(real, to.zero_point, to.dtype, low, high, rounding)
    multiplier, shift = quantize_multiplier(real)
    return FixedPoint(multiplier, shift, to.zero_point, to.dtype, low, high, rounding)


def activation_bounds(activation: str | None, to: QParams) -> tuple[int | None, int | None]:
    """A fused activation as bounds on the stored integer."""
    checks.check_choice("activation", activation, (None, "relu", "relu6"))
    if activation != "relu6":
        return to.zero_point if activation else None, None
    steps = int(float(np.float32(6) / max(to.scale, np.float32(2**-20))) + 0.5)
    return to.zero_point, min(to.zero_point + steps, LIMITS[to.dtype][1])


def output_stage(
    a_scale: Any,
    b_scale: Any,
    to: QParams,
    *,
    like: str | Preset = "tflite-micro",
    operator: str = "fully_connected",
    activation: str | None = None,
) -> Stage:
    """The stage with which the runtime `like` ends `operator`."""
    rule = as_preset(like).rule(operator, "per_tensor" if np.size(b_scale) == 1 else "per_channel")
    real = real_multiplier(a_scale, b_scale, to.scale, rule.multiplier)
    return make_stage(real, rule.rounding, to, *activation_bounds(activation, to))
