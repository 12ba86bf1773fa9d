"""What element-wise operators share.

Quantized operands get a runtime's `formula`. Those with no scale, as in the float tail of a
network or in arithmetic on shapes, get the `plain` function itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT32, INT64, LIMITS, QUANTIZED_TYPES, Array, DType
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import ACTIVATIONS, check_activation, make_stage, saturate
from lowpcl.core.stages import FixedPoint, Stage, quantize_multiplier
from lowpcl.core.steps import Function, Split, Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator, broadcasts_samples
from lowpcl.tools.networks.operators.operands import check_quantized, check_to, decode
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula, elementwise
from lowpcl.tools.networks.tensors import TensorInfo

NUMBERS = (FLOAT32, INT32, INT64)


def in_float32(function: np.ufunc, x: Array) -> Array:
    """Rounded from float64, and so the same on every processor."""
    return np.asarray(function(x, dtype=np.float64), FLOAT32)


def rescaling(real: float | Array, rounding: str, y: TensorInfo) -> Function:
    """An output stage for y, short of its zero point and its saturation.

    A tensor that was always 0 in calibration gets an absurd scale. TFLite's kernels then shift
    by 32 bits or more, which x86 takes modulo 32.
    """
    if rounding == "double" and real >= 1:
        multiplier, shift = quantize_multiplier(real)
        stage: Stage = FixedPoint(multiplier, -(-shift % 32), dtype=INT32)
    else:
        stage = replace(make_stage(real, rounding, QParams(y.scale)), dtype=INT32)
    return lambda steps: apply_stage(steps, stage).astype(np.int64)


def centred(
    function: Function, y: TensorInfo, *operands: TensorInfo, limits: Sequence[int] = ()
) -> Function:
    """A formula from a function that knows nothing of zero points and saturation."""
    low, high = limits or LIMITS[y.dtype]

    def formula(*stored: Array) -> Array:
        steps = function(*(q - x.zero_point for q, x in zip(stored, operands, strict=True)))
        return np.asarray(np.clip(steps + y.zero_point, low, high), y.dtype)

    return formula


def through_reals(function: Function, y: TensorInfo, x: TensorInfo) -> Function:
    """The rounding "reals": dequantize, apply `function` in float32, quantize with ties to even."""

    def formula(q: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            steps = np.nan_to_num(function(decode(q, x.per_tensor)) / y.scale)
        return saturate(np.rint(steps) + y.zero_point, y.dtype)

    return formula


class Pointwise(Operator):
    quantized_types: ClassVar[tuple[DType, ...]] = QUANTIZED_TYPES
    plain_types: ClassVar[tuple[DType, ...]] = (FLOAT32,)
    float_case: ClassVar[str] = ""  # set if runtimes may approximate `plain`

    def plain(self, *operands: Any, **unused: Any) -> Array:
        raise NotImplementedError

    def formula(self, *operands: Any, **unused: Any) -> Function | Split[Function]:
        """formula(book, y, x, ...): the function from stored integers to stored integers."""
        raise NotImplementedError

    def usual(self, x: QParams) -> QParams:
        """The result's parameters, if none are given."""
        return x

    def _result(self, to: QParams | None, **operands: TensorInfo) -> TensorInfo:
        (name, first), *others = operands.items()
        shape = checks.broadcast(**{name: x.shape for name, x in operands.items()})
        for other, x in others:
            checks.as_dtype(f"the dtype of {other}", x.dtype, [first.dtype])
        if first.params is None and first.dtype in self.plain_types:
            return TensorInfo.of(shape, first.dtype)
        if not self.quantized_types:
            raise TypeError(
                f"{name} has dtype {first.dtype}; lowpcl has {self.name} only for "
                f"{checks.either(self.plain_types)} with no scale"
            )
        given = [check_quantized(name, x, self.quantized_types) for name, x in operands.items()]
        return TensorInfo.of(shape, check_to(to, self.usual(given[0]), (first.dtype,)))

    def mixes_samples(self, y: TensorInfo, *operands: TensorInfo) -> bool:
        return broadcasts_samples(y, *operands)

    def plan(self, book: Rulebook, y: TensorInfo, *operands: TensorInfo) -> Step:
        if y.params is not None:
            return elementwise(self.formula(book, y, *operands), *operands)
        if self.float_case:
            book.rule("float_function", self.float_case)

        def compute(*values: Array) -> Array:
            with np.errstate(all="ignore"):  # integers wrap, and floats become infinite or NaN
                return np.asarray(self.plain(*values)).astype(y.dtype, order="C")

        return Formula(compute)


class Unary(Pointwise):
    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        return self._result(to, x=x)


class Binary(Pointwise):
    """Shapes broadcast."""

    plain_types: ClassVar[tuple[DType, ...]] = NUMBERS

    def infer(self, a: TensorInfo, b: TensorInfo, *, to: QParams | None) -> TensorInfo:
        return self._result(to, a=a, b=b)


@dataclass(frozen=True)
class Activated(Binary):
    """With a fused activation."""

    activation: str | None = None

    def __post_init__(self) -> None:
        check_activation(self.activation)

    def _clamped(self, y: Array) -> Array:
        return y if self.activation is None else np.clip(y, *ACTIVATIONS[self.activation])
