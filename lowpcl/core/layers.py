"""The layers that follow a preset: their arguments checked, and their constants worked out.

Each check returns a plan with the result's `shape` and parameters `to`. Both back ends run it.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from . import checks
from .checks import FLOAT32, INT32, LIMITS, QUANTIZED_TYPES, Array, Shape, Tensor
from .operands import away, check_image, check_input, check_to
from .presets import (
    ACTIVATIONS,
    Preset,
    Rule,
    activation_bounds,
    as_preset,
    make_stage,
    real_multiplier,
    weighted_rule,
)
from .stages import ROUNDINGS, FixedPoint, FloatScale, Stage, quantize_multiplier
from .values import QArray, QParams, check_axis, zero_points_along
from .windows import Window, as_pair, check_window

T = TypeVar("T")
Like = str | Preset
MOST_TERMS = 2**23  # so many bytes, less a zero point, still add up within int32


@dataclass(frozen=True)
class Split(Generic[T]):
    """One arithmetic for the first `grouped` of every `run` results, and another for the rest."""

    main: T
    leftover: T | None = None
    run: int = 1
    grouped: int = 1

    def apply(
        self, compute: Callable[[T], Tensor], copy: Callable[[Tensor, Tensor], object]
    ) -> Tensor:
        """`compute` returns a new, dense result. `copy` takes a destination and a source."""
        result = compute(self.main)
        if self.leftover is not None and result.size:
            both = (result, compute(self.leftover))
            copy(*(y.reshape(-1, self.run)[:, self.grouped :] for y in both))
        return result


def _split(rule: Rule, run: int, make: Callable[[str], T]) -> Split[T]:
    grouped = run - run % rule.group
    if rule.leftover is None or grouped == run:
        return Split(make(rule.rounding))
    if grouped == 0:
        return Split(make(rule.leftover))
    return Split(make(rule.rounding), make(rule.leftover), run, grouped)


class Weighted(NamedTuple):
    """A fully connected layer (no window), a convolution or a depthwise convolution."""

    operator: str
    x: QArray
    w: QArray
    w_zero_point: Any  # an int, or one per output channel
    bias: Tensor
    window: Window | None
    stages: Split[Stage]
    overflow: str
    shape: Shape
    to: QParams


@lru_cache(256)  # a model asks for the same stages on every run
def _weighted_stages(
    x: QParams, w: QParams, to: QParams, rule: Rule, activation: str | None, channels: int
) -> Split[Stage]:
    real = real_multiplier(x.scale, w.scale, to.scale, rule.multiplier)
    bounds = activation_bounds(activation, to, rule.bounds)
    return _split(rule, channels, lambda rounding: make_stage(real, rounding, to, *bounds))


def check_weighted(
    operator: str,
    x: Any,
    w: Any,
    bias: Any,
    to: QParams,
    activation: str | None,
    like: Like,
    overflow: str,
    stride: Any = 1,
    padding: Any = "valid",
    dilation: Any = 1,
) -> Weighted:
    dense, depthwise = operator == "fully_connected", operator == "depthwise_conv2d"
    x = check_input("x", x, min_rank=1) if dense else check_image(x)
    checks.check_instance("w", w, QArray)
    checks.as_tensor("w", w.values, checks.BYTE_TYPES)
    checks.check_choice("overflow", overflow, ("raise", "wrap"))
    checks.check_choice("activation", activation, (None, *ACTIVATIONS))
    depth, rank = x.shape[-1], 2 if dense else 4
    if depthwise:
        fits = len(w.shape) == 4 and w.shape[0] == 1 and depth and w.shape[3] % depth == 0
        wanted = f"(1, height, width, a multiple of {depth})"
    else:
        fits = len(w.shape) == rank and w.shape[-1] == depth
        wanted = f"(outputs, {depth})" if dense else f"(outputs, height, width, {depth})"
    if not fits or 0 in w.shape[1:-1]:
        raise ValueError(f"w has shape {w.shape} and x has shape {x.shape}; make w {wanted}")
    axis = -1 if depthwise else -rank
    channels = w.shape[axis]
    if np.size(w.params.scale) != 1 and w.params.axis not in (axis, axis + rank):
        raise ValueError(
            f"the scales of w run along axis {w.params.axis}; "
            f"use one scale, or one per output channel on axis {axis + rank}"
        )
    w_zero_point = zero_points_along("w", w, axis, "one, or one per output channel")
    if bias is not None:
        bias = checks.as_tensor("bias", bias, (INT32,))
        if bias.shape != (channels,):
            raise ValueError(f"bias has shape {bias.shape}; pass one per output: ({channels},)")
    window, shape = None, (*x.shape[:-1], channels)
    if not dense:
        window = check_window(x.shape[1:3], w.shape[1:3], stride, padding, dilation)
        shape = (x.shape[0], *window.out, channels)
    to = check_to(to, None, QUANTIZED_TYPES)
    rule = weighted_rule(like, operator, w.params.scale, to)
    stages = _weighted_stages(x.params, w.params, to, rule, activation, channels)
    return Weighted(operator, x, w, w_zero_point, bias, window, stages, overflow, shape, to)


class Term(NamedTuple):
    """One operand of a sum, less its zero point: shifted left, multiplied, and shifted right."""

    left: int
    multiplier: int
    right: int = 0
    floor: bool = False  # whether the right shift drops its bits unrounded


class IntegerSum(NamedTuple):
    a: Term
    b: Term
    stage: Stage


class FusedSum(NamedTuple):
    """even(fma(a, a_ratio, fma(b, b_ratio, offset))) in float32, on stored integers."""

    a_ratio: np.float32
    b_ratio: np.float32
    offset: np.float32
    low: int
    high: int


class Add(NamedTuple):
    a: QArray
    b: QArray
    sums: Split[IntegerSum | FusedSum]
    shape: Shape
    to: QParams


def _inner_run(a: Shape, b: Shape) -> tuple[int, str]:
    """How many results LiteRT's vector loop takes at a time, and which operand it repeats."""
    sizes = [(m, n) for m, n in zip_longest(a[::-1], b[::-1], fillvalue=1) if m * n != 1]
    repeated = "".join("=" if m == n else "a" if m == 1 else "b" for m, n in sizes)
    first = repeated[:1]
    if not re.fullmatch("=*(a+=*b*|b+=*a*)?=*", repeated):  # too irregular for that loop
        return 1, first
    return math.prod(map(max, sizes[: len(repeated) - len(repeated.lstrip(first))])), first


