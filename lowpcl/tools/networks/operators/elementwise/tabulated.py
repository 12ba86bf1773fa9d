"""Functions for which TFLite fills a table: it dequantizes each byte, applies them, and rounds."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT8, Array, DType
from lowpcl.core.fixed_point import round_away
from lowpcl.core.scaling import saturate
from lowpcl.core.steps import Function
from lowpcl.tools.networks.operators.operands import decode
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.tensors import TensorInfo

from .pointwise import Unary, in_float32

_erfc = np.vectorize(math.erfc, otypes=[FLOAT32])  # numpy has none


class Tabulated(Unary):
    quantized_types: ClassVar[tuple[DType, ...]] = (INT8,)
    float_case = "float32"

    def entries(self, rounding: str, real: Array) -> Array:
        return self.plain(real)

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        rounding = book.rule(self.name, x.dtype.name).rounding
        with np.errstate(all="ignore"):
            stored = np.arange(256).astype(x.dtype)  # a negative index finds a negative value
            steps = self.entries(rounding, decode(stored, x.per_tensor)) * (1 / y.scale)
            if rounding == "even_sum":
                steps = np.rint(steps + np.float32(y.zero_point))
            else:
                steps = round_away(steps) + np.float32(y.zero_point)
        table = saturate(np.nan_to_num(steps, nan=-np.inf), y.dtype)
        return lambda q: np.asarray(table[q])


class Exp(Tabulated):
    name = "exp"

    def plain(self, x: Array) -> Array:
        return in_float32(np.exp, x)


class Elu(Tabulated):
    """x from 0 up, and exp(x) - 1 below."""

    name = "elu"

    def plain(self, x: Array) -> Array:
        return np.where(x < 0, in_float32(np.expm1, x), x)

    def entries(self, rounding: str, real: Array) -> Array:
        if rounding == "away_minus_one":
            return np.where(real < 0, in_float32(np.exp, real) - 1, real)
        return self.plain(real)


@dataclass(frozen=True)
class Gelu(Tabulated):
    """x times the normal distribution's share below x. `approximate` takes a tanh for that."""

    name, quantized_types = "gelu", BYTE_TYPES
    approximate: bool = False

    def plain(self, x: Array) -> Array:
        if self.approximate:
            inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
            return np.asarray(0.5 * x * (1 + in_float32(np.tanh, inner)))
        return np.asarray(0.5 * x * _erfc(x * -math.sqrt(0.5)))
