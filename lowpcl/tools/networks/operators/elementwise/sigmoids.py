"""logistic and tanh, which runtimes compute in float32, by a series, or from a table."""

import math

import numpy as np

from lowpcl.core.checks import FLOAT32, INT16, LIMITS, Array
from lowpcl.core.fixed_point import fma, round_away, rounding_shift
from lowpcl.core.scaling import saturate
from lowpcl.core.steps import Function
from lowpcl.core.values import QParams
from lowpcl.presets import NoRule
from lowpcl.tools.networks.operators.operands import decode
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.tensors import TensorInfo

from .exponentials import Series, logistic_by_table, tanh_by_table
from .pointwise import Unary, in_float32, through_reals


class _Sigmoid(Unary):
    float_case = "float32"
    powers_of_two: tuple[float, ...]  # the scales of an int16 x that are a case of their own

    def by_series(self, a: Array, m: int, width: int) -> Array:
        raise NotImplementedError

    def by_table(self, x: Array, scale: float) -> Array:
        raise NotImplementedError

    def in_float64(self, x: Array) -> Array:
        raise NotImplementedError

    def by_ratio(self, x: Array) -> Array:
        raise NotImplementedError

    def _in_integers(self, rounding: str, q: Array, x: TensorInfo, scale: float) -> Array:
        v, to = q - x.zero_point, self.usual(x.per_tensor)
        if rounding == "table":
            return self.by_table(v, scale)
        if x.dtype == INT16:
            return self.by_series(Series(16).saturated(v * round(scale * 2**12)), 3, 16)
        reach = math.floor(math.ldexp(15, -math.frexp(scale)[1]))  # up to here it fits Q4
        a = np.floor(np.clip(v, -reach, reach) * scale * 2**27 + 0.5).astype(np.int64)
        steps = rounding_shift(self.by_series(a, 4, 32), 31 + round(math.log2(to.scale)))
        return np.select([v <= -reach, v >= reach], LIMITS[x.dtype], steps + to.zero_point)

    def _note_fixed_parameters(self, book: Rulebook, usual: QParams) -> None:
        """A file gets what the runtime stores. A direct call would only mislabel those values."""
        if "direct" in book.cases:
            raise NoRule(
                f"like is {book.preset.name!r}, whose {self.name} gives only {usual}; "
                "leave `to` out, or use 'acl'"
            )
        book.defects.append(
            f"it refuses or ignores the parameters of this {self.name}'s result; give it {usual}"
        )

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        near = [p for p in self.powers_of_two if abs(math.log2(x.scale / p)) < 0.001]
        scale, cases = float(x.scale), [x.dtype.name]
        if x.dtype == INT16 and near:
            scale, cases = near[0], ["power_of_two", *cases]
        rule, usual = book.rule(self.name, *cases), self.usual(x.per_tensor)
        if rule.rounding == "rational":
            return through_reals(self.by_ratio, y, x)
        if rule.rounding in ("series", "table"):
            if y.per_tensor != usual:
                self._note_fixed_parameters(book, usual)
            return lambda q: saturate(self._in_integers(rule.rounding, q, x, scale), y.dtype)
        if x.dtype == INT16:
            raise NoRule(f"like is {book.preset.name!r}, which has no {self.name} of int16")

        def in_floats(q: Array) -> Array:
            function = self.plain if rule.multiplier == "float32" else self.in_float64
            with np.errstate(over="ignore", invalid="ignore"):
                steps = np.nan_to_num(function(decode(q, x.per_tensor)) * (1 / y.scale))
            if rule.rounding == "away":
                return saturate(round_away(steps) + y.zero_point, y.dtype)
            return saturate(np.rint(steps + y.zero_point), y.dtype)

        return in_floats


def _polynomial(x: Array, *terms: float) -> Array:
    """In float32, highest power first, with fused multiply-adds."""
    total = np.zeros_like(x)
    for term in terms:
        total = fma(total, x, np.float32(term))
    return total


class Logistic(_Sigmoid):
    name, powers_of_two = "logistic", (2**-12,)

    def usual(self, x: QParams) -> QParams:
        if x.dtype == INT16:
            return QParams(2**-15, 0, INT16)
        return QParams(2**-8, LIMITS[x.dtype][0], x.dtype)

    def plain(self, x: Array) -> Array:
        return np.asarray(1 / (1 + in_float32(np.exp, -x)))

    def in_float64(self, x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x, dtype=np.float64)), FLOAT32)

    def by_series(self, a: Array, m: int, width: int) -> Array:
        return Series(width).logistic(a, m)

    def by_table(self, x: Array, scale: float) -> Array:
        return logistic_by_table(x, scale)

    def by_ratio(self, x: Array) -> Array:
        """ONNX Runtime's approximation: an odd polynomial over an even one."""
        x = np.clip(x, -18, 18)
        odd = (4.37031013e-11, 1.15627324e-7, 6.08574865e-5, 8.51377133e-3, 0.248287947)
        even = (
            6.1024739e-13,
            5.76102137e-9,
            6.29106785e-6,
            1.70198817e-3,
            0.116817657,
            0.993151921,
        )
        centred = _polynomial(x * x, *odd) * x / _polynomial(x * x, *even)
        return np.asarray(np.clip(centred + 0.5, 0, 1))


def _expm1(x: Array) -> Array:
    """exp(x) - 1 as glibc up to 2.40 rounds it: a rational function of x less k * ln 2."""
    k = round_away(x * np.float32(1 / math.log(2)))
    high, low = x - k * np.float32(0.69313812256), k * np.float32(9.0580006145e-6)
    r = high - low
    lost, square, series = (high - r) - low, r * (r / 2), np.zeros_like(r)
    for term in (-2.0109921195e-7, 4.0082177293e-6, -7.936507609e-5, 1.5873016091e-3, -1 / 30):
        series = square * (term + series)
    t = 3 - (1 + series) * (r / 2)
    error = r * (square * ((1 + series - t) / (6 - r * t)) - lost) - lost - square
    power = np.ldexp(np.float32(1), k.astype(np.int32))
    y = r - error
    forms = [y, y / 2 - 0.5, (1 + y) * power - 1, (1 - 1 / power + y) * power]
    return np.asarray(np.select([k == 0, k == -1, k < -1, k > 0], forms))


class Tanh(_Sigmoid):
    name, powers_of_two = "tanh", (2**-12, 2**-11)

    def usual(self, x: QParams) -> QParams:
        low, high = LIMITS[x.dtype]
        return QParams(2 / (high - low + 1), (low + high + 1) // 2, x.dtype)

    def plain(self, x: Array) -> Array:
        """LiteRT calls the C library, whose last bit decides a tie."""
        size = np.minimum(abs(x), 10)
        t = _expm1(np.where(size < 1, -2 * size, 2 * size))
        return np.asarray(np.copysign(np.where(size < 1, -t / (t + 2), 1 - 2 / (t + 2)), x))

    def in_float64(self, x: Array) -> Array:
        return in_float32(np.tanh, x)

    def by_series(self, a: Array, m: int, width: int) -> Array:
        return Series(width).tanh(a, m)

    def by_table(self, x: Array, scale: float) -> Array:
        return tanh_by_table(x, scale)