def _tflite_term(ratio: float, rounding: str) -> Term:
    multiplier, shift = quantize_multiplier(ratio)
    if rounding == "single" and shift <= 20:
        return Term(20 - shift, multiplier)
    return Term(20, multiplier, shift, rounding == "floor")


@lru_cache(256)
def _sum(
    a: QParams, b: QParams, to: QParams, rounding: str, low: int | None, high: int | None
) -> IntegerSum | FusedSum:
    ratios = real_multiplier([a.scale, b.scale], 1, to.scale, "float32")
    if rounding == "fused":
        inner = np.float32(ratios[1] * b.zero_point)
        offset = np.float32(to.zero_point) - np.float32(ratios[0] * a.zero_point + inner)
        limits = LIMITS[to.dtype] if low is None or high is None else (low, high)
        return FusedSum(np.float32(ratios[0]), np.float32(ratios[1]), offset, *limits)
    if rounding == "weighted_sum":  # the larger ratio becomes a 21-bit integer
        bits = 21 - math.frexp(ratios.max())[1]
        terms = [Term(22, round(math.ldexp(ratio, bits)) << 9) for ratio in ratios]
        return IntegerSum(terms[0], terms[1], make_stage(2.0**-bits, "single", to, low, high))
    unit = 2 * float(max(a.scale, b.scale))
    terms = [_tflite_term(float(given.scale) / unit, rounding) for given in (a, b)]
    real = unit / (2**20 * float(to.scale))
    return IntegerSum(terms[0], terms[1], make_stage(real, "double", to, low, high))


