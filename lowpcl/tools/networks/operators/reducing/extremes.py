"""The largest and the smallest value, and where they are. All runtimes agree on these."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT32, INT64, Array
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams, check_axis
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.moving.movement import moved
from lowpcl.tools.networks.operators.operands import as_sizes
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import on_bytes
from lowpcl.tools.networks.tensors import TensorInfo

from .reductions import Reduction


@dataclass(frozen=True)
class Extreme(Step):
    """The largest or smallest stored value over `axes`, or its first position along one."""

    y: TensorInfo
    axes: tuple[int, ...]
    largest: bool
    position: bool = False

    def compute(self, x: Array) -> Array:
        if self.position:
            found = (x.argmax if self.largest else x.argmin)(self.axes[0])
        else:
            found = (x.max if self.largest else x.min)(self.axes)
        return np.asarray(found, self.y.dtype, order="C").reshape(self.y.shape)


class ReduceMax(Reduction):
    name = "reduce_max"
    largest: ClassVar[bool] = True

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        return moved(x, self.reduced(x), to)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return on_bytes(Extreme(y, self.axes(x), self.largest), x)


class ReduceMin(ReduceMax):
    name = "reduce_min"
    largest = False


@dataclass(frozen=True)
class ArgMax(Operator):
    name = "arg_max"
    largest: ClassVar[bool] = True
    axis: int = -1
    dtype: str = "int32"

    def __post_init__(self) -> None:
        axes = as_sizes("axis", self.axis)  # a file may hold it as a vector
        if len(axes) != 1:
            raise ValueError(f"axis is {self.axis}; pass one axis")
        self._set(axis=axes[0], dtype=checks.as_dtype("dtype", self.dtype, (INT32, INT64)).name)

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        axis = check_axis(self.axis, x.shape)
        return TensorInfo.of((*x.shape[:axis], *x.shape[axis + 1 :]), np.dtype(self.dtype))

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return check_axis(self.axis, x.shape) == 0

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return on_bytes(Extreme(y, (check_axis(self.axis, x.shape),), self.largest, True), x)


class ArgMin(ArgMax):
    name = "arg_min"
    largest = False
