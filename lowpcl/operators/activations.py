"""Functions of one tensor, element by element, as runtimes compute them."""

import math
from dataclasses import dataclass

import numpy as np

from ..core import checks
from ..core.checks import BYTE_TYPES, INT16, QUANTIZED_TYPES, UINT8, Array
from ..core.fixed_point import rounding_shift, shift_ties_up
from ..core.operands import nearest, saturate
from ..core.presets import TFLITE, NoRule, Rule, Rulebook, define_rules
from ..core.scaling import MULTIPLIER_FORMS, SCALING_ROUNDINGS, real_multiplier, short_multiplier
from ..core.tensors import TensorInfo
from .exponentials import Series
from .pointwise import USUAL_RULES, Unary, centred, rescaling, through_reals
from .steps import Function

define_rules(
    "relu",
    (*SCALING_ROUNDINGS, "unscaled", "reals"),
    {**USUAL_RULES, "tflite-micro/relu6": Rule("unscaled"), "onnxruntime": Rule("reals")},
    multipliers=tuple(MULTIPLIER_FORMS),
    cases=("relu6",),
)


class Relu(Unary):
    name = "relu"
    limits: tuple[float, float] = (0, math.inf)

    def plain(self, x: Array) -> Array:
        return np.clip(x, *self.limits)

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        rule, limits = book.rule("relu", self.name, x.dtype.name), np.array(self.limits, np.float32)
        if rule.rounding == "reals":
            return through_reals(self.plain, y, x)
        if rule.rounding == "unscaled":  # it takes the result's parameters to be those of x
            low, high = nearest(limits, x.per_tensor)
            return lambda q: saturate(np.clip(q, low, high), y.dtype)
        real = real_multiplier(x.scale, 1, y.scale, rule.multiplier)
        bounds = nearest(limits, y.per_tensor).tolist()
        return centred(rescaling(real, rule.rounding, y), y, x, limits=bounds)


class Relu6(Relu):
    name, limits = "relu6", (0, 6)


class ReluN1To1(Relu):
    name, limits = "relu_n1_to_1", (-1, 1)
    micro_lacks, litert_lacks = QUANTIZED_TYPES, (INT16,)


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


define_rules(
    "leaky_relu",
    (*SCALING_ROUNDINGS, "256ths", "reals"),
    {**USUAL_RULES, "xnnpack": Rule("256ths"), "onnxruntime": Rule("reals")},
    multipliers=tuple(MULTIPLIER_FORMS),
)


@dataclass(frozen=True)
class LeakyRelu(Unary):
    name = "leaky_relu"
    alpha: float

    def __post_init__(self) -> None:
        self._set(alpha=float(checks.as_real("alpha", self.alpha)))

    def plain(self, x: Array) -> Array:
        return np.where(x > 0, x, x * np.float32(self.alpha))

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        rule = book.rule("leaky_relu", x.dtype.name)
        if rule.rounding == "reals":
            return through_reals(self.plain, y, x)
        if rule.rounding == "256ths":
            ratio = real_multiplier(x.scale, 1, y.scale, "float32")
            slopes = 256 * real_multiplier(ratio, [1, self.alpha], 1, "float32")
            fits = (abs(slopes) >= 1) & (slopes >= -32767) & (slopes <= 32768)
            if x.dtype != INT16 and fits.all():
                above, below = np.rint(slopes).astype(np.int64)
                return centred(lambda v: shift_ties_up(v * np.where(v >= 0, above, below), 8), y, x)
            rule = book.rule("leaky_relu", x.dtype.name, declined=True)
        reals = real_multiplier(x.scale, [1, abs(self.alpha)], y.scale, rule.multiplier)
        right, left = (rescaling(real, rule.rounding, y) for real in reals)
        sign = -1 if self.alpha < 0 else 1
        return centred(lambda v: np.where(v >= 0, right(v), sign * left(v)), y, x)


define_rules("hard_sigmoid", ("reals",), {"onnxruntime": Rule("reals")})


@dataclass(frozen=True)
class HardSigmoid(Unary):
    name = "hard_sigmoid"
    alpha: float = 1 / 6
    beta: float = 0.5

    def __post_init__(self) -> None:
        self._set(**{name: float(checks.as_real(name, v)) for name, v in vars(self).items()})

    def plain(self, x: Array) -> Array:
        return np.asarray(np.clip(x * np.float32(self.alpha) + np.float32(self.beta), 0, 1))

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
        book.rule("hard_sigmoid", x.dtype.name)
        return through_reals(self.plain, y, x)


define_rules(
    "hard_swish",
    ("fixed_point", "reals"),
    {
        **dict.fromkeys((*TFLITE, "tosa"), Rule("fixed_point", "float32")),
        "tflite-micro": Rule("fixed_point", "float64"),
        "onnxruntime": Rule("reals"),
    },
    multipliers=tuple(MULTIPLIER_FORMS),
)


class HardSwish(Unary):
    """x times a gate, clip(x / 6 + 1/2, 0, 1). TFLite computes both in 16 bits."""

    name, quantized_types, float_case = "hard_swish", BYTE_TYPES, "float32"

    def plain(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)

    def formula(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Function:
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

        def hard_swish(v: Array) -> Array:
            v = v << 7
            if gate_shift < 0:  # the last bit of the shift waits, so that saturation is complete
                gate = short.times(
                    short.saturated(v << np.minimum(-gate_shift - 1, 15)), gate_multiplier
                )
                gate = short.saturated(gate << 1)
            else:
                gate = rounding_shift(short.times(v, gate_multiplier), gate_shift)
            product = ((gate + 2**15) >> 1) * short.times(v, multiplier)
            product = np.sign(product) * (abs(product) >> 15)
            if shift > 15:  # the runtimes' rounding mask overflows
                return np.where(product < 0, -1, 1)
            return rounding_shift(product, shift)

        return centred(hard_swish, y, x)


define_rules(
    "rsqrt",
    SCALING_ROUNDINGS,
    {**USUAL_RULES, "tosa": Rule("double", "float32")},
    multipliers=("float64", "float32"),
)


class Rsqrt(Unary):
    """1 / sqrt(x). 0 gives the highest value. So does a negative x, at which runtimes stop."""

    name, quantized_types, float_case = "rsqrt", BYTE_TYPES, "root"
    litert_lacks = (UINT8,)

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
