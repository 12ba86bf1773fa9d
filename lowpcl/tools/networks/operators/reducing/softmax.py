"""Softmax along the last axis, in fixed point, in float32 or from tables."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lowpcl.core.checks import FLOAT32, INT16, INT32_MAX, LIMITS, QUANTIZED_TYPES, Array, DType
from lowpcl.core.fixed_point import high_mul, round_away, rounding_shift
from lowpcl.core.scaling import saturate
from lowpcl.core.stages import quantize_multiplier
from lowpcl.core.steps import Function, Step
from lowpcl.core.values import QParams
from lowpcl.presets import NoRule
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.elementwise.exponentials import Series
from lowpcl.tools.networks.operators.elementwise.pointwise import in_float32, rescaling
from lowpcl.tools.networks.operators.operands import as_real, check_quantized, check_rank, check_to
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.tensors import TensorInfo


def _distances(x: Array) -> Array:
    """How far each value lies below the largest of its row."""
    values = x.astype(np.int64)
    return np.asarray(values.max(-1, keepdims=True, initial=-(2**15)) - values)


@dataclass(frozen=True)
class FixedPointSoftmax(Step):
    multiplier: int  # with `left`, turns a distance into a number with 26 fractional bits
    left: int
    reach: int  # greater distances count as infinite
    dtype: DType  # of the result

    @cached_property
    def powers(self) -> Array:
        """By distance."""
        near = np.minimum(np.arange(256), self.reach)
        powers = Series(32).exp(high_mul(-near << self.left, self.multiplier), 5)
        return np.where(np.arange(256) > self.reach, 0, powers)

    def compute(self, x: Array) -> Array:
        powers = self.powers[_distances(x)]
        total = rounding_shift(powers, 12).sum(-1, keepdims=True)  # with 19 fractional bits
        total = np.clip(total, 2**19, INT32_MAX)
        bits = np.frexp(total)[1].astype(np.int64)
        inverse = np.minimum(Series(32).reciprocal(total << (31 - bits)), INT32_MAX)
        steps = rounding_shift(high_mul(inverse, powers), bits + 11 - 8 * self.dtype.itemsize)
        return saturate(steps + LIMITS[self.dtype][0], self.dtype)


@dataclass(frozen=True)
class FloatSoftmax(Step):
    powers: Array  # by distance
    scale: np.float32  # of the result
    dtype: DType

    def compute(self, x: Array) -> Array:
        powers = self.powers[_distances(x)]
        total = np.cumsum(powers, -1)[..., -1:]  # unlike sum, cumsum adds in order
        steps = round_away(powers * (np.float32(1) / (total * self.scale)))
        return saturate(steps + LIMITS[self.dtype][0], self.dtype)


def _in_float64(y: TensorInfo, x: TensorInfo, beta: float) -> Function:
    """ONNX Runtime's. Its powers are float32, and as large as their sum allows."""
    most = np.finfo(FLOAT32).max / np.float32(max(x.shape[-1], 1))
    room = float(np.float32(np.log(most, dtype=float)))
    scale, steps = float(x.scale) * beta or 2**-99, math.floor(np.float32(1) / y.scale)
    table = np.exp(((room - 5) / scale - np.arange(256)) * scale).astype(FLOAT32)

    def softmax(q: Array) -> Array:
        powers = table[_distances(q)]
        shares = powers.astype(np.float64) * steps / np.cumsum(powers, -1)[..., -1:]
        return saturate(np.rint(shares) + y.zero_point, y.dtype)

    return softmax


def _in_16_bits(real_powers: Array, y: TensorInfo) -> Function:
    """LiteRT's on AArch64. Its powers are uint16, and each row gets a multiplier of its own."""
    table = round_away(real_powers * np.float32(65535)).astype(np.int64)

    def softmax(q: Array) -> Array:
        powers = table[_distances(q)]
        total = powers.sum(-1, keepdims=True).astype(FLOAT32)
        multiplier, shift = quantize_multiplier(1 / (total * y.scale))
        steps = rounding_shift(high_mul(powers, multiplier), shift.astype(np.int64))
        return saturate(steps + y.zero_point, y.dtype)

    return softmax


def _interpolation(function: Function, start: int, stop: int, precision: str) -> Function:
    """`function` in steps of 2**-15, for int16 values that span [start, stop]: 512 chords.

    Each end of a chord moves by half of what the chord misses at its middle.
    """
    samples = function(np.linspace(start, stop, 1025, dtype=precision)) * 2**15
    ends, middles = samples[::2], samples[1::2]
    missed = round_away((ends[1:] + round_away(ends[:-1])) / 2) - round_away(middles)
    table = saturate(round_away(ends) - np.append(round_away(missed / 2), 0), INT16).astype(int)

    def look_up(v: Array) -> Array:
        entry, part = np.divmod(np.clip(v + 2**15, 0, 2**16 - 1), 128)
        return np.asarray(table[entry] + (((table[entry + 1] - table[entry]) * part + 64) >> 7))

    return look_up


