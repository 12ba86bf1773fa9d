"""The steps from some stored values to one result, each with its value and how that came about."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.fixed_point import wrap
from lowpcl.core.rounding import Intermediate, intermediates
from lowpcl.core.stages import Stage
from lowpcl.core.ties import WAYS
from lowpcl.tools.networks.operators.elementwise.addition_formulas import CommonScale, SumWeights
from lowpcl.tools.networks.operators.reducing.reductions import Affine

Row: TypeAlias = tuple[str, Any, str]
_MOST_SHOWN = 8


def _ratio(value: int, bits: int) -> str:
    return f"{value} / 2^{bits} = {value / 2**bits:.12g}"


def some_of(values: Array) -> str:
    shown = " ".join(f"{value:g}" for value in values[:_MOST_SHOWN])
    return shown if values.size <= _MOST_SHOWN else f"{shown} ..."


def products(x: Array, w: Array, x_zero: int, w_zero: int, *added: Row) -> list[Row]:
    """The terms of an accumulator."""
    x, w, k = x.astype(np.int64), w.astype(np.int64), x.size
    x_sum, w_sum = int(x.sum()), int(w.sum())
    return [
        ("raw sum", int(x @ w), f"of input * weight as stored, over K = {k}"),
        ("input zero point", -x_zero * w_sum, f"-zx * sum of weights = {-x_zero} * {w_sum}"),
        ("weight zero point", -w_zero * x_sum, f"-zw * sum of inputs = {-w_zero} * {x_sum}"),
        ("both zero points", k * x_zero * w_zero, f"K * zx * zw = {k} * {x_zero} * {w_zero}"),
        *added,
    ]


def accumulator(terms: list[Row], stage: Stage | None) -> Row:
    """It wraps in int32, unless the stage's first step holds it in another way."""
    total = sum(value for _, value, _ in terms)
    held = total if stage and stage.holds else int(wrap(np.asarray(total)))
    note = "" if held == total else f" is {total}, which overflows int32 and wraps"
    return "accumulator", held, f"the sum of the above{note}"


def as_rows(steps: Iterable[Intermediate], name: str = "accumulator") -> Iterator[Row]:
    """The intermediates of one result. `name` is what they call the sum that they start from."""
    with np.errstate(over="ignore", invalid="ignore"):
        steps = list(steps)
    for step in steps:
        details = [np.ravel(d)[0] if isinstance(d, np.ndarray) else d for d in step.details]
        value = np.ravel(step.value)[0]
        is_added_to_whole = step.name == "zero point" and "float32" not in step.how
        is_whole = step.name in ("round", "divide") or is_added_to_whole
        if value.dtype.kind == "i" or (is_whole and np.isfinite(value)):
            value = int(value)
        yield step.name, value, step.how.format(*details, sum=name)


def scaling(acc: int, stage: Stage, name: str = "accumulator") -> Iterator[Row]:
    """An output stage for one channel, short of its clamp."""
    return as_rows(intermediates(np.asarray(acc, np.int64), stage), name)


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
    steps, ties = int(c.rounded(np.asarray(total))), WAYS["up" if c.ties_up else "away"]
    yield "sum", total, f"a {'+' if sign > 0 else '-'} b"
    yield "rounding shift", steps, f"{_ratio(total, c.shift)}, {ties}"
    yield "zero point", steps + zero_point, f"add {zero_point}"


def scaled_sum(total: int, bias: int, how: Stage | Affine) -> Iterator[Row]:
    if isinstance(how, Affine):
        yield from as_rows(how.intermediates(np.asarray(total)))
    else:
        yield "accumulator", total + bias, f"add {bias}, for the input's zero points"
        yield from scaling(total + bias, how)
