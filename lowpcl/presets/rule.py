"""How one operator rounds. The files in choices/ list what a rule may say for each operator."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from lowpcl.core import checks
from lowpcl.core.scaling import BOUND_ROUNDINGS, MULTIPLIER_WIDTHS, REAL_ROUNDINGS
from lowpcl.core.stages import OVERFLOWS, RECIPES, FloatBias
from lowpcl.core.steps import Split, T

from .toml import FOLDER, check_keys, read_toml

TYPES = ("uint8", "int8", "int16")
_COMMON_CASES = (*TYPES, "per_tensor", "per_channel")
_WITH_FLOAT_BIAS = [
    name for name, recipe in RECIPES.items() if recipe.kind is FloatBias and recipe.last_way
]


@dataclass(frozen=True)
class Rule:
    """How one operator rounds, and how it forms its real multiplier.

    Vector code may take channels in whole groups of `group` and leave the rest to scalar code,
    which rounds by `leftover`. `bounds` rounds a fused activation's limits: "away", "even",
    "even_sum", which adds the zero point first, or "float64". `inexact` says why a float32 result
    is only close to its runtime's.

    In a layer with weights, a rule that `saturates` adds each pair of uint8 x int8 products in 16
    bits, as x86 code without VNNI does. The final sum, bias included, is held to `accumulator`
    bits, in which `overflow` makes it "wrap" or "saturate". Results stay within `clamp`, a pair of
    stored integers. `rounding` may be a function from accumulators and real multipliers to steps.

    A rule may hold only for some `types` of result, or for `ratios` of scales from a lowest to a
    highest. Elsewhere the preset's fallback decides, as it does under the rounding "fallback".
    The rounding "none" refuses the layer. `defect` describes a known defect of the runtime.

    >>> Rule("single", "12_bits", accumulator=20, overflow="saturate")
    Rule('single', multiplier='12_bits', accumulator=20, overflow='saturate')
    """

    rounding: Any  # a name or a function
    multiplier: str = "float64"
    group: int = 1
    leftover: str | None = None
    bounds: str = "away"
    inexact: str = ""
    saturates: bool = False
    accumulator: int = 32
    overflow: str = "wrap"
    clamp: tuple[int, int] | None = None
    types: tuple[str, ...] | None = None
    ratios: tuple[float, float] | None = None
    defect: str = ""

    def __post_init__(self) -> None:
        for name in ("clamp", "types", "ratios"):  # a file gives lists, which cannot be hashed
            if isinstance(value := getattr(self, name), list):
                object.__setattr__(self, name, tuple(value))
        for name in ("group", "accumulator"):  # TOML cannot hold numpy's integers
            if isinstance(value := getattr(self, name), np.integer):
                object.__setattr__(self, name, int(value))

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in self.options().items()]
        return f"Rule({', '.join([repr(self.rounding), *options])})"

    @property
    def name(self) -> str:
        """The rounding's name, which is "function" for a function."""
        return self.rounding if isinstance(self.rounding, str) else "function"

    def options(self) -> dict[str, Any]:
        """The fields after `rounding` that are not at their defaults."""
        given = [f for f in fields(self)[1:] if getattr(self, f.name) != f.default]
        return {field.name: getattr(self, field.name) for field in given}

    def split(self, run: int, make: Callable[[str], T]) -> Split[T]:
        """make(rounding) for the whole groups in each run of results, and for the leftovers."""
        grouped = run - run % self.group
        if self.leftover is None or grouped == run:
            return Split(make(self.rounding))
        if grouped == 0:
            return Split(make(self.leftover))
        return Split(make(self.rounding), make(self.leftover), run, grouped)

    def applies(self, cases: Collection[str], ratios: Sequence[float]) -> bool:
        if self.rounding == "fallback":
            return False
        if self.types and any(case in TYPES and case not in self.types for case in cases):
            return False
        if self.ratios is None:
            return True
        low, high = self.ratios
        return all(low <= float(ratio) <= high for ratio in ratios)