def check_add(a: Any, b: Any, to: QParams, activation: str | None, like: Like) -> Add:
    a, b, to = check_input("a", a), check_input("b", b), check_to(to, None)
    shape = checks.broadcast(a=a.shape, b=b.shape)
    ratios = real_multiplier([a.params.scale, b.params.scale], 1, to.scale, "float32")
    if ratios.max() >= 2**19:
        raise ValueError(f"to has scale {to.scale}, far below those of a and b; use a larger one")
    run, repeated = _inner_run(a.shape, b.shape)
    wide = bool(255 * ratios.sum() >= 2**15)
    cases = (*["wide"] * wide, to.dtype.name, *["scalar"] * (repeated in ("a", "b")))
    rule = as_preset(like).rule("add", *cases)
    if rule.rounding == "weighted_sum" and not 2**-10 <= ratios.min() <= ratios.max() < 2**8:
        rule = as_preset(like).rule("add", *cases, declined=True)
    if rule.rounding == "fused" and repeated == "a":
        a, b = b, a
    bounds = activation_bounds(activation, to, rule.bounds)
    sums = _split(rule, run, lambda rounding: _sum(a.params, b.params, to, rounding, *bounds))
    return Add(a, b, sums, shape, to)


class Pool(NamedTuple):
    x: QArray
    average: bool
    window: Window
    axes: tuple[int, int]  # those of y and x
    bounds: tuple[int, int]
    shape: Shape
    to: QParams


def _check_terms(count: int, what: str) -> None:
    if not 0 < count <= MOST_TERMS:
        raise ValueError(f"{what} covers {count} elements; make that 1 to {MOST_TERMS}")


def check_pool2d(
    x: Any,
    kind: str,
    size: Any,
    stride: Any,
    padding: Any,
    to: QParams | None,
    activation: str | None,
    layout: str,
    like: Like,
) -> Pool:
    checks.check_choice("kind", kind, ("max", "average", "avg"))
    x, size = check_image(x, layout), as_pair("size", size)
    y, to = layout.index("H"), check_to(to, x.params)
    window = check_window(x.shape[y : y + 2], size, size if stride is None else stride, padding)
    if any(max(ends) >= n for ends, n in zip(window.padding, size, strict=True)):
        raise ValueError(f"padding is {padding!r}; keep it below the size {size}")
    gaps = any(step > n for step, n in zip(window.stride, size, strict=True))
    operator = "max_pool2d" if kind == "max" else "average_pool2d"
    rule = as_preset(like).rule(operator, *["gaps"] * gaps, x.dtype.name)
    _check_terms(math.prod(map(min, size, window.image)), "a window")
    low, high = activation_bounds(activation, to, rule.bounds)
    bounds = LIMITS[to.dtype] if low is None else (low, high)
    shape = (*x.shape[:y], *window.out, *x.shape[y + 2 :])
    return Pool(x, kind != "max", window, (y, y + 1), bounds, shape, to)


class Affine(NamedTuple):
    """even(sum * ratio + offset), each step in float32."""

    ratio: np.float32
    offset: np.float32


class Mean(NamedTuple):
    """The sum of stored integers, plus `bias`, goes through an int32 stage and then saturates."""

    x: QArray
    axes: tuple[int, ...]
    bias: int
    stages: Split[Stage | Affine]
    shape: Shape
    to: QParams


