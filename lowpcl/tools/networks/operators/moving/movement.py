"""Operators that only move stored values. `to` says what they then stand for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT32_MAX, QUANTIZED_TYPES, Array, Shape
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams, check_axis
from lowpcl.tools.networks.operators.base import Operator, broadcasts_samples
from lowpcl.tools.networks.operators.operands import (
    as_one_integer,
    as_sizes,
    check_quantized,
    check_rank,
    check_to,
)
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Copies, Copy, Reshaped, Strided
from lowpcl.tools.networks.operators.windows import Pair
from lowpcl.tools.networks.tensors import TensorInfo


def moved(x: TensorInfo, shape: Sequence[int], to: QParams | None) -> TensorInfo:
    """The result of moving the values of x, of any type."""
    if x.params is None:
        return TensorInfo.of(tuple(shape), x.dtype)
    given = check_quantized("x", x, QUANTIZED_TYPES)
    return TensorInfo.of(tuple(shape), check_to(to, given, (x.dtype,)))


def spread(y: TensorInfo, widths: Sequence[Pair], strides: Sequence[int]) -> Copies:
    """Values go `strides` apart and `widths` from the edges, amid a `fill` or the zero point."""
    axes = zip(y.shape, widths, strides, strict=True)
    where = tuple(slice(before, size - after, step) for size, (before, after), step in axes)
    zero = np.array(y.zero_point if y.params else 0, y.dtype)

    def copies(y: Strided, x: Strided, fill: Strided | Array = zero) -> Iterator[Copy]:
        yield Copy(y, fill.reshape(()))
        yield Copy(y[where] if where else y, x)

    return Copies(y, copies)


def shuffle(y: TensorInfo, split: Shape, order: Shape) -> Copies:
    """y = x.reshape(split).transpose(order).reshape(y.shape)"""

    def copies(y: Strided, x: Strided) -> Iterator[Copy]:
        source = x.reshape(split).transpose(*order)
        yield Copy(y.reshape(source.shape), source)

    return Copies(y, copies)


class _Reshaping(Operator):
    by_sample = True

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return Reshaped(y.shape)


@dataclass(frozen=True)
class Reshape(_Reshaping):
    """One size in `shape` may be -1, which stands for all that is left."""

    name = "reshape"
    shape: Shape

    def __post_init__(self) -> None:
        self._set(shape=as_sizes("shape", self.shape, -1))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        rest = x.size // max(math.prod(size for size in self.shape if size != -1), 1)
        shape = [rest if size == -1 else size for size in self.shape]
        if math.prod(shape) != x.size or self.shape.count(-1) > 1:
            raise ValueError(
                f"x has shape {x.shape}, whose elements do not make shape {self.shape}"
            )
        return moved(x, shape, to)


@dataclass(frozen=True)
class Squeeze(_Reshaping):
    """Drops these axes of size 1, or all such axes."""

    name = "squeeze"
    axes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self._set(axes=as_sizes("axes", self.axes))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        ones = {axis for axis, size in enumerate(x.shape) if size == 1}
        dropped = {check_axis(axis, x.shape) for axis in self.axes} or ones
        if dropped - ones:
            raise ValueError(f"axes is {self.axes} and x has shape {x.shape}; name axes of size 1")
        return moved(x, [size for axis, size in enumerate(x.shape) if axis not in dropped], to)


@dataclass(frozen=True)
class ExpandDims(_Reshaping):
    name = "expand_dims"
    axis: int

    def __post_init__(self) -> None:
        self._set(axis=as_one_integer("axis", self.axis))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        axis = check_axis(self.axis, (*x.shape, 1))
        return moved(x, (*x.shape[:axis], 1, *x.shape[axis:]), to)


@dataclass(frozen=True)
class Transpose(Operator):
    name = "transpose"
    order: tuple[int, ...]

    def __post_init__(self) -> None:
        order = as_sizes("order", self.order)
        self._set(order=tuple(axis + len(order) if axis < 0 else axis for axis in order))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        if sorted(self.order) != list(range(len(x.shape))):
            raise ValueError(f"order is {self.order}; name each axis of shape {x.shape} once")
        return moved(x, [x.shape[axis] for axis in self.order], to)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return self.order[0] != 0

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return shuffle(y, x.shape, self.order)


@dataclass(frozen=True)
class Tile(Operator):
    name = "tile"
    multiples: tuple[int, ...]

    def __post_init__(self) -> None:
        self._set(multiples=as_sizes("multiples", self.multiples, 1))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        if len(self.multiples) != len(x.shape):
            raise ValueError(f"multiples is {self.multiples}; give one for each axis of {x.shape}")
        return moved(x, [m * n for m, n in zip(self.multiples, x.shape, strict=True)], to)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return self.multiples[0] != 1

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        """Each axis becomes two, the copy and the place within it, and x broadcasts."""
        copied = tuple(chain(*zip(self.multiples, x.shape, strict=True)))
        once = tuple(chain(*((1, size) for size in x.shape)))
        return Copies(y, lambda y, x: [Copy(y.reshape(copied), x.reshape(once))])


@dataclass(frozen=True)
class BroadcastTo(Operator):
    name = "broadcast_to"
    shape: Shape

    def __post_init__(self) -> None:
        self._set(shape=as_sizes("shape", self.shape, 1))

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        if checks.broadcast(x=x.shape, shape=self.shape) != self.shape:
            raise ValueError(f"x has shape {x.shape}, which is larger than shape {self.shape}")
        return moved(x, self.shape, to)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return broadcasts_samples(y, x)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return Copies(y, lambda y, x: [Copy(y, x)])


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

    def infer(
        self, x: TensorInfo, fill: TensorInfo | None = None, *, to: QParams | None
    ) -> TensorInfo:
        if fill is not None and (fill.size, fill.dtype) != (1, x.dtype):
            raise ValueError(f"fill is {fill.dtype} {fill.shape}; pass one value of {x.dtype}")
        return moved(x, [n + sum(ends) for n, ends in zip(x.shape, self.pairs(x), strict=True)], to)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo, *fill: TensorInfo) -> bool:
        return any(self.pairs(x)[0]) or any(value.data is None for value in fill)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo, *fill: TensorInfo) -> Step:
        return spread(y, self.pairs(x), [1] * len(x.shape))


class PadV2(Pad):
    """TFLite's name for a pad with a `fill`."""

    name = "pad_v2"


