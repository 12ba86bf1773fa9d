"""Whose bytes to reproduce. A preset is data: a rule for each operator.

The built-in presets get their rules from the operators, each of which calls `define_rules`.
"""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from . import checks
from .scaling import BOUND_ROUNDINGS
from .tables import Table, Tabular

_COMMON_CASES = ("uint8", "int8", "int16", "per_tensor", "per_channel")


class Choices(NamedTuple):
    """What a rule for one operator may say, and the cases that may have rules of their own."""

    roundings: tuple[str, ...]
    multipliers: tuple[str, ...]
    cases: tuple[str, ...]


CHOICES: dict[str, Choices] = {}


class NoRule(ValueError):
    """A layer is sound, but this preset cannot compute it."""


@dataclass(frozen=True)
class Rule:
    """How one operator rounds, and how it forms its real multiplier.

    Vector code may take channels in whole groups of `group` and leave the rest to scalar code,
    which rounds by `leftover`. `bounds` rounds a fused activation's limits: "away", "even", or
    "even_sum", which adds the zero point first. A rule with an `inexact` text only approximates
    its runtime, and warns when used. One that `saturates` adds each pair of uint8 x int8 products
    in 16 bits, as x86 code without VNNI does.
    """

    rounding: str
    multiplier: str = "float64"
    group: int = 1
    leftover: str | None = None
    bounds: str = "away"
    inexact: str = ""
    saturates: bool = False


def _check_rule(key: str, rule: Rule) -> None:
    operator, _, case = str(key).partition("/")
    checks.check_choice("an operator in rules", operator, CHOICES)
    cases = dict.fromkeys(case for choices in CHOICES.values() for case in choices.cases)
    checks.check_choice(f"the case in {key!r}", case or None, (None, *_COMMON_CASES, *cases))
    checks.check_instance(f"rules[{key!r}]", rule, Rule)
    roundings, multipliers = CHOICES[operator][:2]
    checks.check_choice(f"the rounding of {key}", rule.rounding, roundings)
    checks.check_choice(f"the leftover of {key}", rule.leftover, (None, *roundings))
    checks.check_choice(f"the multiplier of {key}", rule.multiplier, multipliers or ["float64"])
    checks.check_choice(f"the bounds of {key}", rule.bounds, BOUND_ROUNDINGS)
    checks.as_integer(f"the group of {key}", rule.group, 1)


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
            _check_rule(key, rule)

    def __reduce__(self) -> tuple[Any, ...]:
        return Preset, (self.name, dict(self.rules), self.version, self.processor, self.fallback)

    @property
    def lineage(self) -> "list[Preset]":
        """This preset, its fallback, that one's fallback, and so on."""
        return [self] if self.fallback is None else [self, *as_preset(self.fallback).lineage]

    def rule(self, operator: str, *cases: str, declined: bool = False) -> Rule:
        """The rule for the first of `cases` that has one, or else the operator's own.

        `declined` passes over that rule to a fallback's, for scales that the runtime does not take.
        """
        book = Rulebook(self)
        rule = book.rule(operator, *cases, declined=declined)
        book.warn()
        return rule

    def _table(self) -> Table:
        rows = [
            (
                key,
                r.rounding,
                r.multiplier if CHOICES[key.partition("/")[0]].multipliers else "",
                note,
            )
            for key, r in self.rules.items()
            for note in [f"{r.leftover} after groups of {r.group}" if r.leftover else r.inexact]
        ]
        if self.fallback is not None:
            rows.append(("others", f"as {as_preset(self.fallback).name}", "", ""))
        title = ", ".join(filter(None, (self.name, self.version, self.processor)))
        return Table(("operator", "rounding", "multiplier", "note"), rows, title)


Like: TypeAlias = str | Preset
_built_in_rules: dict[str, dict[str, Rule]] = {}


def _built_in(name: str, version: str, processor: str, fallback: str | None = None) -> Preset:
    preset = Preset(name, {}, version, processor, fallback)
    object.__setattr__(preset, "rules", MappingProxyType(_built_in_rules.setdefault(name, {})))
    return preset


