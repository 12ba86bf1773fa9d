"""Known ways to get a weighted layer wrong, each as a model that predicts the wrong bytes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.checks import INT8, UINT8, Array
from ..core.fixed_point import high_mul, wrap
from ..core.products import exact_product
from ..core.rounding import apply_stage
from ..core.scaling import SCALING_ROUNDINGS
from ..core.stages import FixedPoint, bounds
from .subjects import Terms, Weighted, unclamped

_INT16 = (-(2**15), 2**15 - 1)


class Fault(NamedTuple):
    """A fault changes the accumulators, or what becomes of them, or whose scale is used."""

    name: str
    detail: str
    sums: Callable[[Terms, Array], Array] = lambda terms, exact: exact
    finish: Callable[[Array, Any], Array] = apply_stage
    channel: int | None = None  # whose scale serves every channel
    roundings: tuple[str, ...] = SCALING_ROUNDINGS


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


def _truncated(toward_zero: bool, acc: Array, stage: Any) -> Array:
    """The stage, with its last rounding replaced by dropping the fraction."""
    acc, zero_point = wrap(acc), stage.zero_point
    if isinstance(stage, FixedPoint):
        multiplier, shift = np.int64(stage.multiplier), np.asarray(stage.shift, np.int64)
        if stage.rounding == "single":
            y, shift = acc * multiplier, shift + 31
        else:
            y = high_mul(wrap(acc << np.maximum(-shift, 0)), np.asarray(multiplier))
            shift = np.maximum(shift, 0)
        y = np.sign(y) * (np.abs(y) >> shift) if toward_zero else y >> shift
    else:
        y = acc.astype(stage.multiplier.dtype) * stage.multiplier
        if stage.rounding == "acl":
            y, zero_point = y + np.float32(zero_point), 0
        y = np.trunc(y) if toward_zero else np.floor(y)
    return np.asarray(np.clip(y + zero_point, *bounds(stage)), stage.dtype)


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
    distinct = ("double", "single", "float32", "float64", "acl")
    for way in ("down", "toward zero"):
        finish, detail = partial(_truncated, way != "down"), f"the last step rounds {way}"
        yield Fault("truncation", detail, finish=finish, roundings=distinct)
    scales = np.ravel(layer.w.params.scale)
    if np.ptp(scales):
        for channel in sorted({0, int(scales.argmax()), scales.size - 1}):
            detail = f"every channel uses the scale of channel {channel}"
            yield Fault("per_tensor_scale", detail, channel=channel)
