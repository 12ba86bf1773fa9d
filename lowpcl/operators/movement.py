"""Operators that only move stored values. `to` says what they then stand for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..core import checks
from ..core.checks import FLOAT32, INT32_MAX, QUANTIZED_TYPES, UINT8, Array, DType, Shape
from ..core.fixed_point import round_away
from ..core.operands import LAYOUTS, check_image, check_quantized, check_to, decode, saturate
from ..core.presets import TFLITE, Rule, Rulebook, define_rules
from ..core.tensors import TensorInfo
from ..core.values import QParams, check_axis
from ..core.windows import Padding, Pair, as_padding, as_pair
from .base import Operator
from .steps import Copies, Copy, Reshaped, Step, Strided, elementwise


def moved(x: TensorInfo, shape: Sequence[int], to: QParams | None) -> TensorInfo:
    """The result of moving the values of x, of any type."""
    if x.params is None:
        return TensorInfo.of(tuple(shape), x.dtype)
    given = check_quantized("x", x, QUANTIZED_TYPES)
    return TensorInfo.of(tuple(shape), check_to(to, given, (x.dtype,)))


def along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def _spread(y: TensorInfo, widths: Sequence[Pair], strides: Sequence[int]) -> Step:
    """Values go `strides` apart and `widths` from the edges, amid the zero point."""
    axes = zip(y.shape, widths, strides, strict=True)
    where = tuple(slice(before, size - after, step) for size, (before, after), step in axes)
    fill = np.array(y.zero_point if y.params else 0, y.dtype)

    def copies(y: Strided, x: Strided) -> Iterator[Copy]:
        yield Copy(y, fill)
        yield Copy(y[where] if where else y, x)

    return Copies(y, copies)


def _shuffle(y: TensorInfo, split: Shape, order: Shape) -> Step:
    """y = x.reshape(split).transpose(order).reshape(y.shape)"""

    def copies(y: Strided, x: Strided) -> Iterator[Copy]:
        source = x.reshape(split).transpose(*order)
        yield Copy(y.reshape(source.shape), source)

    return Copies(y, copies)


@dataclass(frozen=True)
class Reshape(Operator):
    """One size in `shape` may be -1, which stands for all that is left."""

    name = "reshape"
    refused: ClassVar[dict[str, tuple[DType, ...]]] = {}
    shape: Shape

    def __post_init__(self) -> None:
        self._set(shape=checks.as_sizes("shape", self.shape, -1))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        rest = x.size // max(math.prod(size for size in self.shape if size != -1), 1)
        shape = [rest if size == -1 else size for size in self.shape]
        if math.prod(shape) != x.size or self.shape.count(-1) > 1:
            raise ValueError(
                f"x has shape {x.shape}, whose elements do not make shape {self.shape}"
            )
        return moved(x, shape, to)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return False

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return Reshaped(y.shape)


@dataclass(frozen=True)
class Pad(Operator):
    """`widths` is (before, after) for each axis, or for all of them, as in numpy."""

    name = "pad"
    widths: int | Pair | tuple[Pair, ...]

    def __post_init__(self) -> None:
        pairs = checks.as_integers("widths", self.widths, 0, INT32_MAX)
        if pairs.ndim > 2 or pairs.shape[-1:] not in ((), (2,)):
            raise ValueError(f"widths is {self.widths!r}; pass (before, after) for each axis")
        rows = np.broadcast_to(pairs, pairs.shape or 2).reshape(-1, 2)
        self._set(widths=tuple(map(tuple, rows.tolist())))

    def pairs(self, x: TensorInfo) -> list[Pair]:
        rank = len(x.shape)
        if np.size(self.widths) not in (2, 2 * rank):
            raise ValueError(
                f"widths is {self.widths}; pass (before, after) for each of {rank} axes"
            )
        rows = np.broadcast_to(np.reshape(self.widths, (-1, 2)), (rank, 2))
        return [(before, after) for before, after in rows.tolist()]

    def spelled_out(self, x: TensorInfo) -> dict[str, object]:
        return {"widths": self.pairs(x)}

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        return moved(x, [n + sum(ends) for n, ends in zip(x.shape, self.pairs(x), strict=True)], to)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return any(self.pairs(x)[0])

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return _spread(y, self.pairs(x), [1] * len(x.shape))


define_rules(
    "concatenation",
    ("away", "even"),
    {**dict.fromkeys(TFLITE, Rule("away")), "onnxruntime": Rule("even")},
)


def _rescaled(book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
    """In float32. TFLite scales the value and the zero point apart."""
    rounding = book.rule("concatenation", x.dtype.name).rounding
    if rounding == "away" and x.dtype != UINT8:
        book.caveats.append(
            f"{book.preset.name} would refuse to concatenate {x.dtype} tensors with different "
            "parameters; lowpcl rescales them as it does uint8"
        )

    def formula(q: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            ratio = x.scale * (np.float32(1) / y.scale)
            away = round_away(q.astype(FLOAT32) * ratio + np.float32(-x.zero_point) * ratio)
            even = np.rint(decode(q, x.per_tensor) / y.scale)
        return saturate(np.nan_to_num(away if rounding == "away" else even) + y.zero_point, y.dtype)

    return elementwise(formula, x)


@dataclass(frozen=True)
class Concatenation(Operator):
    """An operand whose parameters differ from the result's is rescaled."""

    name = "concatenation"
    axis: int = -1

    def infer(self, first: TensorInfo, *others: TensorInfo, to: QParams | None) -> TensorInfo:
        axis, shape = check_axis(self.axis, first.shape), list(first.shape)
        for x in others:
            shape[axis] = x.shape[axis] if len(x.shape) == len(shape) else -1
            if x.shape != tuple(shape) or moved(x, (), to or first.params).dtype != first.dtype:
                raise ValueError(
                    f"the operands are {first.dtype} {first.shape} and {x.dtype} {x.shape}; "
                    f"let them differ only along axis {axis}"
                )
        shape[axis] = sum(x.shape[axis] for x in (first, *others))
        return moved(first, shape, to)

    def mixes_samples(self, y: TensorInfo, *operands: TensorInfo) -> bool:
        tall_constant = any(x.data is not None and x.shape[0] > 1 for x in operands)
        return tall_constant or check_axis(self.axis, y.shape) == 0

    def plan(self, book: Rulebook, y: TensorInfo, *operands: TensorInfo) -> Step:
        axis = check_axis(self.axis, y.shape)
        steps = [
            _rescaled(book, y, x) if x.params and x.per_tensor != y.params else None
            for x in operands
        ]

        def copies(y: Strided, *operands: Strided) -> Iterator[Copy]:
            start = 0
            for x, through in zip(operands, steps, strict=True):
                yield Copy(y[along(axis, start, start + x.shape[axis])], x, through)
                start += x.shape[axis]

        return Copies(y, copies)


