"""Functions of one tensor, element by element, as runtimes compute them."""

import math

import numpy as np

from ..core.checks import FLOAT32, INT32_MAX, LIMITS, Array
from ..core.fixed_point import high_mul, round_away, rounding_shift
from ..core.operands import check_quantized, check_to, decode, saturate
from ..core.presets import Rule, Rulebook, define_rules
from ..core.tensors import TensorInfo
from ..core.values import QParams
from .base import Operator
from .exponentials import exponential, reciprocal
from .steps import Step, elementwise

define_rules(
    "logistic",
    ("fixed_point", "away", "even_sum"),
    {
        "tflite-micro": Rule("fixed_point"),
        "litert-reference": Rule("away"),
        "litert-optimized": Rule("away"),
        "xnnpack": Rule("even_sum"),
    },
)


def _fixed_point_logistic(centred: Array, scale: float) -> Array:
    """In steps of 1/256. The input becomes a Q4 number, and saturates beyond 15."""
    fraction, left = math.frexp(min(scale, 16) * 2**27)
    reach = math.floor(15 * 2.0 ** (27 - left))
    x = high_mul(np.clip(centred, -reach, reach) << max(left, 0), round(fraction * 2**31))
    y = reciprocal((exponential(-np.abs(x), 4) + 2**31) >> 1)
    y = rounding_shift(np.where(x == 0, 2**30, np.where(x > 0, y, INT32_MAX - y)), 23)
    return np.where(centred <= -reach, 0, np.where(centred >= reach, 255, y))


class Logistic(Operator):
    name = "logistic"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_quantized("x", x)
        usual = QParams(1 / 256, LIMITS[x.dtype][0], x.dtype)
        return TensorInfo.of(x.shape, check_to(to, usual, (x.dtype,)))

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return False

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        rounding, one = book.rule("logistic", x.dtype.name).rounding, np.float32(1)

        def formula(q: Array) -> Array:
            if rounding == "fixed_point":
                steps = _fixed_point_logistic(q - x.zero_point, float(x.scale))
                return saturate(steps + LIMITS[y.dtype][0], y.dtype)
            with np.errstate(over="ignore"):
                power = np.exp(-decode(q, x.per_tensor), dtype=np.float64)
                if rounding == "away":
                    real = one / (one + power.astype(FLOAT32))
                    return saturate(round_away(real * (one / y.scale)) + y.zero_point, y.dtype)
                steps = (1 / (1 + power)).astype(FLOAT32) * (one / y.scale)
            return saturate(np.rint(steps + np.float32(y.zero_point)), y.dtype)

        return elementwise(formula, x)
