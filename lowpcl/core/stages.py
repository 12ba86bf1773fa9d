"""Output stages: how an int32 accumulator becomes a stored integer.

A stage scales the accumulator by its rounding rule, then clamps the result to `dtype` and to
[min, max]. Multipliers and shifts are one number, or one per output column. A positive shift
goes right. rounding.py, beside this file, defines each rule.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import checks
from .checks import FLOAT32, INT32, INT32_MAX, LIMITS, QUANTIZED_TYPES, Array
from .tables import Table
from .ties import WAYS
from .values import Frozen

OVERFLOWS = ("wrap", "saturate")
# From accumulators and real multipliers to steps of the result's scale.
RoundingFunction: TypeAlias = Callable[[Array, Array], Array]


def quantize_multiplier(real: Any) -> tuple[Any, Any]:
    """The (multiplier, shift) for which real is about multiplier * 2**(-31 - shift).

    Works in float64, element by element. The multiplier is in [2**30, 2**31), except that 0
    and anything below 2**-32 give (0, 0).

    >>> quantize_multiplier(0.25)
    (1073741824, 1)
    >>> quantize_multiplier(2.5)
    (1342177280, -2)
    """
    real = checks.as_reals("real", real, np.dtype(np.float64))
    checks.require_all("real", real, real >= 0, "a multiplier cannot be negative")
    fraction, exponent = np.frexp(real)
    rounded = np.floor(fraction * 2.0**31 + 0.5).astype(np.int64)
    carry = rounded >> 31  # a fraction just under 1 rounds up to 2**31, which int32 cannot hold
    kept = exponent + carry >= -31
    multiplier = np.where(kept, rounded >> carry, 0).astype(np.int32)
    shift = np.where(kept, -(exponent + carry), 0).astype(np.int32)
    return (multiplier, shift) if real.ndim else (int(multiplier), int(shift))


class _Stage(Frozen):
    multiplier: Any
    dtype: Any
    min: int | None
    max: int | None
    rounding: str
    accumulator: int = 32
    overflow: str = "wrap"

    @property
    def holds(self) -> bool:
        """Whether it first holds the accumulator to other limits than int32 does by wrapping."""
        return (self.accumulator, self.overflow) != (32, "wrap")

    def _check_output(self, zero_point: Any = 0) -> int:
        """Check the fields that all stages share, and return the zero point as an int."""
        own = [name for name, recipe in RECIPES.items() if recipe.kind is type(self)]
        checks.check_choice("rounding", self.rounding, own)
        checks.check_choice("overflow", self.overflow, OVERFLOWS)
        checks.as_integer("accumulator", self.accumulator, 2, 64)
        self._set(dtype=checks.as_dtype("dtype", self.dtype, (*QUANTIZED_TYPES, INT32)))
        limits = LIMITS[self.dtype]
        for name in ("min", "max"):
            if (bound := getattr(self, name)) is not None:
                self._set(**{name: checks.as_integer(name, bound, *limits)})
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min is {self.min} but max is {self.max}; make min <= max")
        return checks.as_integer("zero_point", zero_point, *limits)

    def _check_integers(self, shift: Any, lowest_shift: int) -> None:
        multiplier = checks.as_integers("multiplier", self.multiplier, 0, INT32_MAX)
        shift = checks.as_integers("shift", shift, lowest_shift, 31)
        self._set(
            multiplier=checks.scalar_or_vector("multiplier", multiplier),
            shift=checks.scalar_or_vector("shift", shift),
        )
        if multiplier.size != 1 and shift.ndim:
            checks.check_length("shift", shift, multiplier.size, "multipliers")

    def _repr_html_(self) -> str:
        """Each column's parameters, beside the real factor that they stand for."""
        this: Any = self
        columns = {"multiplier": np.atleast_1d(self.multiplier)}
        if not isinstance(self, FloatScale):
            multiplier, shift = np.broadcast_arrays(columns["multiplier"], this.shift)
            fraction_bits = 31 if isinstance(self, FixedPoint) else 0
            real = multiplier * 2.0 ** -(shift + fraction_bits)
            columns = {"multiplier": multiplier, "shift": shift}
            columns["scales by"] = np.array([f"{factor:.6g}" for factor in real])
        rows = [(i, *row) for i, row in enumerate(zip(*columns.values(), strict=True))]
        rows = [("all", *rows[0][1:])] if len(rows) == 1 else rows
        rows = rows if len(rows) <= 9 else [*rows[:6], ("...",), *rows[-2:]]
        added = "offset" if isinstance(self, IntegerScale) else "zero_point"
        title = (
            f"{type(self).__name__}: {self.rounding} rounding, {added.replace('_', ' ')} "
            f"{getattr(self, added)}, {self.dtype} from {' to '.join(map(str, bounds(this)))}"
        )
        return Table(("column", *columns), rows, title).html()


@dataclass(frozen=True, eq=False, repr=False)
class FixedPoint(_Stage):
    """Scale by multiplier * 2**(-31 - shift) in integer arithmetic, then add the zero point.

    0 <= multiplier < 2**31 and -31 <= shift <= 31 (from -30 under "single"). `rounding` is
    "double", "double_saturating", "double_up", "single" or a variant of these. The accumulator is
    first held to `accumulator` bits, in which `overflow` makes it "wrap" or "saturate".

    >>> FixedPoint(*quantize_multiplier(0.25), zero_point=3).shift
    1
    """

    multiplier: Any
    shift: Any
    zero_point: int = 0
    dtype: Any = "int8"
    min: int | None = None
    max: int | None = None
    rounding: str = "double"
    _: KW_ONLY
    accumulator: int = 32
    overflow: str = "wrap"

    def __post_init__(self) -> None:
        self._set(zero_point=self._check_output(self.zero_point))
        is_single = RECIPES[self.rounding].product == "single"
        self._check_integers(self.shift, -30 if is_single else -31)


