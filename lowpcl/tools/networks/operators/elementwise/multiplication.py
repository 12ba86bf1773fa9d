"""Element-wise products of two tensors, and their maximum and minimum. Shapes broadcast."""

import numpy as np

from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT16, LIMITS, UINT8, Array
from lowpcl.core.fixed_point import fma
from lowpcl.core.scaling import (
    REAL_ROUNDINGS,
    clamp_limits,
    real_multiplier,
    saturate,
)
from lowpcl.core.steps import Function, Split
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import holding
from lowpcl.tools.networks.operators.operands import decode
from lowpcl.tools.networks.operators.rulebook import Rulebook, split_by
from lowpcl.tools.networks.tensors import TensorInfo

from .addition import vector_loop
from .pointwise import Activated, Binary, Pointwise, centred, rescaling


def _scaling_of_products(real: Array, rounding: str, y: TensorInfo) -> Function:
    if rounding == "even_sum":
        return lambda v: np.rint(v.astype(FLOAT32) * np.float32(real) + y.zero_point) - y.zero_point
    if rounding == "fused":
        return lambda v: np.rint(fma(v, np.float32(real), y.zero_point)) - y.zero_point
    if rounding in REAL_ROUNDINGS:
        return rescaling(real, rounding, y)
    rescaled = rescaling(real if real < 2**31 else 0, "double", y)  # vectors shift every bit out

    def in_16_bits(v: Array) -> Array:
        """LiteRT's vector code adds the zero point there, which may wrap."""
        steps = np.clip(rescaled(v), *LIMITS[INT16]) if rounding == "short" else rescaled(v)
        return np.asarray(steps + y.zero_point).astype(INT16).astype(np.int64) - y.zero_point

    return in_16_bits


class Multiply(Activated):
    name = "multiply"

    def plain(self, a: Array, b: Array) -> Array:
        return self._clamped(a * b)

    def formula(
        self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo
    ) -> Split[Function]:
        ratio = real_multiplier(a.scale, b.scale, y.scale, "float32")
        run, repeats_one = vector_loop(a.shape, b.shape)
        is_wide = y.dtype != INT16 and ratio * 255**2 >= 2**15 - 256  # a result may pass 16 bits
        applies = {
            "wide_scalar": is_wide and repeats_one and y.dtype == UINT8,
            f"wide_{y.dtype}": is_wide,
            "square": a is b,
            "broadcast": a.shape != b.shape,
        }
        rule = book.rule("multiply", *holding(applies), y.dtype.name, ratios=[float(ratio)])
        real = real_multiplier(a.scale, b.scale, y.scale, rule.multiplier)
        limits = clamp_limits(self.activation, y.per_tensor, rule.bounds)

        def square(p: Array, q: Array) -> Array:
            """XNNPACK notices a tensor that is multiplied by itself, and dequantizes it."""
            with np.errstate(over="ignore", invalid="ignore"):
                steps = decode(p, a.per_tensor) * decode(q, a.per_tensor) * (1 / y.scale)
            return np.asarray(
                np.clip(np.rint(np.nan_to_num(steps) + y.zero_point), *limits), y.dtype
            )

        def formula(rounding: str) -> Function:
            if rounding == "square":
                return square
            rescaled = _scaling_of_products(real, rounding, y)
            return centred(lambda v, w: rescaled(v * w), y, a, b, limits=limits)

        return split_by(book, rule, run, formula)


class Prelu(Pointwise):
    name, quantized_types = "prelu", BYTE_TYPES

    def infer(self, x: TensorInfo, slope: TensorInfo, *, to: QParams | None) -> TensorInfo:
        return self._result(to, x=x, slope=slope)

    def plain(self, x: Array, slope: Array) -> Array:
        return np.where(x >= 0, x, x * slope)

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo, slope: TensorInfo) -> Function:
        rounding = book.rule("prelu", x.dtype.name).rounding
        if x.shape != y.shape:
            book.refusals.append(f"its slope broadcasts x to the larger shape {y.shape}")
        reals = real_multiplier(x.scale, [1, slope.scale], y.scale, "float64")
        right, left = (rescaling(real, rounding, y) for real in reals)
        return centred(lambda v, w: np.where(v >= 0, right(v), left(v * w)), y, x, slope)


class SquaredDifference(Binary):
    name = "squared_difference"

    def plain(self, a: Array, b: Array) -> Array:
        return np.asarray((a - b) ** 2)

    def formula(self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> Function:
        """As in add, both come to a common scale, but with only the bits that a square spares."""
        rounding = book.rule("squared_difference", y.dtype.name).rounding
        unit, left = 2 * float(max(a.scale, b.scale)), 0 if y.dtype == INT16 else 7
        first, second = (rescaling(float(x.scale) / unit, rounding, y) for x in (a, b))
        last = rescaling(unit**2 / (4**left * float(y.scale)), rounding, y)
        return centred(lambda v, w: last((first(v << left) - second(w << left)) ** 2), y, a, b)


class Maximum(Binary):
    """Runtimes compare stored integers, and take all three tensors to have the same parameters."""

    name = "maximum"

    def plain(self, a: Array, b: Array) -> Array:
        return np.maximum(a, b)

    def formula(self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> Function:
        return lambda p, q: saturate(self.plain(p, q), y.dtype)


class Minimum(Maximum):
    name = "minimum"

    def plain(self, a: Array, b: Array) -> Array:
        return np.minimum(a, b)