_LITERT = "ai-edge-litert 2.4.1"
_CMSIS = "CMSIS-NN 99f736a6"
_ONNXRUNTIME, _TORCH = "onnxruntime 1.32.0", "torch 2.13.0"
PRESETS = MappingProxyType(
    {
        preset.name: preset
        for preset in (
            _built_in("acl", "Arm Compute Library d11de9861e", "OpenCL on x86-64"),
            _built_in("gemmlowp", "gemmlowp 16e8662c", "x86-64"),
            _built_in("tflite-micro", "tflite-micro 0.dev20261023182759", "x86-64"),
            _built_in("litert-reference", _LITERT, "x86-64"),
            _built_in("litert-optimized", _LITERT, "x86-64"),
            _built_in("xnnpack", _LITERT, "x86-64", fallback="litert-optimized"),
            _built_in("onnxruntime", _ONNXRUNTIME, "x86-64"),
            _built_in("onnxruntime-no-vnni", _ONNXRUNTIME, "x86-64 without VNNI", "onnxruntime"),
            _built_in("torch-fbgemm", _TORCH, "x86-64"),
            _built_in("torch-onednn", _TORCH, "x86-64"),
            _built_in("torch-qnnpack", _TORCH, "x86-64"),
            _built_in("cmsis-nn", _CMSIS, "portable C", fallback="tflite-micro"),
            _built_in("cmsis-nn-single", _CMSIS, "portable C", fallback="cmsis-nn"),
            _built_in("tosa", "tosa-tools 2026.11.0", "x86-64"),
        )
    }
)
# The presets of TFLite's own kernels, which often agree.
TFLITE = ("tflite-micro", "litert-reference", "litert-optimized")
# Those of all LiteRT's back ends, and of TFLite Micro with any kernels. Each takes its own types.
LITERT = ("litert-reference", "litert-optimized", "xnnpack")
MICRO = ("tflite-micro", "cmsis-nn", "cmsis-nn-single")
TORCH = ("torch-fbgemm", "torch-onednn", "torch-qnnpack")


def define_rules(
    operator: str,
    roundings: tuple[str, ...],
    by_preset: Mapping[str, Rule],
    *,
    multipliers: tuple[str, ...] = (),
    cases: tuple[str, ...] = (),
) -> None:
    """Say how each runtime rounds an operator. A key is "preset", or "preset/case"."""
    CHOICES[operator] = Choices(roundings, multipliers, cases)
    for key, rule in by_preset.items():
        preset, slash, case = key.partition("/")
        _check_rule(operator + slash + case, rule)
        _built_in_rules[preset][operator + slash + case] = rule


def as_preset(like: Like) -> Preset:
    if isinstance(like, Preset):
        return like
    checks.check_choice("like", like, PRESETS)
    return PRESETS[like]


class Rulebook:
    """A preset as one layer consults it, with a record of what that layer took from it."""

    def __init__(self, like: Like, *cases: str) -> None:
        self.preset = as_preset(like)
        self.cases = cases  # those that only the layer's place in a model shows
        self.taken: list[Rule] = []
        self.caveats: list[str] = []  # why the runtime may give other bytes
        self.together = 1  # cutting a batch changes no byte at multiples of so many samples

    def rule(self, operator: str, *cases: str, declined: bool = False) -> Rule:
        """As Preset.rule, but it keeps any warning for later."""
        keys = [*(f"{operator}/{case}" for case in cases), operator]
        offers = []  # each preset's best
        for preset in self.preset.lineage:
            offers += [(preset, preset.rules[key]) for key in keys if key in preset.rules][:1]
        if declined:
            offers = [(preset, rule) for preset, rule in offers if rule != offers[0][1]]
        if not offers:
            raise NoRule(
                f"like is {self.preset.name!r}, which has no rule for {operator}"
                f"{' with such operands' if declined else ''}; "
                "choose another, or make a Preset that has one"
            )
        preset, rule = offers[0]
        if rule.inexact:
            self.caveats.append(f"{operator} is not exact with {preset.name}: {rule.inexact}")
        self.taken.append(rule)
        return rule

    def keep_together(self, samples: int) -> None:
        self.together = math.lcm(self.together, samples)

    def warn(self) -> None:
        for caveat in self.caveats:
            warnings.warn(caveat, stacklevel=4)
