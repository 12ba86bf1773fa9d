"""What is known of a tensor before anything runs."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowpcl.core.checks import Array, DType, Shape, Tensor
from lowpcl.core.values import QParams, with_params


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """`params` is None for float32, biases and indices. `data` is None unless it is a constant."""

    name: str
    shape: Shape
    dtype: DType
    params: QParams | None = None
    data: Array | None = field(default=None, repr=False)
    packed: bool = False  # whether its file holds these int8 values in four bits each

    def __post_init__(self) -> None:
        # Plans keep what they derive from a constant, and nobody can write to an array of bytes.
        if self.data is not None:
            given = np.asarray(self.data)
            frozen = np.frombuffer(given.tobytes(), given.dtype).reshape(given.shape)
            object.__setattr__(self, "data", frozen)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built anew, so that its data is read-only too."""
        return TensorInfo, (self.name, self.shape, self.dtype, self.params, self.data, self.packed)

    @staticmethod
    def of(shape: Shape, kind: QParams | DType) -> "TensorInfo":
        """A tensor without a name: quantized, or of a plain type."""
        if isinstance(kind, QParams):
            return TensorInfo("", tuple(shape), kind.dtype, kind)
        return TensorInfo("", tuple(shape), kind)

    @property
    def kind(self) -> QParams | DType:
        return self.params or self.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def scale(self) -> np.float32:
        """This and `zero_point` are for tensors that `check_quantized` has passed."""
        assert self.params
        return np.float32(np.ravel(self.params.scale)[0])

    @property
    def zero_point(self) -> int:
        assert self.params
        return int(np.ravel(self.params.zero_point)[:1].sum())  # an empty tensor may have none

    @property
    def per_tensor(self) -> QParams:
        return QParams(self.scale, self.zero_point, self.dtype)

    def holding(self, values: Tensor) -> Any:
        """`values` as users get them: a QArray, if this tensor has parameters."""
        return values if self.params is None else with_params(values, self.params)
