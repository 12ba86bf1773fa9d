"""Whose bytes to reproduce: each runtime's rule for each operator, as data."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np

from . import checks
from .checks import FLOAT32, Array
from .operands import check_per_tensor, nearest
from .stages import ROUNDINGS, FixedPoint, FloatScale, Stage, quantize_multiplier
from .tables import Table, Tabular
from .values import QParams

# The ways to form a_scale * b_scale / out_scale from three float32 arrays.
MULTIPLIER_FORMS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "float64": lambda a, b, out: a.astype(float) * b.astype(float) / out.astype(float),
    "float32": lambda a, b, out: a * b / out,
    "float32_product": lambda a, b, out: (a * b).astype(float) / out.astype(float),
}
# The roundings that a real multiplier is enough to define.
SCALING_ROUNDINGS = tuple(r for r, kind in ROUNDINGS.items() if kind in (FixedPoint, FloatScale))
WEIGHTED = ("fully_connected", "conv2d", "depthwise_conv2d")
BOUND_ROUNDINGS = ("away", "even", "even_sum")
ACTIVATIONS = {"relu": (0, np.inf), "relu6": (0, 6), "relu_n1_to_1": (-1, 1)}

# What a rule may say for each operator: its roundings, and its ways to form the multiplier.
_CHOICES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    **dict.fromkeys(WEIGHTED, (SCALING_ROUNDINGS, (*MULTIPLIER_FORMS,))),
    "add": (("double", "single", "floor", "weighted_sum", "fused"), ()),
    "average_pool2d": (("away",), ()),
    "max_pool2d": (("exact",), ()),
    "mean": ((*SCALING_ROUNDINGS, "affine"), ("float64", "float32", "float32_offset")),
    "softmax": (("fixed_point", "float32"), ()),
    "quantize": (("away", "even", "reciprocal", "float64"), ()),
    "dequantize": (("exact", "affine"), ()),
    "requantize": (SCALING_ROUNDINGS, (*MULTIPLIER_FORMS, "256ths")),
}
_CASES = ("uint8", "int8", "per_tensor", "per_channel", "scalar", "wide", "gaps", "spatial", "cast")


@dataclass(frozen=True)
class Rule:
    """How one operator rounds, and how it forms its real multiplier.

    Vector code may take channels in whole groups of `group` and leave the rest to scalar code,
    which rounds by `leftover`. `bounds` rounds a fused activation's limits: "away", "even", or
    "even_sum", which adds the zero point first. A rule with an `inexact` text only approximates
    its runtime, and warns when used.
    """

    rounding: str
    multiplier: str = "float64"
    group: int = 1
    leftover: str | None = None
    bounds: str = "away"
    inexact: str = ""


@dataclass(frozen=True, repr=False)
class Preset(Tabular):
    """A runtime's rules by operator, and the version and processor they were checked against.

    A key such as "add/uint8" overrides "add" for that case. `fallback` names the preset that
    runs the operators which this one leaves alone.

    >>> chip = Preset("my chip", {"conv2d": Rule("single")}, fallback="tflite-micro")
    >>> chip.rule("conv2d").rounding, chip.rule("fully_connected").rounding
    ('single', 'double')
    """

    name: str
    rules: Mapping[str, Rule] = field(hash=False)
    version: str = ""
    processor: str = ""
    fallback: "str | Preset | None" = None

    def __post_init__(self) -> None:
        checks.check_instance("rules", self.rules, Mapping)
        object.__setattr__(self, "rules", MappingProxyType(dict(self.rules)))
        for key, rule in self.rules.items():
            operator, _, case = str(key).partition("/")
            checks.check_choice("an operator in rules", operator, _CHOICES)
            checks.check_choice(f"the case in {key!r}", case or None, (None, *_CASES))
            checks.check_instance(f"rules[{key!r}]", rule, Rule)
            roundings, forms = _CHOICES[operator]
            checks.check_choice(f"the rounding of {key}", rule.rounding, roundings)
            checks.check_choice(f"the leftover of {key}", rule.leftover, (None, *roundings))
            checks.check_choice(f"the multiplier of {key}", rule.multiplier, forms or ["float64"])
            checks.check_choice(f"the bounds of {key}", rule.bounds, BOUND_ROUNDINGS)
            checks.as_integer(f"the group of {key}", rule.group, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Preset, (self.name, dict(self.rules), self.version, self.processor, self.fallback)

    def rule(self, operator: str, *cases: str, declined: bool = False) -> Rule:
        """The rule for the first of `cases` that has one, or else the operator's own.

        `declined` skips to the fallback, for scales that this runtime does not take.
        """
        keys = [] if declined else [*(f"{operator}/{case}" for case in cases), operator]
        if rule := next((self.rules[key] for key in keys if key in self.rules), None):
            if rule.inexact:
                message = f"{operator} is not exact with {self.name}: {rule.inexact}"
                warnings.warn(message, stacklevel=4)
            return rule
        if self.fallback is None:
            raise ValueError(
                f"like is {self.name!r}, which has no rule for {operator}"
                f"{' with such scales' * declined}; choose another, or make a Preset that has one"
            )
        return as_preset(self.fallback).rule(operator, *cases)

    def _table(self) -> Table:
        rows = [
            (key, r.rounding, r.multiplier if _CHOICES[key.partition("/")[0]][1] else "", note)
            for key, r in self.rules.items()
            for note in [f"{r.leftover} after groups of {r.group}" if r.leftover else r.inexact]
        ]
        if self.fallback is not None:
            rows.append(("others", f"as {as_preset(self.fallback).name}", "", ""))
        title = ", ".join(filter(None, (self.name, self.version, self.processor)))
        return Table(("operator", "rounding", "multiplier", "note"), rows, title)


_TFLITE = {
    **dict.fromkeys(WEIGHTED, Rule("double")),
    "add": Rule("double"),
    "average_pool2d": Rule("away"),
    "max_pool2d": Rule("exact"),
    "mean": Rule("double"),
    "softmax": Rule("fixed_point"),
    "quantize": Rule("away"),
    "requantize": Rule("double"),
    "dequantize": Rule("exact"),
}
_OPTIMIZED = _TFLITE | {
    "fully_connected": Rule("double_up"),
    "conv2d": Rule("double_up"),
    "depthwise_conv2d": Rule("double_up", group=8, leftover="double"),
    "depthwise_conv2d/uint8": Rule("double"),
    "add": Rule("single", group=16, leftover="double"),
    "add/uint8": Rule("floor", group=8, leftover="double"),
    "add/scalar": Rule("floor", group=8, leftover="double"),
    "add/wide": Rule("double", inexact="its vector code wraps results that pass 16 bits"),
    "mean/spatial": Rule("double_up", "float32_offset", group=16, leftover="double"),
    "softmax": Rule("float32"),
    "quantize": Rule("reciprocal", group=8, leftover="float64"),
    "requantize": Rule("double_up", group=16, leftover="double"),
    "dequantize": Rule("affine", group=8, leftover="exact"),
}
_XNNPACK = {
    **dict.fromkeys(WEIGHTED, Rule("float32", "float32", bounds="even_sum")),
    "add": Rule("weighted_sum", bounds="even_sum"),
    "max_pool2d": Rule("exact", bounds="even_sum"),
    "max_pool2d/gaps": _OPTIMIZED["max_pool2d"],
    "mean": Rule("affine", "float32"),
    "quantize": Rule("reciprocal"),
    "requantize": Rule("single", "256ths"),
    "requantize/cast": _OPTIMIZED["requantize"],
    "dequantize": Rule("exact"),
}
_ONNXRUNTIME = {
    **dict.fromkeys(WEIGHTED, Rule("float32", "float32", bounds="even")),
    "add": Rule("fused", bounds="even"),
    "max_pool2d": Rule("exact", bounds="even"),
    "mean": Rule("float32", "float32"),
    "quantize": Rule("even"),
    "dequantize": Rule("exact"),
}
_ACL = {
    **dict.fromkeys(WEIGHTED, Rule("double", "float32")),
    "average_pool2d": Rule("away", inexact="ACL truncates, differently in each layout"),
    "max_pool2d": Rule("exact"),
    "dequantize": Rule("exact"),
}
_GEMMLOWP = dict.fromkeys(WEIGHTED, Rule("double_saturating", "float32"))
_LITERT = "ai-edge-litert 2.4.1"

PRESETS = MappingProxyType(
    {
        preset.name: preset
        for preset in (
            Preset("acl", _ACL, "Arm Compute Library d11de9861e", "OpenCL on x86-64"),
            Preset("gemmlowp", _GEMMLOWP, "gemmlowp 16e8662c", "x86-64"),
            Preset("tflite-micro", _TFLITE, "tflite-micro 0.dev20261023182759", "x86-64"),
            Preset(
                "litert-reference",
                _TFLITE | {"fully_connected": Rule("float64")},
                _LITERT,
                "x86-64",
            ),
            Preset("litert-optimized", _OPTIMIZED, _LITERT, "x86-64"),
            Preset("xnnpack", _XNNPACK, _LITERT, "x86-64", fallback="litert-optimized"),
            Preset("onnxruntime", _ONNXRUNTIME, "onnxruntime 1.32.0", "x86-64"),
        )
    }
)


def as_preset(like: str | Preset) -> Preset:
    if isinstance(like, Preset):
        return like
    checks.check_choice("like", like, PRESETS)
    return PRESETS[like]


def real_multiplier(a_scale: Any, b_scale: Any, out_scale: Any, form: str) -> Array:
    """a_scale * b_scale / out_scale as float64, formed in one of the MULTIPLIER_FORMS."""
    scales = [np.asarray(scale, FLOAT32) for scale in (a_scale, b_scale, out_scale)]
    with np.errstate(over="ignore"):  # the stages refuse an infinite multiplier
        return np.asarray(MULTIPLIER_FORMS[form](*scales), np.float64)


def make_stage(
    real: Any, rounding: str, to: QParams, low: int | None = None, high: int | None = None
) -> Stage:
    """The stage that scales by `real` under one of the SCALING_ROUNDINGS."""
    if np.max(real, initial=0) >= 2**30:
        raise ValueError(
            f"the scales give a multiplier of {np.max(real):g}; keep it below 2**30, "
            f"with an output scale above {to.scale}"
        )
    if ROUNDINGS[rounding] is FloatScale:
        return FloatScale(real, to.zero_point, to.dtype, low, high, rounding)
    multiplier, shift = quantize_multiplier(real)
    return FixedPoint(multiplier, shift, to.zero_point, to.dtype, low, high, rounding)


def activation_bounds(activation: str | None, to: QParams, ties: str = "away") -> list[Any]:
    """A fused activation as the min and max of a stage."""
    checks.check_choice("activation", activation, (None, *ACTIVATIONS))
    if activation is None:
        return [None, None]
    limits = np.array(ACTIVATIONS[activation], FLOAT32)
    if ties == "away":
        return list(nearest(limits, to).tolist())
    with np.errstate(over="ignore"):
        steps, zero = limits / to.scale, np.float32(to.zero_point)
    steps = np.rint(steps + zero) if ties == "even_sum" else np.rint(steps) + zero
    return [int(bound) for bound in np.clip(steps, *checks.LIMITS[to.dtype])]


def weighted_rule(like: str | Preset, operator: str, b_scale: Any, to: QParams) -> Rule:
    granularity = "per_tensor" if np.size(b_scale) == 1 else "per_channel"
    return as_preset(like).rule(operator, to.dtype.name, granularity)


def output_stage(
    a_scale: Any,
    b_scale: Any,
    to: QParams,
    *,
    like: str | Preset = "tflite-micro",
    operator: str = "fully_connected",
    activation: str | None = None,
) -> Stage:
    """The stage with which the runtime `like` ends `operator`. b_scale may be one per column.

    Where a runtime rounds leftover channels differently, this is the stage of the whole groups.

    >>> stage = output_stage(0.5, 0.25, QParams(0.5, 3), activation="relu6")
    >>> stage.multiplier, stage.shift, stage.min, stage.max, stage.rounding
    (1073741824, 1, 3, 15, 'double')
    >>> output_stage(0.5, 0.25, QParams(0.5), like="xnnpack").rounding
    'float32'
    """
    checks.check_choice("operator", operator, WEIGHTED)
    to = check_per_tensor("to", to)
    for name, scale in (("a_scale", a_scale), ("b_scale", b_scale)):
        scale = checks.as_reals(name, scale)
        checks.require_all(name, scale, scale > 0, "pass a positive float32")
    checks.check_length("a_scale", np.asarray(a_scale), 1, "tensor")
    rule = weighted_rule(like, operator, b_scale, to)
    real = real_multiplier(a_scale, b_scale, to.scale, rule.multiplier)
    return make_stage(real, rule.rounding, to, *activation_bounds(activation, to, rule.bounds))