@dataclass(frozen=True)
class Upsample(Operator):
    """Sets the pixels of an image `stride` apart."""

    stride: int | Pair
    padding: Padding = 0
    layout: str = "NHWC"

    def __post_init__(self) -> None:
        checks.check_choice("layout", self.layout, LAYOUTS)
        self._set(stride=as_pair("stride", self.stride), padding=as_padding(self.padding))

    def _by_axis(self) -> tuple[list[Pair], list[int]]:
        widths = dict(zip("HW", as_padding(self.padding), strict=True))
        strides = dict(zip("HW", as_pair("stride", self.stride), strict=True))
        return [widths.get(a, (0, 0)) for a in self.layout], [
            strides.get(a, 1) for a in self.layout
        ]

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_image(x, self.layout)
        axes = zip(x.shape, *self._by_axis(), strict=True)
        return moved(x, [max((n - 1) * step + 1, 0) + sum(ends) for n, ends, step in axes], to)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return _spread(y, *self._by_axis())


@dataclass(frozen=True)
class DepthToSpace(Operator):
    """Spreads each pixel's channels over a square, in ONNX's DCR order."""

    block: int
    layout: str = "NHWC"

    def __post_init__(self) -> None:
        checks.check_choice("layout", self.layout, LAYOUTS)
        self._set(block=checks.as_integer("block", self.block, 1))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_image(x, self.layout)
        (n, h, w, depth), b = (x.shape[self.layout.index(axis)] for axis in "NHWC"), self.block
        if depth % (b * b):
            raise ValueError(
                f"block is {b}, but x has {depth} channels; its square must divide them"
            )
        sizes = {"N": n, "H": h * b, "W": w * b, "C": depth // (b * b)}
        return moved(x, [sizes[axis] for axis in self.layout], to)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        (n, h, w, _), b = (x.shape[self.layout.index(axis)] for axis in "NHWC"), self.block
        if self.layout == "NHWC":
            return _shuffle(y, (n, h, w, b, b, y.shape[3]), (0, 1, 3, 2, 4, 5))
        return _shuffle(y, (n, b, b, y.shape[1], h, w), (0, 3, 4, 1, 5, 2))


@dataclass(frozen=True)
class ConvertFcWeights(Operator):
    """Reorders the rows of [C * H * W, outputs] weights for inputs in the other layout."""

    chw: Shape
    trained_layout: str

    def __post_init__(self) -> None:
        checks.check_choice("trained_layout", self.trained_layout, LAYOUTS)
        self._set(chw=checks.as_sizes("chw", self.chw, 0))

    def infer(self, w: TensorInfo, *, to: QParams | None) -> TensorInfo:
        if len(self.chw) != 3 or len(w.shape) != 2 or w.shape[0] != math.prod(self.chw):
            raise ValueError(
                f"chw is {self.chw} and w has shape {w.shape}; make w (C * H * W, outputs)"
            )
        if w.params and w.params.axis in (0, -2):
            raise ValueError(
                "w has parameters per row; give it one set, or one per output (axis 1)"
            )
        return w

    def plan(self, book: Rulebook, y: TensorInfo, w: TensorInfo) -> Step:
        c, pixels = self.chw[0], self.chw[1] * self.chw[2]
        rows = (c, pixels) if self.trained_layout == "NCHW" else (pixels, c)
        return _shuffle(y, (*rows, w.shape[1]), (1, 0, 2))
