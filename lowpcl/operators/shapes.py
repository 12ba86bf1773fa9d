"""What converters use to work out shapes. With constant operands, a reader folds these away."""

from dataclasses import dataclass

import numpy as np

from ..core import checks
from ..core.checks import INT32, INT64
from ..core.presets import Rulebook
from ..core.tensors import TensorInfo
from ..core.values import QParams, check_axis
from .base import Operator
from .steps import Formula, Step


@dataclass(frozen=True)
class ReduceProd(Operator):
    name = "reduce_prod"
    axis: int | tuple[int, ...]
    keepdims: bool = False

    def __post_init__(self) -> None:
        self._set(axis=checks.as_sizes("axis", self.axis))

    def axes(self, x: TensorInfo) -> tuple[int, ...]:
        return tuple({check_axis(axis, x.shape) for axis in np.ravel(self.axis)})

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        checks.as_dtype("the dtype of x", x.dtype, (INT32, INT64))
        sizes = [1 if axis in self.axes(x) else n for axis, n in enumerate(x.shape)]
        kept = [n for axis, n in enumerate(x.shape) if axis not in self.axes(x)]
        return TensorInfo.of(tuple(sizes if self.keepdims else kept), x.dtype)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return Formula(lambda values: np.reshape(values.prod(self.axes(x), y.dtype), y.shape))
