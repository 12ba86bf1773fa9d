"""Operators that join tensors along an axis, or cut one apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, UINT8, Array, Shape
from lowpcl.core.fixed_point import fma, round_away
from lowpcl.core.scaling import saturate
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams, check_axis
from lowpcl.tools.networks.operators.base import Operator, several
from lowpcl.tools.networks.operators.elementwise.pointwise import through_reals
from lowpcl.tools.networks.operators.operands import as_one_integer, as_sizes
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Copies, Copy, Strided, elementwise
from lowpcl.tools.networks.tensors import TensorInfo

from .movement import moved

MOST_PARTS = 4096


def _stretches(whole: Strided, axis: int, sizes: Sequence[int]) -> Iterator[Strided]:
    for end, size in zip(accumulate(sizes), sizes, strict=True):
        yield whole[(*[slice(None)] * axis, slice(end - size, end))]


def _with_axis(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis:])


def _rescaled(book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step | None:
    """In float32. TFLite scales the value and the zero point apart."""
    rounding = book.rule("concatenation", x.dtype.name).rounding
    if rounding == "unscaled":
        return None
    if rounding == "even":
        return elementwise(through_reals(np.asarray, y, x), x)
    if x.dtype != UINT8:
        book.refusals.append(f"it joins {x.dtype} tensors only if their parameters are the same")

    def formula(q: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            ratio = x.scale * (np.float32(1) / y.scale)
            real, offset = q.astype(FLOAT32), np.float32(-x.zero_point) * ratio
            steps = fma(real, ratio, offset) if rounding == "away_fused" else real * ratio + offset
        return saturate(round_away(np.nan_to_num(steps)) + y.zero_point, y.dtype)

    return elementwise(formula, x)


class _Joining(Operator):
    axis: int

    def mixes_samples(self, y: TensorInfo, *operands: TensorInfo) -> bool:
        tall_constant = any(x.data is not None and x.shape[0] > 1 for x in operands)
        return tall_constant or check_axis(self.axis, y.shape) == 0


@dataclass(frozen=True)
class Concatenation(_Joining):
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

    def plan(self, book: Rulebook, y: TensorInfo, *operands: TensorInfo) -> Step:
        axis = check_axis(self.axis, y.shape)
        steps = [
            _rescaled(book, y, x) if x.params and x.per_tensor != y.params else None
            for x in operands
        ]

        def copies(y: Strided, *operands: Strided) -> Iterator[Copy]:
            targets = _stretches(y, axis, [x.shape[axis] for x in operands])
            return map(Copy, targets, operands, steps)

        return Copies(y, copies)


@dataclass(frozen=True)
class Pack(_Joining):
    """Stacks tensors of one shape along a new axis."""

    name = "pack"
    axis: int = 0

    def infer(self, first: TensorInfo, *others: TensorInfo, to: QParams | None) -> TensorInfo:
        if any((x.shape, x.dtype) != (first.shape, first.dtype) for x in others):
            raise ValueError(f"the operands differ; make them all {first.dtype} {first.shape}")
        axis = check_axis(self.axis, (*first.shape, 1))
        return moved(first, _with_axis(first.shape, axis, 1 + len(others)), to)

    def plan(self, book: Rulebook, y: TensorInfo, *operands: TensorInfo) -> Step:
        axis = check_axis(self.axis, y.shape)

        def copies(y: Strided, *operands: Strided) -> Iterator[Copy]:
            sources = (x.reshape(_with_axis(x.shape, axis, 1)) for x in operands)
            return map(Copy, _stretches(y, axis, [1] * len(operands)), sources)

        return Copies(y, copies)


class _Cut(Operator):
    """Cuts x into stretches along `axis`, each a result."""

    axis: int

    def lengths(self, whole: int) -> Sequence[int]:
        raise NotImplementedError

    def shape(self, x: TensorInfo, axis: int, length: int) -> Shape:
        return (*x.shape[:axis], length, *x.shape[axis + 1 :])

    def infer(self, x: TensorInfo, *, to: QParams | None) -> tuple[TensorInfo, ...]:
        axis = check_axis(self.axis, x.shape)
        lengths = self.lengths(x.shape[axis])
        if sum(lengths) != x.shape[axis] or min(lengths) < 1:
            raise ValueError(f"x has shape {x.shape}, which {self} does not cut into whole parts")
        return tuple(moved(x, self.shape(x, axis, length), to) for length in lengths)

    def mixes_samples(self, y: TensorInfo | tuple[TensorInfo, ...], x: TensorInfo) -> bool:
        return check_axis(self.axis, x.shape) == 0

    def plan(self, book: Rulebook, y: TensorInfo | tuple[TensorInfo, ...], x: TensorInfo) -> Step:
        axis = check_axis(self.axis, x.shape)

        def copies(y: Strided | tuple[Strided, ...], whole: Strided) -> Iterator[Copy]:
            sources = _stretches(whole, axis, self.lengths(x.shape[axis]))
            for target, source in zip(several(y), sources, strict=True):
                yield Copy(target.reshape(source.shape), source)

        return Copies(y, copies)


@dataclass(frozen=True)
class EqualSplit(_Cut):
    """Into `count` equal parts."""

    name = "split"
    count: int
    axis: int = -1

    def __post_init__(self) -> None:
        count = checks.as_integer("count", self.count, 1, MOST_PARTS)
        self._set(count=count, axis=as_one_integer("axis", self.axis))

    def lengths(self, whole: int) -> Sequence[int]:
        return [whole // self.count] * self.count


@dataclass(frozen=True)
class SplitV(_Cut):
    """Into parts of these `sizes`, of which one may be -1 for all that is left."""

    name = "split_v"
    sizes: tuple[int, ...]
    axis: int = -1

    def __post_init__(self) -> None:
        sizes = as_sizes("sizes", self.sizes, -1)
        checks.as_integer("the number of sizes", len(sizes), 1, MOST_PARTS)
        self._set(sizes=sizes, axis=as_one_integer("axis", self.axis))

    def lengths(self, whole: int) -> Sequence[int]:
        rest = whole - sum(size for size in self.sizes if size != -1)
        return [rest if size == -1 else size for size in self.sizes]


@dataclass(frozen=True)
class Unpack(_Cut):
    """A result for each index along `axis`, without that axis."""

    name = "unpack"
    axis: int = 0

    def lengths(self, whole: int) -> Sequence[int]:
        return [1] * checks.as_integer("the size of that axis", whole, 1, MOST_PARTS)

    def shape(self, x: TensorInfo, axis: int, length: int) -> Shape:
        return (*x.shape[:axis], *x.shape[axis + 1 :])
