"""Pooling and resizing of float32 images."""

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.operands import check_image
from lowpcl.tools.networks.operators.reducing.reductions import Pool2D
from lowpcl.tools.networks.operators.resizing.resize import HALF, Resize
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.tensors import TensorInfo

from .products import activated


class FloatPool2D(Pool2D):
    """Padding does not count."""

    name = "float_pool2d"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        checks.as_dtype("the dtype of x", x.dtype, (FLOAT32,))
        check_image(x)
        return TensorInfo.of((x.shape[0], *self.window(x).out, x.shape[3]), FLOAT32)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        window = self.window(x)
        if self.kind == "average":
            book.rule("float_function", "sum")

        def pool(images: Array) -> Array:
            pooled = images.astype(np.float64)
            for side in (0, 1):  # rows, then columns
                lines, size = np.moveaxis(pooled, side + 1, 0), window.size[side]
                parts = [lines[max(start, 0) : start + size] for start in window.starts(side)]
                pooled = np.stack(
                    [part.max(0) if self.kind == "max" else part.mean(0) for part in parts],
                    side + 1,
                )
            return activated(pooled, self.activation)

        return Formula(pool)


class FloatResizeBilinear(Resize):
    name = "float_resize_bilinear"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        checks.as_dtype("the dtype of x", x.dtype, (FLOAT32,))
        if self.align_corners and self.half_pixel_centers:
            raise ValueError("align_corners and half_pixel_centers are both set; choose one")
        return super().infer(x, to=to)

    def _stretched(self, images: Array, axis: int, new: int) -> Array:
        old = images.shape[axis]
        at = self.centres(old, new)
        if self.half_pixel_centers:
            at = at - HALF
        at = np.clip(at, 0, old - 1)
        first, second = (images.take(end(at).astype(int), axis) for end in (np.floor, np.ceil))
        share = np.expand_dims(at % 1, tuple(range(1, 4 - axis)))
        return np.asarray(first + (second - first) * share)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        book.rule("float_function", "sum")

        def resize(images: Array) -> Array:
            taller = self._stretched(images.astype(np.float64), 1, y.shape[1])
            return activated(self._stretched(taller, 2, y.shape[2]), None)

        return Formula(resize)
