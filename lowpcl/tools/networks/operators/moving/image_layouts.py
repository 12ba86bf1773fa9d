"""Operators that move the pixels of an image, in either layout."""

import math
from dataclasses import dataclass
from typing import ClassVar

from lowpcl.core import checks
from lowpcl.core.checks import Shape
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.operands import LAYOUTS, as_sizes, check_image
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.windows import Padding, Pair, as_padding, as_pair
from lowpcl.tools.networks.tensors import TensorInfo

from .movement import moved, shuffle, spread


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
        return spread(y, *self._by_axis())


@dataclass(frozen=True)
class DepthToSpace(Operator):
    """Spreads each pixel's channels over a square, in ONNX's DCR order."""

    name = "depth_to_space"
    by_sample = True
    layout: ClassVar[str] = "NHWC"
    block: int

    def __post_init__(self) -> None:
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
            return shuffle(y, (n, h, w, b, b, y.shape[3]), (0, 1, 3, 2, 4, 5))
        return shuffle(y, (n, b, b, y.shape[1], h, w), (0, 3, 4, 1, 5, 2))


class PlanarDepthToSpace(DepthToSpace):
    layout = "NCHW"


class SpaceToDepth(DepthToSpace):
    """The inverse: each square of pixels becomes the channels of one."""

    name = "space_to_depth"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_image(x)
        (n, h, w, c), b = x.shape, self.block
        if h % b or w % b:
            raise ValueError(f"block is {b}, but x is {h} x {w} pixels; it must divide both")
        return moved(x, (n, h // b, w // b, b * b * c), to)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        (n, h, w, _), b = y.shape, self.block
        return shuffle(y, (n, h, b, w, b, x.shape[3]), (0, 1, 3, 2, 4, 5))


@dataclass(frozen=True)
class ConvertFcWeights(Operator):
    """Reorders the rows of [C * H * W, outputs] weights for inputs in the other layout."""

    chw: Shape
    trained_layout: str

    def __post_init__(self) -> None:
        checks.check_choice("trained_layout", self.trained_layout, LAYOUTS)
        self._set(chw=as_sizes("chw", self.chw, 0))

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
        return shuffle(y, (*rows, w.shape[1]), (1, 0, 2))
