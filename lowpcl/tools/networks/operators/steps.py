"""What an operator plans: a step, whose constants are all worked out.

`compute` is the step in numpy, and defines its bytes. The launchers have kernels for
each kind of step but Formula. The kinds that serve many families are here.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from lowpcl.core.checks import Array, DType, Shape
from lowpcl.core.steps import Function, Split, Step
from lowpcl.tools.networks.tensors import TensorInfo


@dataclass(frozen=True)
class Formula(Step):
    """Any function. It runs in numpy on every device."""

    function: Callable[..., Array | tuple[Array, ...]]

    def compute(self, *operands: Array) -> Array | tuple[Array, ...]:
        return self.function(*operands)


def on_bytes(step: Step, x: TensorInfo) -> Step:
    """A step whose kernels take bytes. Wider types run in numpy."""
    return step if x.dtype.itemsize == 1 else Formula(step.compute)


def _on_wide_values(function: Function, *operands: Array) -> Array:
    return function(*(x if x.dtype.kind == "f" else x.astype(np.int64) for x in operands))


@dataclass(frozen=True)
class Lookup(Step):
    """An element-wise function of 16 bits at most, so that a table can hold all its values."""

    functions: Split[Function]
    dtypes: tuple[DType, ...]

    def compute(self, *operands: Array) -> Array:
        return self.functions.apply(_on_wide_values, *operands)

    @cached_property
    def tables(self) -> Split[Array]:
        """An axis for each operand, indexed by its bits: an int8 -1 is at 255."""
        values = [np.arange(256**dtype.itemsize).astype(dtype) for dtype in self.dtypes]
        grid, split = np.meshgrid(*values, indexing="ij"), self.functions
        main, *leftover = (_on_wide_values(function, *grid) for _, function in split.parts())
        return Split(main, leftover[0] if leftover else None, split.run, split.grouped)


def elementwise(functions: Function | Split[Function], *operands: TensorInfo) -> Step:
    """The step of any element-wise operator. Operands broadcast."""
    split = functions if isinstance(functions, Split) else Split(functions)
    lookup = Lookup(split, tuple(x.dtype for x in operands))
    fits = sum(dtype.itemsize for dtype in lookup.dtypes) <= 2
    return lookup if fits else Formula(lookup.compute)


class Strided(Protocol):
    """What a numpy array and a view of a device's buffer can both do without moving a byte."""

    @property
    def shape(self) -> Shape: ...
    def __getitem__(self, where: tuple[slice, ...]) -> "Strided": ...
    def reshape(self, shape: Shape) -> "Strided": ...
    def transpose(self, *axes: int) -> "Strided": ...


class Copy(NamedTuple):
    """The source broadcasts to the target. It may be a constant, and may go `through` a step."""

    target: Strided
    source: Strided | Array
    through: Step | None = None


@dataclass(frozen=True)
class Copies(Step):
    """Moves data: copies(y, x, ...) names parts of the results, and where each comes from.

    Only whole tensors can be reshaped, so reshape before slicing or transposing.
    """

    y: TensorInfo | tuple[TensorInfo, ...]
    copies: Callable[..., Iterable[Copy]]

    def compute(self, *operands: Array) -> Array | tuple[Array, ...]:
        described: Sequence[TensorInfo] = self.y if isinstance(self.y, tuple) else [self.y]
        results = tuple(np.empty(y.shape, y.dtype) for y in described)
        y = results if isinstance(self.y, tuple) else results[0]
        copies: Iterable[Any] = self.copies(y, *operands)
        for target, source, through in copies:
            target[...] = source if through is None else through.compute(source)
        return y


@dataclass(frozen=True)
class Reshaped(Step):
    """The same bytes in another shape."""

    shape: Shape

    def compute(self, x: Array) -> Array:
        return x.reshape(self.shape)
