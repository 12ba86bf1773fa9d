"""The steps from some stored values to one result, each with its value and how that came about."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.fixed_point import round_away, wrap
from lowpcl.core.rounding import intermediates
from lowpcl.core.stages import Stage
from lowpcl.tools.networks.operators.elementwise.addition_formulas import CommonScale, SumWeights
from lowpcl.tools.networks.operators.reducing.reductions import Affine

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


def scaling(acc: int, stage: Stage, name: str = "accumulator") -> Iterator[Row]:
    """An output stage for one channel, short of its clamp."""
    with np.errstate(over="ignore", invalid="ignore"):
        steps = list(intermediates(np.asarray(acc, np.int64), stage))
    for step in steps:
        details = [np.ravel(d)[0] if isinstance(d, np.ndarray) else d for d in step.details]
        value = np.ravel(step.value)[0]
        is_rounded = value.dtype == np.float64 and step.name in ("round", "zero point")
        if value.dtype.kind == "i" or (is_rounded and np.isfinite(value)):
            value = int(value)
        yield step.name, value, step.how.format(*details, sum=name)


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


def weighted(centred: list[int], sign: int, c: SumWeights, zero_point: int) -> Iterator[Row]:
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
