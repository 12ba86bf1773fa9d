"""Resizing images. Runtimes differ in where they place a pixel, and in how they blend four."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, QUANTIZED_TYPES, Array, Shape
from lowpcl.core.fixed_point import fma, round_away, rounding_shift
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator, holding
from lowpcl.tools.networks.operators.moving.movement import moved
from lowpcl.tools.networks.operators.operands import as_sizes, check_image, check_quantized
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula, on_bytes
from lowpcl.tools.networks.operators.windows import Pair, as_pair
from lowpcl.tools.networks.tensors import TensorInfo

LONGEST_SIDE = 2**15  # the runtimes hold positions in int32, with up to 16 fractional bits
HALF = np.float32(0.5)


class Taps(NamedTuple):
    """For each line of the result: two lines of the image, and the float32 share of the second."""

    first: Array
    second: Array
    share: Array

    @staticmethod
    def picking(lines: Array) -> "Taps":
        return Taps(lines, lines, np.zeros(len(lines), FLOAT32))


@dataclass(frozen=True)
class Resample(Step):
    """Picks pixels of x, seen as an NHWC `image`, or blends four with a `rounding`."""

    y: TensorInfo
    image: Shape
    rows: Taps
    columns: Taps
    rounding: str | None = None

    def _blend(self, a: Array, b: Array, c: Array, d: Array) -> Array:
        """a and b are the upper pixels. The sums go from left to right."""
        v: Array = self.rows.share[:, None, None]
        u: Array = self.columns.share[:, None]
        total: Array
        if self.rounding == "float32":
            total = a * (1 - v) * (1 - u) + c * v * (1 - u) + b * (1 - v) * u + d * v * u + HALF
        elif self.rounding == "float32_weights":
            upper = a * ((1 - v) * (1 - u)) + b * ((1 - v) * u)
            total = upper + c * (v * (1 - u)) + d * (v * u) + HALF
        elif self.rounding == "fused_weights":
            upper = fma(a, (1 - v) * (1 - u), b * ((1 - v) * u))
            total = fma(d, v * u, fma(c, v * (1 - u), upper)) + HALF
        else:
            v, u = (v * 2048).astype(np.int64), (u * 2048).astype(np.int64)
            total = (a * (2048 - u) + b * u) * (2048 - v) + (c * (2048 - u) + d * u) * v
            total = rounding_shift(total, 22) if self.rounding == "away" else (total + 2**21) >> 22
        return total

    def compute(self, x: Array, *indices: Array) -> Array:
        image = x.reshape(self.image)
        if self.rounding is None:
            return image.take(self.rows.first, 1).take(self.columns.first, 2).reshape(self.y.shape)
        corners = [image.take(i, 1).take(j, 2) for i in self.rows[:2] for j in self.columns[:2]]
        return self._blend(*corners).astype(x.dtype)  # which drops a float's fraction


@dataclass(frozen=True)
class Resize(Operator):
    """`size` is the result's (height, width). `to` only says what the values then stand for."""

    by_sample = True
    size: int | Pair
    align_corners: bool = False
    half_pixel_centers: bool = False

    def __post_init__(self) -> None:
        size = as_pair("size", self.size)
        self._set(size=as_sizes("size", checks.as_integers("size", size, 1, LONGEST_SIDE)))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_image(x)
        checks.as_integers("the height and width of x", x.shape[1:3], 1, LONGEST_SIDE)
        return moved(x, (x.shape[0], *as_pair("size", self.size), x.shape[3]), to)

    def spans(self, old: int, new: int) -> Pair:
        """The lengths that are stretched onto each other."""
        return (old - 1, new - 1) if self.align_corners and new > 1 else (old, new)

    def ratio(self, old: int, new: int) -> np.float32:
        source, target = self.spans(old, new)
        return np.float32(source) / np.float32(target)

    def centres(self, old: int, new: int) -> Array:
        """Where each line of the result lies in the image, in float32."""
        lines = np.arange(new, dtype=FLOAT32)
        if self.half_pixel_centers:
            lines += HALF
        return np.asarray(lines * self.ratio(old, new), FLOAT32)


class ResizeNearest(Resize):
    name = "resize_nearest"

    def _taps(self, rounding: str, old: int, new: int) -> Taps:
        if rounding == "fixed_point":
            lines = np.arange(new) * ((old << 16) // new + 1) >> 16
        else:
            lines = (round_away if self.align_corners else np.floor)(self.centres(old, new))
        return Taps.picking(np.minimum(lines, old - 1).astype(np.int64))

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        plain = x.dtype.itemsize == 1 and not (self.align_corners or self.half_pixel_centers)
        cases = holding({"plain": plain, "centred": self.half_pixel_centers})
        rule = book.rule(self.name, *cases, x.dtype.name)
        read = replace(self, half_pixel_centers=False) if rule.rounding == "uncentred" else self
        rows, columns = (read._taps(rule.rounding, x.shape[i], y.shape[i]) for i in (1, 2))
        return on_bytes(Resample(y, x.shape, rows, columns), x)


@dataclass(frozen=True)
class ResizeBilinear(Resize):
    """`computed` says that the file works `size` out, where it could have stored it."""

    name = "resize_bilinear"
    computed: bool = False

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_quantized("x", x, QUANTIZED_TYPES)
        if self.align_corners and self.half_pixel_centers:
            raise ValueError("align_corners and half_pixel_centers are both set; choose one")
        return super().infer(x, to=to)

    def _positions(self, rounding: str, old: int, new: int) -> Array:
        """Where each line of the result lies among the image's lines."""
        offset = HALF if self.half_pixel_centers else np.float32(0)
        if rounding == "away":  # the step is rounded to 1024ths, and its error adds up
            source, target = self.spans(old, new)
            step = (1024 * source + target // 2) // target
            first = step // 2 - 512 if self.half_pixel_centers else 0
            return np.asarray((np.arange(new) * step + first) / 1024)
        if rounding == "up":
            ratio = self.ratio(old, new)
            return np.asarray(np.arange(new, dtype=FLOAT32) * ratio + (offset * ratio - offset))
        if rounding == "fused_weights":
            return fma(np.arange(new) + offset, self.ratio(old, new), -offset)
        return np.asarray(self.centres(old, new) - offset)

    def _taps(self, rounding: str, old: int, new: int) -> Taps:
        at = self._positions(rounding, old, new)
        if rounding in ("away", "up"):
            at = np.clip(at, 0, old - 1)
        first, second = (np.clip(end(at), 0, old - 1) for end in (np.floor, np.ceil))
        share = np.rint((at - first) * 2048) / 2048 if rounding == "up" else at - first
        return Taps(first.astype(np.int64), second.astype(np.int64), share.astype(FLOAT32))

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        sides = [(x.shape[axis], y.shape[axis]) for axis in (1, 2)]
        overshoots = any(self._positions("away", old, new)[-1] >= old for old, new in sides)
        applies = {"computed": self.computed, x.dtype.name: True, "past_edge": overshoots}
        rounding = book.rule(self.name, *holding(applies)).rounding
        rows, columns = (self._taps(rounding, old, new) for old, new in sides)
        step = Resample(y, x.shape, rows, columns, rounding)
        return Formula(step.compute) if rounding == "fused_weights" else on_bytes(step, x)
