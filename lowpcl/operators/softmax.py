"""Softmax along the last axis, in fixed point or in float32."""

from dataclasses import dataclass

import numpy as np

from ..core import checks
from ..core.checks import FLOAT32, LIMITS, Array
from ..core.fixed_point import high_mul, round_away, rounding_shift
from ..core.operands import check_quantized, check_rank, saturate
from ..core.presets import Rule, Rulebook, define_rules
from ..core.stages import quantize_multiplier
from ..core.tensors import TensorInfo
from ..core.values import QParams
from .base import Operator
from .exponentials import exponential, reciprocal
from .steps import Step


def _distances(x: Array) -> Array:
    """How far each value lies below the largest of its row."""
    values = x.astype(np.int64)
    return np.asarray(values.max(-1, keepdims=True, initial=-128) - values)


@dataclass(frozen=True)
class FixedPointSoftmax(Step):
    multiplier: int  # with `left`, turns a distance into a number with 26 fractional bits
    left: int
    reach: int  # greater distances count as infinite

    def compute(self, x: Array) -> Array:
        distance = _distances(x)
        near = np.minimum(distance, self.reach)
        powers = exponential(high_mul(-near << self.left, self.multiplier))
        powers[distance > self.reach] = 0
        total = rounding_shift(powers, 12).sum(-1, keepdims=True)  # with 19 fractional bits
        total = np.clip(total, 2**19, 2**28)  # from 512 up, every share rounds to 0
        bits = np.frexp(total)[1].astype(np.int64)
        steps = rounding_shift(high_mul(reciprocal(total << (31 - bits)), powers), bits + 3)
        return saturate(steps + LIMITS[x.dtype][0], x.dtype)


@dataclass(frozen=True)
class FloatSoftmax(Step):
    powers: Array  # by distance
    scale: np.float32  # of the result

    def compute(self, x: Array) -> Array:
        powers = self.powers[_distances(x)]
        total = np.cumsum(powers, -1)[..., -1:]  # unlike sum, cumsum adds in order
        steps = round_away(powers * (np.float32(1) / (total * self.scale)))
        return saturate(steps + LIMITS[x.dtype][0], x.dtype)


define_rules(
    "softmax",
    ("fixed_point", "float32"),
    {
        "tflite-micro": Rule("fixed_point"),
        "litert-reference": Rule("fixed_point"),
        "litert-optimized": Rule("float32"),
    },
)


@dataclass(frozen=True)
class Softmax(Operator):
    """The result's steps are 1/256, give or take the last digits that converters leave."""

    name = "softmax"
    beta: float = 1.0

    def __post_init__(self) -> None:
        self._set(beta=float(checks.as_real("beta", self.beta)))
        if self.beta < 0:
            raise ValueError(f"beta is {self.beta}; it cannot be negative")

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_quantized("x", x)
        check_rank("x", x)
        near = to is not None and to.axis is None and abs(to.scale * 256 - 1) <= 0.001
        scale = to.scale if to and near else 1 / 256
        return TensorInfo.of(x.shape, QParams(scale, LIMITS[x.dtype][0], x.dtype))

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return len(x.shape) == 1

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        if book.rule("softmax", x.dtype.name).rounding == "float32":
            with np.errstate(over="ignore"):
                step = np.minimum(x.scale * np.float32(self.beta), np.float32(2**20))
            powers = np.exp(-step * np.arange(256, dtype=FLOAT32), dtype=np.float64)
            return FloatSoftmax(powers.astype(FLOAT32), y.scale)
        real = self.beta * float(x.scale) * 2**26
        if real <= 1:
            book.caveats.append(
                f"{book.preset.name} would refuse a softmax whose beta is {self.beta:g}; "
                "lowpcl gives all values of a row the same share"
            )
            return FixedPointSoftmax(0, 0, 255)
        multiplier, shift = quantize_multiplier(min(real, 2**31 - 1))
        return FixedPointSoftmax(multiplier, -shift, (31 << 26) >> -shift)
