"""The element-wise operators of Arm Compute Library. Each float32 step is rounded once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, QUANTIZED_TYPES, Array
from lowpcl.core.fixed_point import round_away
from lowpcl.core.scaling import clamp_limits, nearest, saturate
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.operands import as_real, check_quantized, check_to, decode
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import elementwise
from lowpcl.tools.networks.tensors import TensorInfo

from .sigmoids import Logistic, Tanh

# Each function's parameters, with their defaults.
FUNCTIONS: dict[str, dict[str, float | None]] = {
    "relu": {},
    "bounded_relu": {"alpha": None},
    "lu_bounded_relu": {"alpha": None, "beta": None},
    "leaky_relu": {"alpha": None},
    "hard_swish": {},
    "logistic": {},
    "tanh": {"alpha": 1.0, "beta": 1.0},
}


def _encode(real: Array, to: QParams) -> Array:
    """Add the zero point before rounding, with ties to even. Infinity times 0 counts as 0."""
    return saturate(np.rint(np.nan_to_num(real / to.scale) + np.float32(to.zero_point)), to.dtype)


def _on_reals(function: Callable[..., Array], operands: tuple[TensorInfo, ...], *q: Array) -> Array:
    reals = (decode(values, x.per_tensor) for values, x in zip(q, operands, strict=True))
    with np.errstate(over="ignore", invalid="ignore"):  # infinities saturate
        return function(*reals)


@dataclass(frozen=True)
class OnReals(Step):
    """A function of too many bits for a table. A kernel in pointwise.cl has its `name`."""

    name: str
    function: Callable[..., Array]
    y: TensorInfo
    operands: tuple[TensorInfo, ...]
    numbers: tuple[float, ...] = ()

    def compute(self, *operands: Array) -> Array:
        return _on_reals(self.function, self.operands, *operands)


@dataclass(frozen=True)
class Activation(Operator):
    function: str
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        checks.check_choice("function", self.function, FUNCTIONS)
        given = {"alpha": self.alpha, "beta": self.beta}
        self._set(alpha=None, beta=None)
        for name, usual in FUNCTIONS[self.function].items():
            value = usual if given[name] is None else given[name]
            if value is None:
                raise ValueError(f"{name} is None, but {self.function} needs it; pass a number")
            self._set(**{name: float(as_real(name, value))})
        if self.function == "lu_bounded_relu" and np.float32(self.alpha) < np.float32(self.beta):
            raise ValueError(
                f"alpha is {given['alpha']} and beta is {given['beta']}; alpha is the upper bound"
            )

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        usual = check_quantized("x", x, QUANTIZED_TYPES)
        if self.function in ("logistic", "tanh"):
            usual = (Tanh() if self.function == "tanh" else Logistic()).usual(usual)
        return TensorInfo.of(x.shape, check_to(to, usual, QUANTIZED_TYPES))

    def _clamped(self, q: Array, given: QParams, to: QParams) -> Array:
        """The ReLUs clamp the stored integer, and then rescale it."""
        low = given.zero_point if self.beta is None else nearest(np.float32(self.beta), given)
        high = None if self.alpha is None else nearest(np.float32(self.alpha), given)
        with np.errstate(over="ignore"):
            ratio = np.minimum(given.scale / to.scale, np.float32(2**20))  # it saturates anyway
        steps = (np.clip(q, low, high) - given.zero_point).astype(FLOAT32) * ratio
        return saturate(round_away(steps + np.float32(to.zero_point)), to.dtype)

    def _curved(self, x: Array, to: QParams) -> Array:
        f, largest = np.float32, np.finfo(FLOAT32).max
        x = np.clip(x, -largest, largest)
        match self.function:
            case "leaky_relu":
                y = np.where(x > 0, x, x * f(self.alpha))
            case "hard_swish":
                y = x * (np.clip(x + f(3), f(0), f(6)) * f(1 / 6))
            case "logistic":
                y = f(1) / (f(1) + np.exp(-x, dtype=np.float64).astype(FLOAT32))
            case _:
                y = f(self.alpha) * np.tanh(f(self.beta) * x, dtype=np.float64).astype(FLOAT32)
        return nearest(y, to)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        if self.function in ("relu", "bounded_relu", "lu_bounded_relu"):
            return elementwise(partial(self._clamped, given=x.per_tensor, to=y.per_tensor), x)
        return elementwise(partial(_on_reals, partial(self._curved, to=y.per_tensor), (x,)), x)


class AclPrelu(Operator):
    def infer(self, x: TensorInfo, slope: TensorInfo, *, to: QParams | None) -> TensorInfo:
        to = check_to(to, check_quantized("x", x))
        check_quantized("slope", slope)
        return TensorInfo.of(checks.broadcast(x=x.shape, slope=slope.shape), to)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo, slope: TensorInfo) -> Step:
        def prelu(x: Array, slope: Array) -> Array:
            return _encode(np.where(x > 0, x, slope * x), y.per_tensor)

        return elementwise(partial(_on_reals, prelu, (x, slope)), x, slope)


@dataclass(frozen=True)
class AclMultiply(Operator):
    scale: float = 1.0

    def __post_init__(self) -> None:
        if (factor := as_real("scale", self.scale)) < 0:
            raise ValueError(f"scale is {self.scale}; it cannot be negative")
        self._set(scale=float(factor))

    def infer(self, a: TensorInfo, b: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_quantized("a", a, QUANTIZED_TYPES)
        check_quantized("b", b, QUANTIZED_TYPES)
        shape = checks.broadcast(a=a.shape, b=b.shape)
        return TensorInfo.of(shape, check_to(to, None, QUANTIZED_TYPES))

    def plan(self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> Step:
        def multiply(a: Array, b: Array) -> Array:
            return _encode(a * b * np.float32(self.scale), y.per_tensor)

        return OnReals("multiply", multiply, y, (a, b), (self.scale,))


class NormalizePlanarYuv(Operator):
    """mean and std are already shaped to broadcast against x."""

    def infer(
        self, x: TensorInfo, mean: TensorInfo, std: TensorInfo, *, to: QParams | None
    ) -> TensorInfo:
        check_quantized("mean", mean)
        check_quantized("std", std)
        return TensorInfo.of(x.shape, check_quantized("x", x))

    def plan(self, book: Rulebook, y: TensorInfo, *operands: TensorInfo) -> Step:
        def normalize(x: Array, mean: Array, std: Array) -> Array:
            steps = np.nan_to_num((x - mean) / std / y.scale)
            return saturate(round_away(steps) + y.zero_point, y.dtype)

        return OnReals("normalize_planar_yuv", normalize, y, operands)


@dataclass(frozen=True)
class RescalePooled(Operator):
    """Brings pooled values to other parameters, and applies the pooling's activation there."""

    activation: str | None
    bounds: str

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        return TensorInfo.of(x.shape, check_to(to, None))

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        to = y.per_tensor
        low, high = clamp_limits(self.activation, to, self.bounds)
        return elementwise(partial(_on_reals, lambda v: _encode(v, to).clip(low, high), (x,)), x)
