"""The steps from some stored values to one result, each with its value and how that came about."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ..core.checks import Array
from ..core.fixed_point import fma, high_mul, round_away, wrap
from ..core.rounding import apply_stage
from ..core.stages import FloatBias, FloatScale, IntegerScale, Stage, bounds
from ..operators.reductions import Affine
from ..operators.sums import CommonScale, Weights
from .terms import unclamped

Row: TypeAlias = tuple[str, Any, str]
_AWAY = "ties away from zero"


def _ratio(value: int, bits: int) -> str:
    return f"{value} / 2^{bits} = {value / 2**bits:.12g}"


def products(x: Array, w: Array, x_zero: int, w_zero: int, *added: Row) -> Iterator[Row]:
    x, w, k = x.astype(np.int64), w.astype(np.int64), x.size
    x_sum, w_sum = int(x.sum()), int(w.sum())
    terms = [
        ("raw sum", int(x @ w), f"of input * weight as stored, over K = {k}"),
        ("input zero point", -x_zero * w_sum, f"-zx * sum of weights = {-x_zero} * {w_sum}"),
        ("weight zero point", -w_zero * x_sum, f"-zw * sum of inputs = {-w_zero} * {x_sum}"),
        ("both zero points", k * x_zero * w_zero, f"K * zx * zw = {k} * {x_zero} * {w_zero}"),
        *added,
    ]
    yield from terms
    total = sum(value for _, value, _ in terms)
    held = int(wrap(np.asarray(total)))
    note = "" if held == total else f" is {total}, which overflows int32 and wraps"
    yield "accumulator", held, f"the sum of the above{note}"


def _with_float_bias(acc: int, stage: FloatBias) -> Iterator[Row]:
    """PyTorch's engines, up to the rounding. All is float32."""
    sums, m, before, bias = (
        np.float32(np.ravel(v)[0]) for v in (acc, stage.multiplier, stage.before, stage.bias)
    )
    if stage.rounding == "bias_first":
        biased = np.float32(fma(np.asarray(bias), np.asarray(before), np.asarray(sums)))
        yield "float bias", bias * before, "over the scale of the accumulator, and not rounded"
        yield "biased sum", biased, "accumulator + float bias, in float32"
        yield "multiplier", m, "in float32"
        yield "product", biased * m, "biased sum * multiplier, in float32"
        yield "round", int(np.rint(biased * m)), "ties to even"
        yield "zero point", int(np.rint(biased * m)) + stage.zero_point, f"add {stage.zero_point}"
        return
    real, after = sums * before * m, np.float32(stage.after)
    steps = (real + bias) * after + np.float32(stage.zero_point)
    yield "real sum", real, f"accumulator * {before!s} * {m!s}, in float32"
    yield "float bias", bias, "in real units"
    yield "product", (real + bias) * after, f"their sum * {after!s}, or 1 / the output's scale"
    yield "zero point", steps, f"add {stage.zero_point}, in float32"
    yield "round", int(np.rint(steps)), "ties to even"