@dataclass(frozen=True, eq=False, repr=False)
class FloatScale(_Stage):
    """Scale by a real multiplier in floating point. Results saturate.

    `rounding` is "float32", "float64", "acl" or a variant of these. The multiplier is rounded to
    float32, except under "float64". `accumulator` and `overflow` are as in FixedPoint.
    """

    multiplier: Any
    zero_point: int = 0
    dtype: Any = "int8"
    min: int | None = None
    max: int | None = None
    rounding: str = "float32"
    _: KW_ONLY
    accumulator: int = 32
    overflow: str = "wrap"

    def __post_init__(self) -> None:
        self._set(zero_point=self._check_output(self.zero_point))
        is_wide = RECIPES[self.rounding].product == "float64"
        precision = np.dtype(np.float64) if is_wide else FLOAT32
        multiplier = checks.as_reals("multiplier", self.multiplier, precision)
        checks.require_all("multiplier", multiplier, multiplier >= 0, "it cannot be negative")
        self._set(multiplier=checks.scalar_or_vector("multiplier", multiplier))


@dataclass(frozen=True, eq=False, repr=False)
class IntegerScale(_Stage):
    """Add `offset`, multiply by a plain integer and shift right: gemmlowp's first stage.

    0 <= multiplier < 2**31 and 0 <= shift <= 31. `rounding` is "floor" (ACL) or "nearest"
    (gemmlowp).
    """

    multiplier: Any
    shift: Any
    offset: int = 0
    dtype: Any = "int8"
    min: int | None = None
    max: int | None = None
    rounding: str = "floor"

    def __post_init__(self) -> None:
        self._check_output()
        self._set(offset=checks.as_integer("offset", self.offset))
        self._check_integers(self.shift, 0)


@dataclass(frozen=True, eq=False, repr=False)
class FloatBias(FloatScale):
    """The private stage of layers that add their bias in float32. Each step is rounded once.

    "bias_first"       even(fma(bias, before, acc) * multiplier) + zero_point
    "bias_last"        even((acc * before * multiplier + bias) * after + zero_point)
    "real_bias"        even((acc * before * multiplier + bias) * after) + zero_point
    "real_result"      acc * multiplier * before + bias, as float32
    "real_rows_first"  acc * before * multiplier + bias, as float32

    `bias` has a value for each column. For a float32 result, `before` may have one for each row.
    """

    bias: Any = 0.0
    before: Any = 1.0
    after: Any = 1.0

    def __post_init__(self) -> None:
        for name in ("multiplier", "bias", "before", "after"):
            values = checks.as_reals(f"the layer's {name}", getattr(self, name))
            self._set(**{name: checks.scalar_or_vector(name, values)})


@dataclass(frozen=True, eq=False, repr=False)
class FunctionScale(FloatScale):
    """The private stage of a rule whose rounding is a function. It runs in numpy alone."""

    function: RoundingFunction = np.multiply


Stage: TypeAlias = FixedPoint | FloatScale | IntegerScale
STAGE_KINDS = (FixedPoint, FloatScale, IntegerScale)


class Recipe(NamedTuple):
    """A rounding: how the accumulator meets the multiplier, and the way of the last step."""

    kind: type[Stage]
    product: str
    last_way: str


_USUAL = {
    "double": Recipe(FixedPoint, "double", "away"),
    "double_saturating": Recipe(FixedPoint, "double_saturating", "away"),
    "double_up": Recipe(FixedPoint, "double", "up"),
    "single": Recipe(FixedPoint, "single", "up"),
    "float32": Recipe(FloatScale, "float32", "even"),
    "float64": Recipe(FloatScale, "float64", "away"),
    "acl": Recipe(FloatScale, "acl", "away"),
    "floor": Recipe(IntegerScale, "integer", "cut_down"),
    "nearest": Recipe(IntegerScale, "integer", "away"),
}
ROUNDINGS = {name: recipe.kind for name, recipe in _USUAL.items()}
_RARE = {
    "double_floor": Recipe(FixedPoint, "double_floor", "away"),
    "double_up_late": Recipe(FixedPoint, "double_late", "up"),
    "shift_first": Recipe(FixedPoint, "shift_first", "up"),
    "bias_first": Recipe(FloatBias, "bias_first", "even"),
    "bias_last": Recipe(FloatBias, "bias_last", "even"),
    "real_bias": Recipe(FloatBias, "real_bias", "even"),
    "real_result": Recipe(FloatBias, "real_result", ""),
    "real_rows_first": Recipe(FloatBias, "real_rows_first", ""),
    "function": Recipe(FunctionScale, "float64", ""),
}
# A variant, such as "float32_away", takes another way in its last step.
RECIPES = _USUAL | _RARE
RECIPES |= {
    f"{name}_{way}": RECIPES[name]._replace(last_way=way)
    for name in ("double", "single", "float32", "float64", "acl", "real_bias")
    for way in WAYS
    if way != RECIPES[name].last_way
}


def bounds(stage: Stage) -> tuple[int, int]:
    """The lowest and highest value that the stage can store."""
    low, high = LIMITS[stage.dtype]
    return low if stage.min is None else stage.min, high if stage.max is None else stage.max


def check_stage(stage: Stage, columns: int) -> None:
    checks.check_instance("stage", stage, *STAGE_KINDS)
    checks.check_length("the stage's multiplier", stage.multiplier, columns, "columns")
    checks.check_length("the stage's shift", getattr(stage, "shift", 0), columns, "columns")
