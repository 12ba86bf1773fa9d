"""From int32 accumulators to stored integers: each rounding, with its named intermediates.

`apply_stage` keeps the last intermediate, and `explain` shows them all.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .checks import FLOAT32, INT16, INT32_MAX, INT32_MIN, LIMITS, Array, on_host
from .fixed_point import fma, wrap
from .stages import (
    RECIPES,
    FixedPoint,
    FloatBias,
    FloatScale,
    FunctionScale,
    IntegerScale,
    Stage,
    bounds,
)
from .ties import WAYS, divide, to_whole


class Intermediate(NamedTuple):
    """`how` has a {} for each of `details`. It is filled in only when one result is explained."""

    name: str
    value: Any
    how: str
    details: tuple[Any, ...] = ()


@dataclass(frozen=True)
class _Quotient:
    dividend: Array
    bits: Array | int

    def __str__(self) -> str:
        return f"{self.dividend} / 2^{self.bits} = {int(self.dividend) / 2 ** int(self.bits):.12g}"


def _shifted(name: str, x: Array, bits: Array | int, way: str, of: str = "") -> Intermediate:
    return Intermediate(name, divide(x, bits, way), f"{of}{{}}, {WAYS[way]}", (_Quotient(x, bits),))


def _shifted_left(x: Array, bits: Array, saturates: bool) -> Intermediate:
    whole = x << bits
    held = np.clip(whole, INT32_MIN, INT32_MAX) if saturates else wrap(whole)
    if np.array_equal(held, whole):
        return Intermediate("left shift", held, "by {}", (bits,))
    event = "saturates" if saturates else "wraps"
    return Intermediate("left shift", held, "by {}, which {} in int32", (bits, event))


def _fixed_point(acc: Array, stage: FixedPoint) -> Iterator[Intermediate]:
    _, product, last_way = RECIPES[stage.rounding]
    multiplier, shift = np.asarray(stage.multiplier, np.int64), np.asarray(stage.shift, np.int64)
    left, right = np.maximum(-shift, 0), np.maximum(shift, 0)
    factor = multiplier / 2**31
    yield Intermediate("multiplier", multiplier, "{:.10g} * 2^31", (factor,))
    how = "positive is right; together they scale by {:.10g}"
    yield Intermediate("shift", shift, how, (factor / 2.0**shift,))

    if product == "single":
        yield (y := Intermediate("product", acc * multiplier, "{sum} * multiplier, in 64 bits"))
        yield (y := _shifted("rounding shift", y.value, 31 + shift, last_way))
    elif product == "shift_first":
        short = np.minimum(divide(multiplier, 16, "up"), 2**15 - 1)
        yield (y := _shifted_left(acc, left, saturates=True))
        yield (y := _shifted("rounding shift", y.value, right, "up"))
        yield (y := Intermediate("narrow", np.clip(y.value, *LIMITS[INT16]), "saturate to int16"))
        yield (y := _shifted("high multiply", y.value * short, 15, last_way, "times 16 bits: "))
    elif product == "double_late":
        yield (y := _shifted("high multiply", acc * multiplier, 31, "up", "times multiplier: "))
        yield (y := _shifted_left(y.value, left, saturates=False))
        yield (y := _shifted("rounding shift", y.value, right, last_way))
    else:
        way = "cut_down" if product == "double_floor" else "up"
        yield (y := _shifted_left(acc, left, saturates=product == "double_saturating"))
        yield (y := _shifted("high multiply", y.value * multiplier, 31, way, "times multiplier: "))
        yield (y := _shifted("rounding shift", y.value, right, last_way))
    yield Intermediate("zero point", wrap(y.value + stage.zero_point), f"add {stage.zero_point}")


def _round_then_add(steps: Array, way: str, zero_point: int) -> Iterator[Intermediate]:
    whole = to_whole(steps, way).astype(np.float64)
    yield Intermediate("round", whole, WAYS[way])
    yield Intermediate("zero point", whole + zero_point, f"add {zero_point}")


def _add_then_round(steps: Array, way: str, zero_point: int) -> Iterator[Intermediate]:
    moved = steps + np.float32(zero_point)
    yield Intermediate("zero point", moved, f"add {zero_point}, in float32")
    yield Intermediate("round", to_whole(moved, way).astype(np.float64), WAYS[way])


def _float_scale(acc: Array, stage: FloatScale) -> Iterator[Intermediate]:
    _, product, last_way = RECIPES[stage.rounding]
    precision = stage.multiplier.dtype
    steps = acc.astype(precision) * stage.multiplier
    yield Intermediate("multiplier", stage.multiplier, f"in {precision}")
    yield Intermediate("product", steps, f"{{sum}} * multiplier, in {precision}")
    finish = _add_then_round if product == "acl" else _round_then_add
    yield from finish(steps, last_way, stage.zero_point)


def _float_bias(acc: Array, stage: FloatBias) -> Iterator[Intermediate]:
    _, product, last_way = RECIPES[stage.rounding]
    multiplier, before, bias, sums = stage.multiplier, stage.before, stage.bias, acc.astype(FLOAT32)
    if np.ndim(before):
        before = before.reshape(*acc.shape[:-1], 1)
    if product == "bias_first":
        biased = fma(bias, before, sums)
        steps = biased * multiplier
        how = "over the scale of the accumulator, and not rounded"
        yield Intermediate("float bias", bias * before, how)
        yield Intermediate("biased sum", biased, "{sum} + float bias, in float32")
        yield Intermediate("multiplier", multiplier, "in float32")
        yield Intermediate("product", steps, "biased sum * multiplier, in float32")
        yield from _round_then_add(steps, last_way, stage.zero_point)
        return
    first, second = (multiplier, before) if product == "real_result" else (before, multiplier)
    real = sums * first * second
    yield Intermediate("real sum", real, "{sum} * {!s} * {!s}, in float32", (first, second))
    yield Intermediate("float bias", bias, "in real units")
    if stage.dtype == FLOAT32:
        yield Intermediate("biased sum", real + bias, "their sum, in float32")
        return
    steps = (real + bias) * stage.after
    how = "their sum * {!s}, or 1 / the output's scale"
    yield Intermediate("product", steps, how, (stage.after,))
    finish = _add_then_round if product == "bias_last" else _round_then_add
    yield from finish(steps, last_way, stage.zero_point)


def _function_scale(acc: Array, stage: FunctionScale) -> Iterator[Intermediate]:
    steps = np.asarray(stage.function(acc.copy(), np.broadcast_to(stage.multiplier, acc.shape)))
    if steps.shape != acc.shape or steps.dtype.kind not in "iuf" or np.any(steps != np.rint(steps)):
        raise ValueError(
            f"the rounding function gave {steps.dtype} values of shape {steps.shape}; "
            f"return whole numbers, one for each accumulator: {acc.shape}"
        )
    yield Intermediate("multiplier", stage.multiplier, "in float64")
    yield Intermediate("round", steps, "by the rule's function of {sum} and multiplier")
    moved = steps.astype(np.float64) + stage.zero_point
    yield Intermediate("zero point", moved, f"add {stage.zero_point}")


def _integer_scale(acc: Array, stage: IntegerScale) -> Iterator[Intermediate]:
    multiplier, shift = np.asarray(stage.multiplier, np.int64), np.asarray(stage.shift, np.int64)
    moved = wrap(acc + stage.offset)
    scaled = wrap(moved * multiplier)
    shifted = divide(scaled, shift, RECIPES[stage.rounding].last_way)
    yield Intermediate("offset", moved, f"add {stage.offset}")
    yield Intermediate("multiply", scaled, "by {}, within int32", (multiplier,))
    yield Intermediate(
        "rounding shift", shifted, "right by {}, rounding {}", (shift, stage.rounding)
    )


def held_to(sums: Array, bits: int, overflow: str) -> Array:
    """int64 sums, as an accumulator of so many bits holds them."""
    if overflow == "saturate":
        return np.asarray(np.clip(sums, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1))
    spare = 64 - bits
    return np.asarray((sums << spare) >> spare)


def intermediates(acc: Array, stage: Stage) -> Iterator[Intermediate]:
    """All that a stage does to int64 values of accumulators, short of its clamp."""
    if stage.holds:
        acc = held_to(acc, stage.accumulator, stage.overflow)
        yield Intermediate("held", acc, f"{stage.overflow}s in {stage.accumulator} bits")
    if isinstance(stage, FixedPoint):
        yield from _fixed_point(acc, stage)
    elif isinstance(stage, FloatBias):
        yield from _float_bias(acc, stage)
    elif isinstance(stage, FunctionScale):
        yield from _function_scale(acc, stage)
    elif isinstance(stage, FloatScale):
        yield from _float_scale(acc, stage)
    else:
        yield from _integer_scale(acc, stage)


def finished(acc: Array, stage: Stage) -> Array:
    """The last intermediate, clamped."""
    with np.errstate(over="ignore", invalid="ignore"):  # an infinite product saturates
        [last] = deque(intermediates(np.atleast_1d(acc), stage), maxlen=1)
    y = last.value if stage.dtype == FLOAT32 else np.clip(last.value, *bounds(stage))
    return np.asarray(y, stage.dtype).reshape(np.shape(acc))


def apply_stage(exact: Array, stage: Stage | None) -> Array:
    """Wrap int64 accumulators to int32, then scale and clamp them if there is a stage."""
    if stage is None:
        return np.asarray(exact).astype(np.int32)
    return finished(wrap(exact), stage)


def add_bias(acc: Array, bias: Any) -> Array:
    exact = acc.astype(np.int64)
    return exact if bias is None else (exact + on_host("bias", bias)).reshape(acc.shape)