def scaling(acc: int, stage: Stage, name: str = "accumulator") -> Iterator[Row]:
    """An output stage, short of its clamp."""

    def through(**changes: Any) -> int:
        return int(apply_stage(np.asarray(acc), unclamped(stage, **changes)))

    if isinstance(stage, FloatBias):
        yield from _with_float_bias(acc, stage)
        return
    if isinstance(stage, IntegerScale):
        yield "offset", acc + stage.offset, f"add {stage.offset}"
        yield "multiply", through(shift=0), f"by {stage.multiplier}, within int32"
        yield "rounding shift", through(), f"right by {stage.shift}, rounding {stage.rounding}"
        return
    rounded, zero_point = through(zero_point=0), stage.zero_point
    if isinstance(stage, FloatScale):
        kind = stage.multiplier.dtype
        scaled = kind.type(acc) * stage.multiplier
        yield "multiplier", stage.multiplier, f"in {kind}"
        yield "product", scaled, f"{name} * multiplier, in {kind}"
        if stage.rounding == "acl":
            yield "zero point", scaled + np.float32(zero_point), f"add {zero_point}, in float32"
            yield "round", through(), _AWAY
            return
        yield "round", rounded, "ties to even" if kind == np.float32 else _AWAY
    else:
        m, shift = stage.multiplier, stage.shift
        scale = math.ldexp(m, -31 - shift)
        yield "multiplier", m, f"{m / 2**31:.10g} * 2^31"
        yield "shift", shift, f"positive is right; together they scale by {scale:.10g}"
        if stage.rounding == "single":
            yield "product", acc * m, f"{name} * multiplier, in 64 bits"
            yield "rounding shift", rounded, f"{_ratio(acc * m, 31 + shift)}, ties up"
        else:
            left, saturates = max(-shift, 0), stage.rounding == "double_saturating"
            whole = np.asarray(acc << left)
            held = int(np.clip(whole, *bounds(unclamped(stage))) if saturates else wrap(whole))
            note = f", which {'saturates' if saturates else 'wraps'} in int32"
            yield "left shift", held, f"by {left}{'' if held == int(whole) else note}"
            high = int(high_mul(np.asarray(held), np.asarray(m)))
            yield "high multiply", high, f"times multiplier: {_ratio(held * m, 31)}, ties up"
            ties = "ties up" if stage.rounding == "double_up" else _AWAY
            yield "rounding shift", rounded, f"{_ratio(high, max(shift, 0))}, {ties}"
    yield "zero point", through(), f"add {zero_point}"


def common_scale(centred: list[int], sign: int, c: CommonScale) -> Iterator[Row]:
    terms = [int(c.term(i, np.asarray(q))) for i, q in enumerate(centred)]
    for name, term, m, shift in zip("ab", terms, c.multipliers, c.shifts, strict=True):
        ties = "ties up, and then " + ("down" if c.rounding == "floor" else "away")
        if c.rounding == "all_single" or (c.rounding == "single" and shift <= c.left_shift):
            ties = "rounded once, ties up"
        how = f"shift left by {c.left_shift}, times {m} / 2^31, shift right by {shift}"
        yield f"{name} rescaled", term, f"{how}: {ties}"
    total = terms[0] + sign * terms[1]
    yield "sum", total, f"a {'+' if sign > 0 else '-'} b, on their common scale"
    yield from scaling(total, c.stage, "sum")


def weighted(centred: list[int], sign: int, c: Weights, zero_point: int) -> Iterator[Row]:
    for name, q, m in zip("ab", centred, c.multipliers, strict=True):
        yield f"{name} weighted", q * m, f"times {m}: its scale over the output's, * 2^{c.shift}"
    total = centred[0] * c.multipliers[0] + sign * centred[1] * c.multipliers[1]
    steps, ties = int(c.rounded(np.asarray(total))), "ties up" if c.ties_up else _AWAY
    yield "sum", total, f"a {'+' if sign > 0 else '-'} b"
    yield "rounding shift", steps, f"{_ratio(total, c.shift)}, {ties}"
    yield "zero point", steps + zero_point, f"add {zero_point}"


def average(total: int, count: int, centre: int) -> Iterator[Row]:
    if centre:
        total -= centre * count
        yield "input zero point", total, f"subtract {count} * {centre}"
    rounded = int(math.copysign((abs(total) + count // 2) // count, total))
    yield "divide", rounded, f"{total} / {count} = {total / count:.12g}, {_AWAY}"
    if centre:
        yield "zero point", rounded + centre, f"add {centre}"


def scaled_sum(total: int, bias: int, how: Stage | Affine) -> Iterator[Row]:
    if not isinstance(how, Affine):
        yield "accumulator", total + bias, f"add {bias}, for the input's zero points"
        yield from scaling(total + bias, how)
        return
    steps = np.float32(total) * how.ratio + how.offset
    rounded = int(round_away(np.asarray(steps)) if how.ties_away else np.rint(steps))
    yield "product", np.float32(total) * how.ratio, f"sum * {how.ratio!s}, in float32"
    yield "offset", steps, f"add {how.offset!s}, for the zero points"
    yield "round", rounded, _AWAY if how.ties_away else "ties to even"
    if how.zero_point:
        yield "zero point", rounded + how.zero_point, f"add {how.zero_point}"