def check_mean(x: Any, axis: Any, to: QParams | None, keepdims: bool, like: Like) -> Mean:
    x = check_input("x", x)
    to, rank = check_to(to, x.params), len(x.shape)
    given = range(rank) if axis is None else np.ravel(axis)
    axes = tuple(sorted({check_axis(a, x.shape) for a in given}))
    count = math.prod(x.shape[a] for a in axes)
    _check_terms(count, f"the mean over axis {axis} of shape {x.shape}")
    shape = tuple(1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes)
    spatial = bool(keepdims) and rank == 4 and axes == (1, 2)
    rule = as_preset(like).rule("mean", *["spatial"] * spatial, x.dtype.name)
    scale, zero_point, n = x.params.scale, x.params.zero_point, np.float32(count)
    if float(scale) / float(to.scale) >= 2**20:
        raise ValueError(f"to has scale {to.scale}, but x has {scale}; use a larger one")
    uncentred = rule.multiplier == "float32_offset"

    def make(rounding: str) -> Stage | Affine:
        if rounding == "affine":
            ratio = scale / to.scale * (np.float32(1) / n)
            return Affine(ratio, np.float32(to.zero_point) - np.float32(zero_point * count) * ratio)
        zero = to.zero_point - uncentred * int(away(np.float32(zero_point) * scale / to.scale))
        whole = float(scale) / float(to.scale)
        with np.errstate(over="ignore"):
            real = whole / count if rule.multiplier == "float64" else scale / (n * to.scale)
        if ROUNDINGS[rounding] is FloatScale:
            return FloatScale(real, zero, INT32, rounding=rounding)
        multiplier, shift = quantize_multiplier(real)
        if rule.multiplier == "float64":  # the count divides the integer multiplier
            multiplier, shift = quantize_multiplier(whole)
            bits = min(count.bit_length() - 1, 31 - shift)
            multiplier, shift = (multiplier << bits) // count, shift + bits
        return FixedPoint(multiplier, shift, zero, INT32, rounding=rounding)

    bias = 0 if uncentred else -zero_point * count
    return Mean(x, axes, bias, _split(rule, shape[-1] if shape else 1, make), shape, to)


class Softmax(NamedTuple):
    """With a `table` of exp by distance from a row's maximum, float32. Otherwise fixed point."""

    x: QArray
    table: Array | None
    multiplier: int  # with `left`, turns a distance into a number with 26 fractional bits
    left: int
    reach: int  # greater distances count as infinite
    shape: Shape
    to: QParams


def check_softmax(x: Any, beta: float, like: Like) -> Softmax:
    x, factor = check_input("x", x, min_rank=1), checks.as_reals("beta", beta)
    real = float(factor) * float(x.params.scale) * 2**26 if factor.ndim == 0 else 0
    if real <= 1:
        raise ValueError(f"beta is {beta}; pass one number above 2**-26 / {x.params.scale}")
    multiplier, shift = quantize_multiplier(min(real, 2**31 - 1))
    table = None
    if as_preset(like).rule("softmax", x.dtype.name).rounding == "float32":
        with np.errstate(over="ignore"):
            step = np.minimum(x.params.scale * factor, np.float32(2**20))
        table = np.exp(-step * np.arange(256, dtype=FLOAT32), dtype=np.float64).astype(FLOAT32)
    to = QParams(1 / 256, LIMITS[x.dtype][0], x.dtype)
    return Softmax(x, table, multiplier, -shift, (31 << 26) >> -shift, x.shape, to)


class Convert(NamedTuple):
    """A model's QUANTIZE or DEQUANTIZE. Steps between integers are stages, and others names."""

    x: Any
    steps: Split[Any]
    shape: Shape
    to: Any


def check_to_real(x: Any, like: Like) -> Convert:
    x = check_input("x", x)
    rule = as_preset(like).rule("dequantize", x.dtype.name)
    return Convert(x, _split(rule, math.prod(x.shape), str), x.shape, None)


def check_convert(x: Any, to: QParams, like: Like) -> Convert:
    to, preset = check_to(to, None), as_preset(like)
    size = math.prod(x.shape)
    if not isinstance(x, QArray):
        x = checks.as_tensor("x", x, (FLOAT32,))
        return Convert(x, _split(preset.rule("quantize", to.dtype.name), size, str), x.shape, to)
    x = check_input("x", x)
    rule = preset.rule("requantize", *["cast"] * (x.dtype != to.dtype), to.dtype.name)
    real = real_multiplier(x.params.scale, 1, to.scale, "float32")
    if rule.multiplier == "256ths" and not 2**-8 <= real <= 2**7:
        rule = preset.rule("requantize", to.dtype.name, declined=True)
    if rule.multiplier == "256ths":
        real = np.rint(real * 256) / 256
    else:
        real = real_multiplier(x.params.scale, 1, to.scale, rule.multiplier)
    return Convert(x, _split(rule, size, lambda r: make_stage(real, r, to)), x.shape, to)
