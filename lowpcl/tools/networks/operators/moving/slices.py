"""Operators that take evenly spaced indices along each axis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.operands import as_sizes
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Copies, Copy, Strided
from lowpcl.tools.networks.tensors import TensorInfo

from .movement import moved


class _Selection(Operator):
    def select(self, x: TensorInfo) -> tuple[list[range], list[int]]:
        """The indices along each axis of x, and the shape that the selection takes."""
        raise NotImplementedError

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        return moved(x, self.select(x)[1], to)

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        first = self.select(x)[0][0]
        return first.step != 1 or len(first) != x.shape[0]

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        first, *others = self.select(x)[0]
        if len(first) * math.prod(map(len, others)) != y.size:  # the options are for one sample
            first = range(x.shape[0])
        # A range that goes down to index 0 stops at -1, which a slice would count from the end.
        where = tuple(
            slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in [first, *others]
        )

        def copies(y: Strided, x: Strided) -> Iterator[Copy]:
            yield Copy(y.reshape(x[where].shape), x[where])

        return Copies(y, copies)


@dataclass(frozen=True)
class Slice(_Selection):
    """A `size` of -1 reaches to the end of its axis."""

    name = "slice"
    begin: tuple[int, ...]
    size: tuple[int, ...]

    def __post_init__(self) -> None:
        begin, size = (
            as_sizes("begin", self.begin, 0),
            as_sizes("size", self.size, -1),
        )
        self._set(begin=begin, size=size)

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        is_whole = len(self.begin) == len(self.size) == len(x.shape) > 0
        if not is_whole or any(r.stop > n for r, n in zip(self.select(x)[0], x.shape, strict=True)):
            raise ValueError(
                f"begin is {self.begin} and size {self.size}; "
                f"keep them within each axis of shape {x.shape}"
            )
        return super().infer(x, to=to)

    def select(self, x: TensorInfo) -> tuple[list[range], list[int]]:
        axes = zip(self.begin, self.size, x.shape, strict=True)
        taken = [range(begin, n if size == -1 else begin + size) for begin, size, n in axes]
        return taken, list(map(len, taken))


@dataclass(frozen=True)
class StridedSlice(_Selection):
    """numpy's x[begin:end:strides, ...]. Bit i of each mask changes the meaning of entry i."""

    name = "strided_slice"
    begin: tuple[int, ...]
    end: tuple[int, ...]
    strides: int | tuple[int, ...] = 1
    begin_mask: int = 0  # no begin
    end_mask: int = 0  # no end
    ellipsis_mask: int = 0  # ...
    new_axis_mask: int = 0  # None
    shrink_axis_mask: int = 0  # just the index `begin`
    offset: bool = False  # `end` counts from `begin`

    def __post_init__(self) -> None:
        begin, end, strides = (as_sizes(n, getattr(self, n)) for n in ("begin", "end", "strides"))
        strides *= len(begin) if isinstance(self.strides, int) else 1
        if not 0 < len(begin) == len(end) == len(strides) <= 16 or 0 in strides:
            raise ValueError(
                f"begin is {begin[:17]}, end {end[:17]} and strides {strides[:17]}; "
                "give each one number an axis, and no stride of 0"
            )
        self._set(begin=begin, end=end, strides=strides)

    def select(self, x: TensorInfo) -> tuple[list[range], list[int]]:
        entries = range(len(self.begin))
        axes_named = sum(not (self.ellipsis_mask | self.new_axis_mask) >> i & 1 for i in entries)
        if axes_named > len(x.shape) or not x.shape or self.ellipsis_mask.bit_count() > 1:
            raise ValueError(f"it indexes {axes_named} axes, but x has shape {x.shape}")
        taken: list[range] = []
        shape: list[int] = []

        def take_whole(count: int) -> None:
            shape.extend(sizes := x.shape[len(taken) : len(taken) + count])
            taken.extend(map(range, sizes))

        for i, stride in zip(entries, as_sizes("strides", self.strides), strict=True):
            if self.ellipsis_mask >> i & 1:
                take_whole(len(x.shape) - axes_named)
            elif self.new_axis_mask >> i & 1:
                shape.append(1)
            else:
                begin = None if self.begin_mask >> i & 1 else self.begin[i]
                end = None if self.end_mask >> i & 1 else self.end[i]
                if end is not None and self.offset:
                    end += self.begin[i]
                indices = range(x.shape[len(taken)])
                if self.shrink_axis_mask >> i & 1:
                    taken.append(indices[begin:][:1])
                    shape += [] if taken[-1] else [0]  # an index past the end selects nothing
                else:
                    taken.append(indices[begin:end:stride])
                    shape.append(len(taken[-1]))
        take_whole(len(x.shape))
        return taken, shape
