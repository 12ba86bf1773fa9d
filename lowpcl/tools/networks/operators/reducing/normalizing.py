"""Operators that normalize along the last axis: to a length of 1, or to logarithms of shares."""

import math

import numpy as np

from lowpcl.core.checks import BYTE_TYPES, FLOAT32, INT32_MAX, LIMITS, UINT8, Array
from lowpcl.core.fixed_point import high_mul, rounding_shift
from lowpcl.core.scaling import saturate
from lowpcl.core.stages import quantize_multiplier
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.elementwise.exponentials import Series
from lowpcl.tools.networks.operators.elementwise.pointwise import in_float32
from lowpcl.tools.networks.operators.operands import check_quantized, check_rank
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.tensors import TensorInfo

_Q = Series(32)  # Qm has m bits before the point


def _bits(x: Array) -> Array:
    return np.asarray(np.frexp(x)[1], np.int64)


def _inverse_root(x: Array) -> tuple[Array, Array]:
    """1 / sqrt(x) as a multiplier in Q0 and a right shift, by five Newton steps in Q3."""
    pairs = (29 - _bits(x)) // 2  # of bits, that bring x into [2**27, 2**29)
    scaled = np.where(pairs < 0, x >> abs(2 * pairs), x << abs(2 * pairs))
    half, root = rounding_shift(scaled >> 1, 1), np.full_like(x, _Q.constant(1, 3))
    for _ in range(5):
        cube = _Q.saturated(_Q.times(_Q.times(root, root), root) << 6)
        root = _Q.saturated((_Q.times(root, _Q.constant(1.5, 3)) - _Q.times(half, cube)) << 3)
    root, shift = _Q.times(root, _Q.constant(math.sqrt(0.5))), 11 - pairs
    root, shift = root << np.maximum(-shift, 0), np.maximum(shift, 0)
    return np.where(x > 1, root, INT32_MAX), np.where(x > 1, shift, 0)


def _logarithm(x: Array) -> Array:
    """From Q12 to Q5, for x >= 1: whole half-octaves, and a ratio of polynomials for the rest."""
    constant, times = _Q.constant, _Q.times
    root_half, fourth_root = constant(math.sqrt(0.5)), 2**0.25
    # Two ways to write x as rest * 2**octaves. The smaller rest is within [sqrt(1/2), 1).
    bits, lower_bits = _bits(x), _bits(times(x, root_half))
    turned = _Q.saturated(times(x << (31 - bits), root_half) << 1)
    rest = np.minimum(turned, _Q.saturated(x << (31 - lower_bits)))
    octaves = np.maximum(4 * (bits - 20) + 1, 4 * (lower_bits - 19) - 1) * constant(1 / 4, 6)
    centre = constant(1 / fourth_root)
    mean, gap = (rest + centre + 1) >> 1, 2 * (rest - centre)
    square = times(gap, gap)
    above = times(gap, rest) + times(times(gap, square), constant(11 / 240 * fourth_root))
    inner = (
        constant(2 / fourth_root - fourth_root) + gap + times(square, constant(fourth_root / 20))
    )
    below = times(mean, inner) + times(gap, constant(fourth_root / 4))  # less 1
    inverse = _Q.saturated(_Q.reciprocal((below + constant(1)) >> 1))
    whole = times(octaves, constant(math.log(2)))
    return _Q.saturated((whole + times(rounding_shift(above, 6), inverse)) << 1)


class Normalizing(Operator):
    """A quantized result has fixed parameters."""

    def fixed(self, x: TensorInfo) -> QParams:
        raise NotImplementedError

    def plain(self, x: Array) -> Array:
        raise NotImplementedError

    def of_bytes(self, rounding: str, y: TensorInfo, x: TensorInfo, q: Array) -> Array:
        """The result before it saturates, from the stored values q as int64."""
        raise NotImplementedError

    def infer(self, x: TensorInfo, *, to: QParams | None) -> TensorInfo:
        check_rank("x", x)
        if x.dtype == FLOAT32:
            return TensorInfo.of(x.shape, FLOAT32)
        check_quantized("x", x, BYTE_TYPES)
        return TensorInfo.of(x.shape, self.fixed(x))

    def mixes_samples(self, y: TensorInfo, x: TensorInfo) -> bool:
        return len(y.shape) == 1

    def _of_floats(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.plain(x.astype(np.float64)).astype(FLOAT32)

    def plan(self, book: Rulebook, y: TensorInfo, x: TensorInfo) -> Step:
        if x.dtype == FLOAT32:
            book.rule("float_function", "sum")
            return Formula(self._of_floats)
        rounding = book.rule(self.name, x.dtype.name).rounding
        return Formula(lambda q: saturate(self.of_bytes(rounding, y, x, q.astype(int)), y.dtype))


class L2Normalize(Normalizing):
    name = "l2_normalize"

    def fixed(self, x: TensorInfo) -> QParams:
        return QParams(1 / 128, 128 if x.dtype == UINT8 else 0, x.dtype)

    def plain(self, x: Array) -> Array:
        return np.asarray(x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-6))

    def of_bytes(self, rounding: str, y: TensorInfo, x: TensorInfo, q: Array) -> Array:
        centred = q - x.zero_point
        multiplier, shift = _inverse_root((centred**2).sum(-1, keepdims=True))
        # The result's scale asks for 7 more bits. The int8 kernel first takes them off the shift.
        spared = 0 if x.dtype == UINT8 else np.minimum(shift, 7)
        steps = rounding_shift(high_mul(centred << (7 - spared), multiplier), shift - spared)
        return np.asarray(steps + y.zero_point)


class LogSoftmax(Normalizing):
    name = "log_softmax"

    def fixed(self, x: TensorInfo) -> QParams:
        return QParams(1 / 16, LIMITS[x.dtype][1], x.dtype)

    def plain(self, x: Array) -> Array:
        below = x - x.max(-1, keepdims=True)
        return np.asarray(below - np.log(np.exp(below).sum(-1, keepdims=True)))

    def of_bytes(self, rounding: str, y: TensorInfo, x: TensorInfo, q: Array) -> Array:
        top = q.max(-1, keepdims=True)
        if rounding == "float32":
            powers = in_float32(np.exp, -x.scale * (top - q).astype(FLOAT32))
            total = np.cumsum(powers, -1)[..., -1:]  # unlike sum, cumsum adds in order
            offset = (x.scale * top.astype(FLOAT32) + in_float32(np.log, total)) / y.scale
            return np.asarray(
                np.rint(x.scale / y.scale * q.astype(FLOAT32) - offset) + y.zero_point
            )
        multiplier, shift = quantize_multiplier(np.clip(float(x.scale) * 2**26, 1, INT32_MAX))
        reach = (31 << 26) >> -shift  # greater distances from the top count as infinite
        near = top - q <= reach
        below = high_mul(np.where(near, q - top, 0) << -shift, multiplier)  # in Q5
        powers = np.where(near, rounding_shift(_Q.exp(below, 5), 12), 0)
        total = np.minimum(powers.sum(-1, keepdims=True), INT32_MAX)
        steps = rounding_shift(below - _logarithm(total), 22)
        return np.where(near, steps + y.zero_point, LIMITS[y.dtype][0])
