"""Known ways to get a weighted layer wrong, each as a model that predicts the wrong bytes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core.checks import INT8, UINT8, Array, DType
from lowpcl.core.products import exact_product
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import SCALING_ROUNDINGS
from lowpcl.core.stages import RECIPES, ROUNDINGS, bounds
from lowpcl.core.ties import WAYS
from lowpcl.tools.diagnose.weighted_terms import PADDING, Terms, Weighted, unclamped

from .findings import Candidate

_INT16 = (-(2**15), 2**15 - 1)
_PRECISIONS = ("double", "single", "float32", "float64", "acl")


class Fault(NamedTuple):
    """A fault changes the accumulators, or what becomes of them, or whose scale is used."""

    name: str
    detail: str
    sums: Callable[[Terms, Array], Array] = lambda terms, exact: exact
    finish: Callable[[Array, Any], Array] = apply_stage
    channel: int | None = None  # whose scale serves every channel
    roundings: tuple[str, ...] = SCALING_ROUNDINGS
    suffix: str = ""  # of the rounding's name, if this is no fault but another rule


def applied(fault: Fault, c: Candidate) -> Candidate:
    detail = ", ".join(filter(None, (fault.detail, c.detail)))
    rounding = c.rounding + fault.suffix
    return c._replace(rounding=rounding, fault=fault.name, detail=detail, presets=())


def _by_rows(compute: Callable[[Array], Array], x: Array, work_per_row: int) -> Array:
    """`compute` on a few rows at a time, so that its temporary arrays stay in the cache."""
    step = max(2**17 // max(work_per_row, 1), 1)
    return np.concatenate([compute(x[start : start + step]) for start in range(0, len(x), step)])


def _with_zero_points(x_sign: int, w_sign: int, raw_padding: bool, t: Terms, exact: Array) -> Array:
    zero_point, w = x_sign * t.x_zero_point, t.w - w_sign * t.w_zero_point
    x = t.filled(0 if raw_padding else zero_point) - zero_point
    sums = exact_product(x[..., 0], w) if x.shape[2] == 1 else np.einsum("rkc,kc->rc", x, w)
    return np.asarray(sums + t.bias)


def _saturated_pairs(x_offset: int, w_offset: int, t: Terms, exact: Array) -> Array:
    """x86's pmaddubsw multiplies unsigned by signed bytes, and adds neighbours within int16."""
    end = len(t.w) // 2 * 2  # a last product without a neighbour always fits
    x = t.filled(t.x_zero_point)[:, :end] + x_offset
    w = t.w[:end].astype(np.int32, order="C") - w_offset

    def lost(rows: Array) -> Array:
        rows = rows.astype(np.int32)
        pairs = rows[:, 0::2] * w[0::2]
        pairs += rows[:, 1::2] * w[1::2]
        pairs -= np.clip(pairs, *_INT16)
        return np.asarray(pairs.sum(1, np.int64))

    return np.asarray(exact - _by_rows(lost, x, w.size // 2))


def _saturated_steps(t: Terms, exact: Array) -> Array:
    w = (t.w - t.w_zero_point).astype(np.int32, order="C")
    low, high = np.array(_INT16, np.int32)

    def total(rows: Array) -> Array:
        running, product = np.zeros((2, len(rows), w.shape[1]), np.int32)
        for inputs, weights in zip(rows.astype(np.int32).swapaxes(0, 1), w, strict=True):
            running += np.multiply(inputs, weights, out=product)
            running.clip(low, high, out=running)
        return running

    return np.asarray(
        _by_rows(total, t.filled(t.x_zero_point) - t.x_zero_point, w.shape[1]) + t.bias
    )


def _narrowed(bits: int, wraps: bool, holds_bias: bool, t: Terms, exact: Array) -> Array:
    later, half = 0 if holds_bias else t.bias, 1 << (bits - 1)
    held = exact - later
    held = (held + half) % (2 * half) - half if wraps else np.clip(held, -half, half - 1)
    return np.asarray(held + later)


def _wrapped_output(keeps_min: bool, acc: Array, stage: Any) -> Array:
    y = apply_stage(acc, unclamped(stage))
    return np.asarray(np.maximum(y, stage.min) if keeps_min else y).astype(stage.dtype)


def _negated_zero_point(acc: Array, stage: Any) -> Array:
    y = apply_stage(acc, unclamped(stage, zero_point=-stage.zero_point))
    return np.asarray(np.clip(y, *bounds(stage)))


def _rounded(suffix: str, acc: Array, stage: Any) -> Array:
    """The stage, under a variant of its rounding."""
    return apply_stage(acc, replace(stage, rounding=stage.rounding + suffix))


def other_roundings() -> Iterator[Fault]:
    """Sound but unusual rules: each precision with each way for ties, and ESP-NN's."""
    for way in ("even", "away", "up", "down", "zero"):
        others = tuple(r for r in _PRECISIONS if f"{r}_{way}" in RECIPES.keys() - ROUNDINGS.keys())
        finish = partial(_rounded, f"_{way}")
        yield Fault("", WAYS[way], finish=finish, roundings=others, suffix=f"_{way}")
    finish, detail = partial(_rounded, "_floor"), "the high multiply rounds down"
    yield Fault("", detail, finish=finish, roundings=("double",), suffix="_floor")


def _read_as(dtype: DType, t: Terms, exact: Array) -> Array:
    x = np.where(t.x == PADDING, t.x, t.x.astype(dtype))
    return _with_zero_points(1, 1, False, t._replace(x=x), exact)


def in_the_sums(layer: Weighted, exact: Array) -> Iterator[Fault]:
    """The faults that could change this layer's accumulators, which are `exact`."""
    offsets = 128 * (layer.x.dtype == INT8), 128 * (layer.w.dtype == UINT8)
    detail = "pairs of products saturate in int16"
    yield Fault("saturating_pairs", detail, partial(_saturated_pairs, *offsets))
    yield Fault("saturating_accumulator", "16 bits, after each product", _saturated_steps)

    has_bias = layer.bias is not None and bool(np.any(layer.bias))
    for holds_bias in (True, False)[: 1 + has_bias]:
        held = exact if holds_bias else exact - layer.bias
        needed = max(int(held.max()), ~int(held.min())).bit_length() + 1
        for bits in range(12, min(needed, 33)):
            detail = f"{bits} bits{'' if holds_bias else ', before the bias'}"
            for name, wraps in (("wrapping_accumulator", True), ("saturating_accumulator", False)):
                yield Fault(name, detail, partial(_narrowed, bits, wraps, holds_bias))

    of_x, of_w = layer.step.x_zero_point != 0, bool(np.any(layer.step.w_zero_point))
    for applies, whose, signs in (
        (of_x, "the input's is", (-1, 1)),
        (of_w, "the weights' is", (1, -1)),
        (of_x and of_w, "the input's and the weights' are", (-1, -1)),
    ):
        if applies:
            sums = partial(_with_zero_points, *signs, False)
            yield Fault("zero_point_sign", f"{whose} added, not subtracted", sums)
    if of_x:
        name = "signedness" if abs(layer.step.x_zero_point) == 128 else "zero_point_sign"
        detail = f"the input's zero point of {layer.step.x_zero_point} is left out"
        yield Fault(name, detail, partial(_with_zero_points, 0, 1, False))
    other = UINT8 if layer.x.dtype == INT8 else INT8
    yield Fault("signedness", f"the input's bytes are read as {other}", partial(_read_as, other))
    if of_x and layer.step.window is not None and np.any(layer.step.window.padding):
        detail = "padding holds 0, not the zero point"
        yield Fault("raw_zero_padding", detail, partial(_with_zero_points, 1, 1, True))


def in_the_stage(layer: Weighted) -> Iterator[Fault]:
    """The faults that could change what this layer makes of its accumulators."""
    for keeps_min in (False, True)[: 1 + (layer.step.stages.main.min is not None)]:
        detail = f"results {'above' if keeps_min else 'outside'} {layer.to.dtype} wrap around"
        yield Fault("wrapping_output", detail, finish=partial(_wrapped_output, keeps_min))
    if layer.to.zero_point:
        detail = "the output's is subtracted, not added"
        yield Fault("zero_point_sign", detail, finish=_negated_zero_point)
    for name, way in (("down", "_cut_down"), ("toward zero", "_cut_to_zero")):
        finish, detail = partial(_rounded, way), f"the last step rounds {name}"
        yield Fault("truncation", detail, finish=finish, roundings=_PRECISIONS)
    yield from other_roundings()
    scales = np.ravel(layer.w.params.scale)
    if np.ptp(scales):
        for channel in sorted({0, int(scales.argmax()), scales.size - 1}):
            detail = f"every channel uses the scale of channel {channel}"
            yield Fault("per_tensor_scale", detail, channel=channel)
