"""Strided views of device buffers. They cost far less host time than pyopencl arrays."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

from lowpcl.core.checks import INT32, DType, Shape

_Index: TypeAlias = slice | tuple[slice | EllipsisType, ...]
_pack_layout = struct.Struct("3q").pack


def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


@dataclass(slots=True)
class View:
    """Offset and strides count elements. An empty view may have no buffer."""

    buffer: Any
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        dims = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in dims)

    @property
    def has_adjacent_columns(self) -> bool:
        return not self.shape or self.strides[-1] == 1 or self.shape[-1] == 1

    def restride(self, shape: Sequence[int], strides: Sequence[int], move: int = 0) -> "View":
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + move)

    def reshape(self, shape: Shape) -> "View":
        """For dense views only."""
        return self.restride(shape, dense_strides(shape))

    def transpose(self, *axes: int) -> "View":
        return self.restride([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def slice(self, axis: int, start: int | None, stop: int | None = None, step: int = 1) -> "View":
        kept = range(self.shape[axis])[start:stop:step]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(kept), strides[axis] * step
        return self.restride(shape, strides, kept.start * self.strides[axis])

    def __getitem__(self, where: _Index) -> "View":
        """Slices as in numpy."""
        view, parts = self, where if isinstance(where, tuple) else (where,)
        for number, part in enumerate(parts):
            if part is not ...:
                axis = number - len(parts) if ... in parts[:number] else number
                view = view.slice(axis, part.start, part.stop, part.step or 1)
        return view

    def in_runs(self, run: int) -> "View":
        """With its last axes, which must be evenly spaced, merged into one of `run` elements."""
        first = next(a for a in range(len(self.shape)) if math.prod(self.shape[a:]) == run)
        steps = [step for size, step in zip(self.shape, self.strides, strict=True) if size > 1]
        return self.restride((*self.shape[:first], run), (*self.strides[:first], steps[-1]))

    def halves(self) -> "View":
        """Each int64 as two int32, along a new last axis."""
        strides = (*(2 * step for step in self.strides), 1)
        return View(self.buffer, INT32, (*self.shape, 2), strides, 2 * self.offset)

    def with_axis(self, before: int) -> "View":
        """With an axis of size 1 that has `before` axes after it."""
        at = len(self.shape) - before
        return self.restride(
            (*self.shape[:at], 1, *self.shape[at:]), (*self.strides[:at], 1, *self.strides[at:])
        )

    def broadcast_to(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        kept = (s if size != 1 else 0 for size, s in zip(self.shape, self.strides, strict=True))
        return self.restride(shape, (*[0] * (len(shape) - len(self.shape)), *kept))

    def matrix_args(self) -> tuple[Any, bytes]:
        """A [batch, rows, columns] view as the pointer and the Layout of kernels/vectors.h."""
        return self.buffer, _pack_layout(self.offset, self.strides[1], self.strides[0])


def pieces(views: Sequence[View], outer: Shape, rank: int) -> Iterator[list[View]]:
    """Cover the leading axes `outer` of all views in launches that each see `rank` of them.

    Axes are merged wherever every view allows it, so there is nearly always a single piece. In
    each, the views have 1 to `rank` leading axes, and then their own remaining ones.
    """
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis, size in enumerate(outer):
        if size == 1:
            continue
        strides = [view.strides[axis] for view in views]
        if sizes and steps[-1] == [size * stride for stride in strides]:
            size *= sizes.pop()
            steps.pop()
        sizes.append(size)
        steps.append(strides)
    if not sizes:
        sizes, steps = [1], [[0] * len(views)]
    inner = len(outer)
    for index in itertools.product(*map(range, sizes[:-rank])):
        yield [
            view.restride(
                (*sizes[-rank:], *view.shape[inner:]),
                (*(step[v] for step in steps[-rank:]), *view.strides[inner:]),
                sum(i * step[v] for i, step in zip(index, steps, strict=False)),
            )
            for v, view in enumerate(views)
        ]


def matrix_batches(batch: Shape, *matrices: View) -> Iterator[list[View]]:
    """The matrices broadcast to `batch`, as [batch, rows, columns] views for one launch each."""
    return pieces([x.broadcast_to(batch + x.shape[-2:]) for x in matrices], batch, 1)