class Rules(Protocol):
    """A preset, or what stands for one in a model's layer."""

    def rule(self, operator: str, *cases: str, ratios: Sequence[float] = ()) -> Rule: ...


class Choices(NamedTuple):
    """What a rule for one operator may say, and the cases that may have rules of their own.

    One that `scales` also takes each rounding of an output stage, and one with `weights` also
    takes all that describes a chip.
    """

    roundings: Sequence[str] = ()
    multipliers: Sequence[str] = ()
    cases: Sequence[str] = ()
    scales: bool = False
    weights: bool = False


@cache
def choices() -> dict[str, Choices]:
    """By operator. One that is defined outside the package may be added."""
    files = [read_toml(path) for path in sorted((FOLDER / "choices").glob("*.toml"))]
    return {operator: Choices(**table) for file in files for operator, table in file.items()}


def _check_key(key: str) -> Choices:
    operator, _, case = str(key).partition("/")
    checks.check_choice("an operator in rules", operator, sorted(choices()))
    cases = dict.fromkeys(case for each in choices().values() for case in each.cases)
    checks.check_choice(f"the case in {key!r}", case or None, (None, *_COMMON_CASES, *cases))
    return choices()[operator]


def _check_range(name: str, pair: object, *kinds: type) -> None:
    is_pair = isinstance(pair, tuple) and len(pair) == 2 and all(type(x) in kinds for x in pair)
    if pair is not None and not (is_pair and pair[0] <= pair[1]):  # type: ignore[index]
        raise ValueError(f"{name} is {pair!r}; pass the lowest and the highest {kinds[0].__name__}")


def check_rule(key: str, rule: Rule) -> None:
    allowed = _check_key(key)
    checks.check_instance(f"rules[{key!r}]", rule, Rule)
    roundings, multipliers = [*allowed.roundings], [*allowed.multipliers] or ["float64"]
    if allowed.scales:
        roundings += REAL_ROUNDINGS
    if allowed.weights:
        roundings += _WITH_FLOAT_BIAS
        multipliers += MULTIPLIER_WIDTHS
    elif chip := {"accumulator", "overflow", "clamp"} & rule.options().keys():
        raise ValueError(f"the rule of {key} sets {min(chip)}, which only layers with weights have")
    if not (allowed.weights and callable(rule.rounding)):
        checks.check_choice(
            f"the rounding of {key}", rule.rounding, (*roundings, "fallback", "none")
        )
    checks.check_choice(f"the leftover of {key}", rule.leftover, (None, *roundings))
    checks.check_choice(f"the multiplier of {key}", rule.multiplier, multipliers)
    checks.check_choice(f"the bounds of {key}", rule.bounds, BOUND_ROUNDINGS)
    checks.check_choice(f"the overflow of {key}", rule.overflow, OVERFLOWS)
    checks.as_flag(f"saturates of {key}", rule.saturates)
    checks.as_integer(f"the group of {key}", rule.group, 1)
    checks.as_integer(f"the accumulator of {key}", rule.accumulator, 2, 64)
    checks.check_instance(f"inexact of {key}", rule.inexact, str)
    checks.check_instance(f"the defect of {key}", rule.defect, str)
    checks.check_instance(f"the types of {key}", rule.types or (), tuple)
    for dtype in rule.types or ():
        checks.check_choice(f"a type of {key}", dtype, TYPES)
    _check_range(f"the clamp of {key}", rule.clamp, int)
    _check_range(f"the ratios of {key}", rule.ratios, float, int)


def rule_from_toml(key: str, entry: object) -> Rule:
    """An entry is a table of a Rule's fields, or its rounding alone."""
    table = entry if isinstance(entry, dict) else {"rounding": entry}
    check_keys(f"the rule of {key}", table, "rounding", [field.name for field in fields(Rule)])
    return Rule(**table)


def rule_to_toml(key: str, rule: Rule) -> object:
    if callable(rule.rounding):
        raise ValueError(f"the rounding of {key} is a function, which no file can hold; use a name")
    return {"rounding": rule.rounding, **rule.options()} if rule.options() else rule.rounding
