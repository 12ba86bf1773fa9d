"""Operators on tensors with no scale, for a network's float layers and for arithmetic on shapes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT32, INT64, TENSOR_TYPES, Array
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.reducing.reductions import Reduction
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula, elementwise
from lowpcl.tools.networks.tensors import TensorInfo

from .pointwise import Activated, Binary, Unary, in_float32


def _divisor(b: Array) -> Array:
    if b.dtype.kind != "f":
        checks.require_all("b", b, b != 0, "integers cannot be divided by 0")
    return b


class Divide(Activated):
    """A quotient of integers is rounded toward zero."""

    name, quantized_types = "divide", ()

    def plain(self, a: Array, b: Array) -> Array:
        return self._clamped(a / b if a.dtype.kind == "f" else (a - np.fmod(a, _divisor(b))) // b)


class FloorDivide(Binary):
    name, quantized_types = "floor_divide", ()

    def plain(self, a: Array, b: Array) -> Array:
        if a.dtype.kind == "f":
            return np.asarray(np.floor(np.divide(a, b, dtype=np.float64)))
        return np.asarray(a // _divisor(b))


class FloorMod(Binary):
    name, quantized_types = "floor_mod", ()

    def plain(self, a: Array, b: Array) -> Array:
        return np.asarray(a % _divisor(b))


class Sqrt(Unary):
    name, quantized_types, float_case = "sqrt", (), "root"

    def plain(self, x: Array) -> Array:
        return np.sqrt(x)


class Square(Unary):
    name, quantized_types = "square", ()

    def plain(self, x: Array) -> Array:
        return np.square(x)


class Power(Binary):
    name, quantized_types, plain_types, float_case = "power", (), (FLOAT32,), "float32"

    def plain(self, a: Array, b: Array) -> Array:
        return np.asarray(np.power(a, b, dtype=np.float64))


class FloatFunction(Unary):
    """One of numpy's, for float32 alone."""

    quantized_types = ()
    function: ClassVar[np.ufunc]

    def plain(self, x: Array) -> Array:
        return in_float32(self.function, x)


class Log(FloatFunction):
    name, function, float_case = "log", np.log, "float32"


class Sin(FloatFunction):
    name, function, float_case = "sin", np.sin, "float32"


class Cos(FloatFunction):
    name, function, float_case = "cos", np.cos, "float32"


class Floor(FloatFunction):
    name, function = "floor", np.floor


class Ceil(FloatFunction):
    name, function = "ceil", np.ceil


class Round(FloatFunction):
    name, function = "round", np.rint


@dataclass(frozen=True)
class Cast(Operator):
    """The stored values in another type. Floats are rounded toward zero, and integers wrap."""

    name = "cast"
    by_sample = True
    dtype: Any

    def __post_init__(self) -> None:
        self._set(dtype=checks.as_dtype("dtype", self.dtype, TENSOR_TYPES).name)

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        dtype = np.dtype(self.dtype)
        return TensorInfo.of(x.shape, to if to and to.dtype == dtype else dtype)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        def cast(values: Array) -> Array:
            with np.errstate(invalid="ignore"):
                return values.astype(y.dtype)

        return elementwise(cast, x)


class ReduceProd(Reduction):
    name = "reduce_prod"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        checks.as_dtype("the dtype of x", x.dtype, (INT32, INT64))
        return TensorInfo.of(self.reduced(x), x.dtype)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        return Formula(lambda values: np.reshape(values.prod(self.axes(x), y.dtype), y.shape))
