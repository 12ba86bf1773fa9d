"""Known ways to get a weighted layer wrong, each as a model that predicts the wrong bytes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core.checks import INT8, INT16, LIMITS, UINT8, Array, DType
from lowpcl.core.rounding import apply_stage, held_to
from lowpcl.core.stages import RECIPES, Stage, bounds
from lowpcl.core.ties import WAYS
from lowpcl.presets import Rule
from lowpcl.tools.diagnose.weighted_terms import PADDING, Terms, Weighted, bits_for, unclamped
from lowpcl.tools.networks.operators.weighted.stages import stage_at
from lowpcl.tools.networks.operators.weighted.sums import lost_to_saturation

from .findings import Candidate

OVERFLOW_FAULTS = {"wrap": "wrapping_accumulator", "saturate": "saturating_accumulator"}
SATURATING_PAIRS = "saturating_pairs", "pairs of products saturate in int16"
CUTS = ("cut_down", "cut_to_zero")
Sums = Callable[[Terms, Array], Array]


class Fault(NamedTuple):
    """A fault changes one `part` of a layer. The parts follow each other as the fields do."""

    name: str
    detail: str
    part: str
    terms: Callable[[Terms], Terms] | None = None
    sums: Sums | None = None  # from the exact sums of the terms
    channel: int | None = None  # whose scale serves every channel
    cut: str = ""  # how the last step drops the fraction
    finish: Callable[[Array, Any], Array] | None = None
    says: Callable[[Rule], Rule] | None = None  # how a Rule says it, if one can


class Faults(NamedTuple):
    """One fault, or several at once."""

    each: tuple[Fault, ...]

    @property
    def in_the_sums(self) -> "Faults":
        return Faults(tuple(fault for fault in self.each if fault.terms or fault.sums))

    def accumulators(self, terms: Terms, exact: Array) -> Array:
        """`exact` has the sums of the terms, as they are without a fault."""
        changed = terms
        for fault in self.each:
            changed = fault.terms(changed) if fault.terms else changed
        acc = exact if changed is terms else changed.sums()
        for fault in self.each:
            acc = fault.sums(changed, acc) if fault.sums else acc
        return acc

    def applied(self, c: Candidate) -> Candidate | None:
        """The candidate with these faults, unless its rounding cannot have them."""
        stage, rule = c.stage, c.rule
        for fault in self.each:
            if stage and fault.channel is not None:
                stage = stage_at(stage, fault.channel)
            if stage and fault.cut:
                if (rounding := f"{stage.rounding}_{fault.cut}") not in RECIPES:
                    return None
                stage = replace(stage, rounding=rounding)
            rule = fault.says(rule) if rule and fault.says else None
        name = " and ".join(fault.name for fault in self.each)
        detail = ", and ".join(fault.detail for fault in self.each)
        detail = f"{detail}, {c.detail}" if c.detail else detail
        return c._replace(stage=stage, fault=name, detail=detail, presets=(), rule=rule)

    def results(self, acc: Array, stage: Stage | None) -> Array:
        finish = next((fault.finish for fault in self.each if fault.finish), apply_stage)
        return acc if stage is None else finish(acc, stage)


def _by_rows(compute: Callable[[Array], Array], x: Array, work_per_row: int) -> Array:
    """`compute` on a few rows at a time, so that its temporary arrays stay in the cache."""
    step = max(2**17 // max(work_per_row, 1), 1)
    return np.concatenate([compute(x[start : start + step]) for start in range(0, len(x), step)])


def _with_zero_points(x_sign: int, w_sign: int, t: Terms) -> Terms:
    return t._replace(x_zero_point=x_sign * t.x_zero_point, w_zero_point=w_sign * t.w_zero_point)


def _read_as(dtype: DType, t: Terms) -> Terms:
    return t._replace(x=np.where(t.x == PADDING, t.x, t.x.astype(dtype)))


def _padded_with_zero(t: Terms) -> Terms:
    return t._replace(x=np.where(t.x == PADDING, np.int16(0), t.x))


def _without_bias(t: Terms) -> Terms:
    return t._replace(bias=np.zeros_like(t.bias))


def _saturated_pairs(x_offset: int, w_offset: int, t: Terms, exact: Array) -> Array:
    """x86's pmaddubsw multiplies unsigned by signed bytes, and adds neighbours within int16."""
    x, w = t.filled(t.x_zero_point).astype(np.int32) + x_offset, t.w - w_offset
    shares = np.split(w, x.shape[2], 1)
    lost = [lost_to_saturation(x[..., group], share) for group, share in enumerate(shares)]
    return np.asarray(exact - np.hstack(lost))


def _saturated_steps(t: Terms, exact: Array) -> Array:
    w = (t.w - t.w_zero_point).astype(np.int32, order="C")
    low, high = np.array(LIMITS[INT16], np.int32)

    def total(rows: Array) -> Array:
        running, product = np.zeros((2, len(rows), w.shape[1]), np.int32)
        for inputs, weights in zip(rows.astype(np.int32).swapaxes(0, 1), w, strict=True):
            running += np.multiply(inputs, weights, out=product)
            running.clip(low, high, out=running)
        return running

    return np.asarray(
        _by_rows(total, t.filled(t.x_zero_point) - t.x_zero_point, w.shape[1]) + t.bias
    )