@dataclass(frozen=True)
class MirrorPad(Pad):
    """As numpy's mode "reflect", or "symmetric", which repeats the edge too."""

    name = "mirror_pad"
    symmetric: bool = False

    def spelled_out(self, x: TensorInfo) -> dict[str, object]:
        return {"widths": self.pairs(x), "symmetric": self.symmetric}

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:  # type: ignore[override]
        check_rank("x", x)
        sides = zip(x.shape, self.pairs(x), strict=True)
        skip = 0 if self.symmetric else 1
        if any(max(ends) > size - skip for size, ends in sides):
            raise ValueError(f"widths is {self.widths}, more than shape {x.shape} can mirror")
        return super().infer(x, to=to)

    def _parts(self, size: int, before: int, after: int) -> Iterator[tuple[slice, slice]]:
        """Along one axis: a stretch of the result, and the stretch of x that goes there."""
        skip = 0 if self.symmetric else 1
        yield slice(before, before + size), slice(None)
        if before:
            yield slice(before - 1, None, -1), slice(skip, skip + before)
        if after:
            yield slice(-1, -1 - after, -1), slice(size - skip - after, size - skip)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo, *unused: TensorInfo) -> Step:
        axes = [self._parts(n, *ends) for n, ends in zip(x.shape, self.pairs(x), strict=True)]
        boxes = [tuple(zip(*parts, strict=True)) for parts in product(*axes)]
        return Copies(y, lambda y, x: [Copy(y[target], x[source]) for target, source in boxes])
