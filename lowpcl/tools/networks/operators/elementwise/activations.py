"""Functions of one tensor, element by element, as runtimes compute them."""

import math
from dataclasses import dataclass

import numpy as np

from lowpcl.core.checks import BYTE_TYPES, Array
from lowpcl.core.fixed_point import rounding_shift, shift_ties_up
from lowpcl.core.scaling import (
    nearest,
    real_multiplier,
    saturate,
    short_multiplier,
)
from lowpcl.core.steps import Function, Split
from lowpcl.core.ties import divide
from lowpcl.presets import NoRule
from lowpcl.tools.networks.operators.base import holding
from lowpcl.tools.networks.operators.operands import as_real
from lowpcl.tools.networks.operators.rulebook import Rulebook, split_by
from lowpcl.tools.networks.tensors import TensorInfo

from .exponentials import Series
from .pointwise import Unary, centred, rescaling, through_reals


class Relu(Unary):
    name = "relu"
    limits: tuple[float, float] = (0, math.inf)

    def plain(self, x: Array) -> Array:
        return np.clip(x, *self.limits)

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        rescaled = self.name == "relu6" and x.per_tensor != y.per_tensor
        cases = holding({"rescaled_relu6": rescaled, self.name: True, x.dtype.name: True})
        rule, limits = book.rule("relu", *cases), np.array(self.limits, np.float32)
        if rule.rounding == "reals":
            return through_reals(self.plain, y, x)
        if rule.rounding == "unscaled":  # it takes the result's parameters to be those of x
            low, high = nearest(limits, x.per_tensor)
            return lambda q: saturate(np.clip(q, low, high), y.dtype)
        real = real_multiplier(x.scale, 1, y.scale, rule.multiplier)
        precision = np.float64 if rule.bounds == "float64" else np.float32
        bounds = nearest(limits.astype(precision), y.per_tensor).tolist()
        return centred(rescaling(real, rule.rounding, y), y, x, limits=bounds)


class Relu6(Relu):
    name, limits = "relu6", (0, 6)


class ReluN1To1(Relu):
    name, limits = "relu_n1_to_1", (-1, 1)


class Relu0To1(ReluN1To1):
    name, limits = "relu_0_to_1", (0, 1)


@dataclass(frozen=True)
class Clip(Relu):
    name = "clip"
    limits: tuple[float, float] = (0, math.inf)

    def __post_init__(self) -> None:
        if np.shape(self.limits) != (2,) or not self.limits[0] <= self.limits[1]:
            raise ValueError(f"limits is {self.limits!r}; pass (low, high)")
        self._set(limits=tuple(map(float, self.limits)))


@dataclass(frozen=True)
class LeakyRelu(Unary):
    name = "leaky_relu"
    alpha: float

    def __post_init__(self) -> None:
        self._set(alpha=float(as_real("alpha", self.alpha)))

    def plain(self, x: Array) -> Array:
        return np.where(x > 0, x, x * np.float32(self.alpha))

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        ratio = real_multiplier(x.scale, 1, y.scale, "float32")
        slopes = real_multiplier(ratio, [1, self.alpha], 1, "float32")
        cases = ["steep"] if 256 * slopes[1] < -32767 else []
        rule = book.rule("leaky_relu", *cases, x.dtype.name, ratios=abs(slopes).tolist())
        if rule.rounding == "reals":
            return through_reals(self.plain, y, x)
        if rule.rounding == "256ths":
            above, below = np.rint(256 * slopes).astype(np.int64)
            return centred(lambda v: shift_ties_up(v * np.where(v >= 0, above, below), 8), y, x)
        reals = real_multiplier(x.scale, [1, abs(self.alpha)], y.scale, rule.multiplier)
        rounding = "double" if rule.rounding == "double_signed" else rule.rounding
        right, left = (rescaling(real, rounding, y) for real in reals)
        sign = -1 if self.alpha < 0 else 1
        if rule.rounding == "double_signed":  # the sign is in the multiplier, so ties still go up
            return centred(lambda v: np.where(v >= 0, right(v), left(sign * v)), y, x)
        return centred(lambda v: np.where(v >= 0, right(v), sign * left(v)), y, x)


@dataclass(frozen=True)
class HardSigmoid(Unary):
    name = "hard_sigmoid"
    alpha: float = 1 / 6
    beta: float = 0.5

    def __post_init__(self) -> None:
        self._set(**{name: float(as_real(name, v)) for name, v in vars(self).items()})

    def plain(self, x: Array) -> Array:
        return np.asarray(np.clip(x * np.float32(self.alpha) + np.float32(self.beta), 0, 1))

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        book.rule("hard_sigmoid", x.dtype.name)
        return through_reals(self.plain, y, x)


class HardSwish(Unary):
    """x times a gate, clip(x / 6 + 1/2, 0, 1). TFLite computes both in 16 bits."""

    name, quantized_types, float_case = "hard_swish", BYTE_TYPES, "float32"

    def plain(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function | Split[Function]:
        rule, short = book.rule("hard_swish", x.dtype.name), Series(16)
        if rule.rounding == "reals":
            return through_reals(lambda real: real * HardSigmoid().plain(real), y, x)
        reals = real_multiplier(x.scale, 2**-7, [y.scale, 3 / 2**15], rule.multiplier)
        (multiplier, shift), (gate_multiplier, gate_shift) = map(short_multiplier, reals)
        if shift < 0:
            raise NoRule(
                f"to has scale {y.scale}, which {book.preset.name} refuses for hard_swish; "
                f"use one above {x.scale / 128}"
            )

        def formula(rounding: str) -> Function:
            in_vectors = rounding == "fixed_point_up"  # NEON's shifts and its last product differ
            shifted = shift_ties_up if in_vectors else rounding_shift

            def hard_swish(v: Array) -> Array:
                v = v << 7
                if gate_shift < 0:  # the last bit of the shift waits, so that saturation is whole
                    raised = short.saturated(v << np.minimum(-gate_shift - 1, 15))
                    gate = short.saturated(short.times(raised, gate_multiplier) << 1)
                else:
                    gate = shifted(short.times(v, gate_multiplier), gate_shift)
                product = ((gate + 2**15) >> 1) * short.times(v, multiplier)
                product = divide(product, 15, "cut_down" if in_vectors else "cut_to_zero")
                if shift > 15 and not in_vectors:  # the rounding mask overflows
                    return np.where(product < 0, -1, 1)
                return shifted(product, shift)

            return centred(hard_swish, y, x)

        return split_by(book, rule, y.size, formula)


class Rsqrt(Unary):
    """1 / sqrt(x). 0 gives the highest value. So does a negative x, at which runtimes stop."""

    name, quantized_types, float_case = "rsqrt", BYTE_TYPES, "root"

    def plain(self, x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        rule = book.rule("rsqrt", x.dtype.name)
        root = np.sqrt(x.scale, dtype=rule.multiplier) * y.scale
        rescaled = rescaling(2**-20 / float(root), rule.rounding, y)

        def rsqrt(v: Array) -> Array:
            # The runtimes' Newton steps fall one short of the nearest integer at three values.
            roots = np.rint(2**20 / np.sqrt(np.maximum(v, 1))) - np.isin(v, (2, 8, 131))
            return np.where(v > 0, rescaled(roots.astype(np.int64)), 255)

        return centred(rsqrt, y, x)