def _by_tables(scaled: Function, precision: str) -> Function:
    """For int16. `scaled` turns a distance of 10 into 65535."""
    exp = _interpolation(lambda v: np.exp(v, dtype=np.float64).astype(v.dtype), -10, 0, precision)
    reciprocal = _interpolation(np.reciprocal, 1, 2, precision)

    def softmax(x: Array) -> Array:
        powers = exp(scaled(-_distances(x)) + 32767)
        total = powers.sum(-1, keepdims=True)
        bits = np.frexp(total)[1].astype(np.int64)
        inverse = reciprocal(rounding_shift(total << 17, bits) - 3 * 2**15)
        return saturate(rounding_shift(powers * inverse, np.maximum(bits - 1, 0)), INT16)

    return softmax


def _exponentials(x: Array) -> tuple[Array, Array, Array]:
    """For float32: x less the largest of its row, exp of that, and its sum in order."""
    with np.errstate(invalid="ignore", over="ignore"):
        below = x - x.max(-1, keepdims=True, initial=-np.inf)
    powers = in_float32(np.exp, below)
    return below, powers, np.cumsum(powers, -1)[..., -1:]


# The roundings for int16: the precision of their tables, and how they scale a distance.
_TABLES = {
    "float32_tables": ("float32", "double"),
    "float32_tables_single": ("float32", "single"),
    "float64_tables": ("float64", "double"),
}


@dataclass(frozen=True)
class Softmax(Operator):
    """The result spans [0, 1) with its whole type, or with the upper half if x is int16.

    Its scale may be off in the last digits, as converters leave it.
    """

    name = "softmax"
    beta: float = 1.0

    def __post_init__(self) -> None:
        self._set(beta=float(as_real("beta", self.beta)))
        if self.beta < 0:
            raise ValueError(f"beta is {self.beta}; it cannot be negative")

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_rank("x", x)
        if x.dtype == FLOAT32:
            return TensorInfo.of(x.shape, FLOAT32)
        check_quantized("x", x, QUANTIZED_TYPES)
        dtype = INT16 if to is not None and to.dtype == INT16 else x.dtype
        low, high = (0, 2**15 - 1) if x.dtype == INT16 else LIMITS[dtype]
        steps = high - low + 1
        near = to is not None and to.axis is None and abs(to.scale * steps - 1) <= 0.001
        return TensorInfo.of(x.shape, QParams(to.scale if to and near else 1 / steps, low, dtype))

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return len(x.shape) == 1

    def _powers(self, x: TensorInfo) -> Array:
        """By distance, in float32."""
        with np.errstate(over="ignore"):
            step = np.minimum(x.scale * np.float32(self.beta), np.float32(2**20))
        return in_float32(np.exp, -step * np.arange(256, dtype=FLOAT32))

    def _of_bytes(self, book: Rulebook, rounding: str, y: TensorInfo, x: TensorInfo) -> Step:
        if rounding == "float32":
            return FloatSoftmax(self._powers(x), y.scale, y.dtype)
        if rounding == "16_bit_powers":
            return Formula(_in_16_bits(self._powers(x), y))
        real = self.beta * float(x.scale) * 2**26
        if real <= 1:
            book.refusals.append(f"beta is {self.beta:g}, which makes its multiplier too small")
            return FixedPointSoftmax(0, 0, 255, y.dtype)
        multiplier, shift = quantize_multiplier(min(real, 2**31 - 1))
        return FixedPointSoftmax(multiplier, -shift, (31 << 26) >> -shift, y.dtype)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        if x.dtype == FLOAT32:
            book.rule("float_function", "float32")
            return Formula(lambda real: np.divide(*_exponentials(real * self.beta)[1:]))
        cases = ["widening"] if x.dtype != y.dtype else []
        rounding = book.rule("softmax", *cases, x.dtype.name).rounding
        if (x.dtype == INT16) != (rounding in _TABLES):
            raise NoRule(f"like is {book.preset.name!r}, which has no softmax of {x.dtype}")
        if x.dtype == INT16:
            precision, scaling = _TABLES[rounding]
            scaled = rescaling(self.beta * float(x.scale) / (10 / 65535), scaling, y)
            return Formula(_by_tables(scaled, precision))
        if rounding == "float64":
            return Formula(_in_float64(y, x, self.beta))
        step = self._of_bytes(book, rounding, y, x)
        return Formula(step.compute) if y.dtype == INT16 else step  # the kernels write bytes


class ScaledSoftmax(Softmax):
    """ONNX's, whose result may have any parameters."""

    name = "scaled_softmax"

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        return TensorInfo.of(x.shape, check_to(to, super().infer(x, to=None).params))

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        is_usual = super().infer(x, to=y.params).params == y.params
        if not is_usual and book.rule("softmax", x.dtype.name).rounding != "float64":
            raise NoRule(f"like is {book.preset.name!r}, whose softmax cannot give {y.params}")
        return super().plan(book, y, x)
