"""Operators that make one value out of many: pooling, the mean and the sum."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT16, INT32, QUANTIZED_TYPES, Array, Shape
from lowpcl.core.fixed_point import fma, round_away, wrap
from lowpcl.core.rounding import Intermediate, apply_stage
from lowpcl.core.scaling import check_activation, clamp_limits, saturate
from lowpcl.core.stages import (
    RECIPES,
    FixedPoint,
    FloatScale,
    Stage,
    quantize_multiplier,
)
from lowpcl.core.steps import Split, Step
from lowpcl.core.ties import WAYS, to_whole
from lowpcl.core.values import QParams, check_axis
from lowpcl.presets import Rule
from lowpcl.tools.networks.operators.base import Operator, applied_activation, holding
from lowpcl.tools.networks.operators.operands import (
    as_sizes,
    check_image,
    check_quantized,
    check_to,
    decode,
)
from lowpcl.tools.networks.operators.rulebook import Rulebook, split_by
from lowpcl.tools.networks.operators.steps import Formula, on_bytes
from lowpcl.tools.networks.operators.windows import (
    Padding,
    Pair,
    Window,
    as_pair,
    as_window_padding,
    check_window,
)
from lowpcl.tools.networks.tensors import TensorInfo

MOST_TERMS = 2**23  # so many bytes, less a zero point, add up within int32; int16 may wrap
_FUSED = ("affine_fused", "affine_away_fused")  # the kernels have no such multiply-add


def _check_terms(count: int, what: str) -> None:
    if not 0 < count <= MOST_TERMS:
        raise ValueError(f"{what} covers {count} elements; make that 1 to {MOST_TERMS}")


@dataclass(frozen=True)
class Pooling(Step):
    """The largest or the average stored integer in each window. Padding does not count."""

    average: bool
    window: Window
    layout: str
    limits: tuple[int, int]
    centre: int = 0  # an average's ties go away from this value
    rounding: str = "away"  # of an average. ACL's two drop the fraction instead

    def _gathered(self, x: Array) -> tuple[Array, Array]:
        """The sum or the largest value of each window, and how many values it has."""
        pooled, count = x.astype(np.int64), np.ones((1, 1, 1, 1), np.int64)
        for side, axis in enumerate(map(self.layout.index, "HW")):  # rows, then columns
            starts, lines = self.window.starts(side), np.moveaxis(pooled, axis, 0)
            parts = [lines[max(start, 0) : start + self.window.size[side]] for start in starts]
            pooled = np.stack([p.sum(0) if self.average else p.max(0) for p in parts], axis)
            count = count * np.reshape([len(part) for part in parts], (-1,) + (1,) * (3 - axis))
        return pooled, count

    def averaging(self, total: Array, count: Array) -> Iterator[Intermediate]:
        """From a window's sum to its average, short of the clamp."""
        if self.rounding == "truncated":
            how = "add half of {}, divide by it, and drop the fraction"
            yield Intermediate("divide", np.trunc((total + count // 2) / count), how, (count,))
            return
        if self.rounding == "float32_truncated":
            average = np.trunc(total.astype(FLOAT32) * (1 / count.astype(FLOAT32)))
            how = "times 1 / {} in float32, and drop the fraction"
            yield Intermediate("divide", average, how, (count,))
            return
        total = wrap(total - self.centre * count)
        if self.centre:
            yield Intermediate("input zero point", total, "subtract {} * {}", (count, self.centre))
        average = np.sign(total) * ((np.abs(total) + count // 2) // count)
        yield Intermediate("divide", average, f"by {{}}, {WAYS['away']}", (count,))
        if self.centre:
            yield Intermediate("zero point", average + self.centre, f"add {self.centre}")

    def compute(self, x: Array) -> Array:
        pooled, count = self._gathered(x)
        if self.average:
            *_, last = self.averaging(pooled, count)
            pooled = last.value
        return np.asarray(np.clip(pooled, *self.limits), x.dtype, order="C")


@dataclass(frozen=True)
class Pool2D(Operator):
    """Works on stored integers. `to` says what they then stand for, and places the activation."""

    name = "pool2d"
    by_sample = True
    layout: ClassVar[str] = "NHWC"
    kind: str
    size: int | Pair
    stride: int | Pair | None = None
    padding: Padding = "valid"
    activation: str | None = None

    def __post_init__(self) -> None:
        checks.check_choice("kind", self.kind, ("max", "average", "avg"))
        check_activation(self.activation)
        self._set(
            kind="max" if self.kind == "max" else "average",
            size=as_pair("size", self.size),
            stride=as_pair("stride", self.size if self.stride is None else self.stride),
            padding=as_window_padding(self.padding),
        )

    def window(self, x: TensorInfo) -> Window:
        top = self.layout.index("H")
        return check_window(x.shape[top : top + 2], self.size, self.stride, self.padding)

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        to = check_to(to, check_quantized("x", x, QUANTIZED_TYPES), (x.dtype,))
        check_image(x, self.layout)
        window, top = self.window(x), self.layout.index("H")
        if any(max(ends) >= n for ends, n in zip(window.padding, window.size, strict=True)):
            raise ValueError(f"padding is {self.padding!r}; keep it below the size {self.size}")
        _check_terms(math.prod(map(min, window.size, window.image)), "a window")
        return TensorInfo.of((*x.shape[:top], *window.out, *x.shape[top + 2 :]), to)

    def rule(self, book: Rulebook, x: TensorInfo) -> Rule:
        window, is_planar = self.window(x), self.layout == "NCHW"
        applies = {
            "gaps": np.any(np.asarray(self.stride) > self.size),
            "planar_wide_padded": is_planar and window.size[1] >= 8 and window.padding[1][0] > 0,
            "planar": is_planar,
        }
        return book.rule(f"{self.kind}_pool2d", *holding(applies), x.dtype.name)

    def _of_reals(self, book: Rulebook, y: TensorInfo, x: TensorInfo, limits: Pair) -> Step:
        """ONNX Runtime's average, which does rescale. It adds float32 values in row order."""
        window, top = self.window(x), self.layout.index("H")
        if window.size == window.image and not np.any(window.padding) and not self.activation:
            return Mean((top, top + 1), keepdims=True).plan(book, y, x)

        def sums(images: Array) -> Array:
            padded = np.pad(images, [(0, 0), *window.padding, (0, 0)])
            rows, columns = (np.arange(window.out[i]) * window.stride[i] for i in (0, 1))
            taps = (padded[:, rows + i][:, :, columns + j] for i, j in np.ndindex(window.size))
            return np.asarray(sum(taps))

        def average(q: Array) -> Array:
            channels = self.layout.index("C")
            real = np.moveaxis(decode(q, x.per_tensor), channels, 3)
            steps = sums(real) / sums(np.ones_like(real[:1, ..., :1])) / y.scale + y.zero_point
            return saturate(np.moveaxis(np.clip(np.rint(steps), *limits), 3, channels), y.dtype)

        return Formula(average)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        activation = applied_activation(book, f"{self.kind}_pool2d", self.activation, y)
        rule = self.rule(book, x)
        limits = clamp_limits(activation, y.per_tensor, rule.bounds)
        if rule.rounding == "reals":
            return self._of_reals(book, y, x, limits)
        centre = x.zero_point if rule.rounding == "centred" else 0
        pooling = Pooling(self.kind == "average", self.window(x), self.layout, limits, centre)
        if rule.rounding in ("truncated", "float32_truncated"):
            return Formula(replace(pooling, rounding=rule.rounding).compute)
        return on_bytes(pooling, x)


class PlanarPool2D(Pool2D):
    layout = "NCHW"


class Affine(NamedTuple):
    """sum * ratio + offset, each step in float32. It is rounded, and then gets the zero point."""

    ratio: np.float32
    offset: np.float32
    zero_point: int = 0
    ties_away: bool = False  # or else to even
    fused: bool = False  # whether the product and the sum are rounded once, together

    def intermediates(self, sums: Array) -> Iterator[Intermediate]:
        real = wrap(sums).astype(FLOAT32)
        if self.fused:
            moved, how = fma(real, self.ratio, self.offset), "times {!s} plus {!s}, rounded once"
            yield Intermediate("product", moved, how, (self.ratio, self.offset))
        else:
            product = real * self.ratio
            yield Intermediate("product", product, "times {!s}, in float32", (self.ratio,))
            moved = product + self.offset
            yield Intermediate("offset", moved, "add {!s}, in float32", (self.offset,))
        way = "away" if self.ties_away else "even"
        yield (whole := Intermediate("round", to_whole(moved, way), WAYS[way]))
        if self.zero_point:
            moved = whole.value + self.zero_point
            yield Intermediate("zero point", moved, f"add {self.zero_point}")


@dataclass(frozen=True)
class ScaledSum(Step):
    """The sum of stored integers over `axes`, plus `bias`, scaled within int32 and saturated."""

    y: TensorInfo
    axes: tuple[int, ...]
    bias: int
    scalings: Split[Stage | Affine]

    def _scale(self, how: Stage | Affine, sums: Array) -> Array:
        if isinstance(how, Affine):
            *_, last = how.intermediates(sums)
            return saturate(last.value, self.y.dtype)
        return saturate(apply_stage(sums + self.bias, how), self.y.dtype)

    def compute(self, x: Array) -> Array:
        sums = np.reshape(x.sum(self.axes, np.int64), self.y.shape)
        return self.scalings.apply(self._scale, sums)


def _scaling(
    rounding: str, form: str, x: TensorInfo, y: TensorInfo, count: int, divisor: int
) -> Stage | Affine:
    """What turns the sum of `count` values of x, over `divisor`, into a value of y."""
    zero_point = y.zero_point
    fused = rounding in _FUSED
    if rounding in ("affine", "affine_fused"):
        ratio = x.scale / y.scale * (np.float32(1) / np.float32(divisor))
        zeros = np.float32(-x.zero_point * count)
        offset = fma(zeros, ratio, zero_point) if fused else zeros * ratio + zero_point
        return Affine(ratio, np.float32(offset), fused=fused)
    if rounding in ("affine_away", "affine_away_fused"):
        ratio = x.scale / y.scale
        offset = np.float32(-x.zero_point) * ratio * np.float32(count)
        return Affine(ratio, offset, zero_point, ties_away=True, fused=fused)
    if form == "float32_offset":  # x's zero point is not in the sum, and is rounded on its own
        zero_point -= int(round_away(np.float32(x.zero_point) * x.scale / y.scale))
    whole = float(x.scale) / float(y.scale)
    with np.errstate(over="ignore"):
        real = whole / divisor if form == "float64" else x.scale / (np.float32(divisor) * y.scale)
    if RECIPES[rounding].kind is FloatScale:
        return FloatScale(real, zero_point, INT32, rounding=rounding)
    multiplier, shift = quantize_multiplier(real)
    if form == "float64":  # the divisor divides the integer multiplier
        multiplier, shift = quantize_multiplier(whole)
        bits = min(divisor.bit_length() - 1, 31 - shift)
        multiplier, shift = (multiplier << bits) // divisor, shift + bits
    return FixedPoint(multiplier, shift, zero_point, INT32, rounding=rounding)


@dataclass(frozen=True)
class Reduction(Operator):
    """Over one axis or several, or over all of them."""

    axis: int | tuple[int, ...] | None = None
    keepdims: bool = False

    def __post_init__(self) -> None:
        self._set(keepdims=bool(self.keepdims))
        if self.axis is not None:
            self._set(axis=as_sizes("axis", self.axis))

    def axes(self, x: TensorInfo) -> tuple[int, ...]:
        given = range(len(x.shape)) if self.axis is None else np.ravel(self.axis)
        return tuple(sorted({check_axis(axis, x.shape) for axis in given}))

    def count(self, x: TensorInfo) -> int:
        return math.prod(x.shape[axis] for axis in self.axes(x))

    def reduced(self, x: TensorInfo) -> Shape:
        axes = self.axes(x)
        kept = [(axis, n) for axis, n in enumerate(x.shape) if self.keepdims or axis not in axes]
        return tuple(1 if axis in axes else n for axis, n in kept)

    def spelled_out(self, x: TensorInfo) -> dict[str, object]:
        return {"axis": self.axes(x), "keepdims": self.keepdims}

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return 0 in self.axes(x)


class Sum(Reduction):
    name = "sum"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        if x.dtype == FLOAT32:
            return TensorInfo.of(self.reduced(x), FLOAT32)
        given = check_quantized("x", x, QUANTIZED_TYPES)
        to = check_to(to, given, (INT16,) if x.dtype == INT16 else BYTE_TYPES)
        _check_terms(self.count(x), f"the {self.name} over axis {self.axis} of shape {x.shape}")
        if float(x.scale) / float(to.scale) >= 2**30:
            raise ValueError(f"to has scale {to.scale}, but x has {x.scale}; use a larger one")
        return TensorInfo.of(self.reduced(x), to)

    def scaled(
        self, book: Rulebook, y: TensorInfo, x: TensorInfo, divisor: int, *cases: str
    ) -> Step:
        axes = self.axes(x)
        if x.dtype == FLOAT32:  # each runtime adds in an order of its own
            book.rule("float_function", "sum")
            return Formula(
                lambda v: np.array(v.sum(axes, float) / divisor, FLOAT32).reshape(y.shape)
            )
        rule = book.rule(self.name, *cases, x.dtype.name)
        form, count, channels = rule.multiplier, self.count(x), math.prod(y.shape[-1:])
        scalings = split_by(book, rule, channels, lambda r: _scaling(r, form, x, y, count, divisor))
        bias = 0 if form == "float32_offset" else -x.zero_point * count
        step = ScaledSum(y, axes, bias, scalings)
        in_numpy = rule.rounding in _FUSED or rule.leftover in _FUSED
        return Formula(step.compute) if in_numpy else on_bytes(step, x)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return self.scaled(book, y, x, 1)


class Mean(Sum):
    name = "mean"

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        spatial = self.keepdims and len(x.shape) == 4 and self.axes(x) == (1, 2)
        cases = ["spatial"] if spatial and x.dtype != INT16 else []
        return self.scaled(book, y, x, self.count(x), *cases)
