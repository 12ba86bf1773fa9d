"""The two operators that converters put around a convolution to dilate it."""

import math
from dataclasses import dataclass

import numpy as np

from lowpcl.core.checks import Shape
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator, holding
from lowpcl.tools.networks.operators.operands import as_sizes
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Copies, Copy
from lowpcl.tools.networks.operators.weighted.transposed_and_batched import After
from lowpcl.tools.networks.operators.windows import Pair
from lowpcl.tools.networks.tensors import TensorInfo

from .movement import moved, shuffle, spread


@dataclass(frozen=True)
class SpaceToBatch(Operator):
    """Pads the axes between the first and the last by `widths`, and cuts them into blocks.

    The values at one place in each block make an image, and these are stacked along the first axis.
    """

    name = "space_to_batch"
    block: Shape
    widths: tuple[Pair, ...]

    def __post_init__(self) -> None:
        block = as_sizes("block", self.block, 1)
        ends = as_sizes("widths", self.widths, 0)
        if len(block) not in (1, 2) or len(ends) != 2 * len(block):
            raise ValueError(
                f"block is {block} and widths {self.widths}; pass a size and (before, after) "
                "for each of one or two axes"
            )
        self._set(block=block, widths=tuple(zip(ends[::2], ends[1::2], strict=True)))

    def _axes(self, x: TensorInfo) -> list[tuple[int, int, int]]:
        """The size, block and sum of widths of each inner axis."""
        if len(x.shape) != len(self.block) + 2:
            raise ValueError(f"x has shape {x.shape}; give it {len(self.block) + 2} axes")
        return list(zip(x.shape[1:-1], self.block, map(sum, self.widths), strict=True))

    def _cut(self, whole: Shape) -> tuple[Shape, Shape]:
        """`whole` as [N, rows, block, columns, block, C], and the order that puts blocks first."""
        inner = [(n // block, block) for n, block in zip(whole[1:-1], self.block, strict=True)]
        order = (2, 4, 0, 1, 3, 5) if len(inner) == 2 else (2, 0, 1, 3)
        return (whole[0], *np.ravel(inner).tolist(), whole[-1]), order

    def _padded(self, x: TensorInfo) -> TensorInfo:
        sizes = (size + added for size, _, added in self._axes(x))
        return TensorInfo.of((x.shape[0], *sizes, x.shape[-1]), x.kind)

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        if any((size + added) % block for size, block, added in self._axes(x)):
            raise ValueError(f"x has shape {x.shape}; pad it to whole blocks of {self.block}")
        sizes = [(size + added) // block for size, block, added in self._axes(x)]
        return moved(x, (x.shape[0] * math.prod(self.block), *sizes, x.shape[-1]), to)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        whole = self._padded(x)
        cases = holding({"padded": np.any(self.widths), x.dtype.name: True})
        if book.rule(self.name, *cases).rounding == "stored_zero":
            whole = TensorInfo.of(whole.shape, whole.dtype)
        padding = spread(whole, [(0, 0), *self.widths, (0, 0)], [1] * len(x.shape))
        return After({0: padding}, shuffle(y, *self._cut(whole.shape)))


class BatchToSpace(SpaceToBatch):
    """The inverse, which crops by `widths`."""

    name = "batch_to_space"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        sizes = [size * block - cropped for size, block, cropped in self._axes(x)]
        images, rest = divmod(x.shape[0], math.prod(self.block))
        if rest:
            raise ValueError(f"x has shape {x.shape}; give it an image for each of {self.block}")
        return moved(x, (images, *sizes, x.shape[-1]), to)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        whole = self._padded(y)
        split, order = self._cut(whole.shape)
        joining = shuffle(whole, tuple(np.take(split, order).tolist()), tuple(np.argsort(order)))
        inner = zip(self.widths, y.shape[1:-1], strict=True)
        kept = (slice(None), *(slice(before, before + size) for (before, _), size in inner))
        return After({0: joining}, Copies(y, lambda y, x: [Copy(y, x[kept])]))