def _narrowed(bits: int, overflow: str, holds_bias: bool, t: Terms, exact: Array) -> Array:
    later = 0 if holds_bias else t.bias
    return np.asarray(held_to(exact - later, bits, overflow) + later)


def _wrapped_output(keeps_min: bool, acc: Array, stage: Any) -> Array:
    y = apply_stage(acc, unclamped(stage))
    return np.asarray(np.maximum(y, stage.min) if keeps_min else y).astype(stage.dtype)


def _negated_zero_point(acc: Array, stage: Any) -> Array:
    y = apply_stage(acc, unclamped(stage, zero_point=-stage.zero_point))
    return np.asarray(np.clip(y, *bounds(stage)))


def _cut(way: str, rule: Rule) -> Rule:
    return replace(rule, rounding=f"{rule.rounding}_{way}")


def _in_the_terms(layer: Weighted) -> Iterator[Fault]:
    x_zero, of_w = layer.step.x_zero_point, bool(np.any(layer.step.w_zero_point))
    if layer.bias is not None and np.any(layer.bias):
        yield Fault("missing_bias", "the bias is left out", "bias", _without_bias)
    for applies, whose, signs in (
        (x_zero, "the input's is", (-1, 1)),
        (of_w, "the weights' is", (1, -1)),
        (x_zero and of_w, "the input's and the weights' are", (-1, -1)),
    ):
        if applies:
            terms = partial(_with_zero_points, *signs)
            yield Fault("zero_point_sign", f"{whose} added, not subtracted", "zero points", terms)
    if x_zero:
        detail = f"the input's zero point of {x_zero} is left out"
        yield Fault("zero_point_sign", detail, "zero points", partial(_with_zero_points, 0, 1))
    other = UINT8 if layer.x.dtype == INT8 else INT8
    detail = f"the input's bytes are read as {other}"
    yield Fault("signedness", detail, "input", partial(_read_as, other))
    if x_zero and layer.step.window is not None and np.any(layer.step.window.padding):
        detail = "padding holds 0, not the zero point"
        yield Fault("raw_zero_padding", detail, "padding", _padded_with_zero)


def _in_the_sums(layer: Weighted, exact: Array) -> Iterator[Fault]:
    x_offset, w_offset = (
        (128 if layer.x.dtype == INT8 else 0),
        (0 if layer.w.dtype == INT8 else 128),
    )
    sums: Sums = partial(_saturated_pairs, x_offset, w_offset)
    says = partial(replace, saturates=True) if layer.w.dtype == INT8 else None
    yield Fault(*SATURATING_PAIRS, "sums", sums=sums, says=says)
    detail = "16 bits, after each product"
    yield Fault("saturating_accumulator", detail, "sums", sums=_saturated_steps)

    held = {True: exact}  # by whether the accumulator holds the bias too
    if layer.bias is not None and np.any(layer.bias):
        held[False] = exact - layer.bias
    for holds_bias, values in held.items():
        for bits in range(12, min(bits_for(int(values.min()), int(values.max())), 33)):
            detail = f"{bits} bits" if holds_bias else f"{bits} bits, before the bias"
            for overflow, name in OVERFLOW_FAULTS.items():
                sums = partial(_narrowed, bits, overflow, holds_bias)
                says = partial(replace, accumulator=bits, overflow=overflow) if holds_bias else None
                yield Fault(name, detail, "sums", sums=sums, says=says)


def _in_the_stage(layer: Weighted) -> Iterator[Fault]:
    scales = np.ravel(layer.w.params.scale)
    if np.ptp(scales):
        for channel in sorted({0, int(scales.argmax()), scales.size - 1}):
            detail = f"every channel uses the scale of channel {channel}"
            yield Fault("per_tensor_scale", detail, "scale", channel=channel)
    for way in CUTS:
        yield Fault(*truncation(way), "rounding", cut=way, says=partial(_cut, way))
    for keeps_min in {False, layer.step.stages.main.min is not None}:
        detail = f"results {'above' if keeps_min else 'outside'} {layer.to.dtype} wrap around"
        yield Fault("wrapping_output", detail, "result", finish=partial(_wrapped_output, keeps_min))
    if layer.to.zero_point:
        detail = "the output's is subtracted, not added"
        yield Fault("zero_point_sign", detail, "result", finish=_negated_zero_point)


def truncation(way: str) -> tuple[str, str]:
    """The name and the detail of that fault, for one of the CUTS."""
    return "truncation", f"the last step is {WAYS[way]}"


def known_faults(layer: Weighted, exact: Array, scaled: bool) -> list[Fault]:
    """Those that could change a layer whose sums are `exact`. It has a stage if it is `scaled`."""
    found = [*_in_the_terms(layer), *_in_the_sums(layer, exact)]
    return [*found, *_in_the_stage(layer)] if scaled else found


def alone(faults: list[Fault]) -> Iterator[Faults]:
    """On its own, to leave out a zero point of 128 is the same as to be off by 128."""
    for fault in faults:
        if fault.detail.endswith("128 is left out"):
            fault = fault._replace(name="signedness")
        yield Faults((fault,))


def in_pairs(faults: list[Fault]) -> Iterator[Faults]:
    return (Faults((a, b)) for a, b in combinations(faults, 2) if a.part != b.part)
