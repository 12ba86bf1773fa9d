"""Sums and differences of two tensors, element by element. Their shapes broadcast."""

import math
from itertools import groupby, zip_longest
from typing import ClassVar

import numpy as np

from ..core import checks
from ..core.checks import BYTE_TYPES, INT16, Array, Shape
from ..core.fixed_point import high_mul, rounding_shift
from ..core.operands import check_quantized, check_to
from ..core.presets import TFLITE, Rule, Rulebook, define_rules
from ..core.rounding import apply_stage
from ..core.scaling import clamp_limits, make_stage, real_multiplier
from ..core.stages import quantize_multiplier
from ..core.tensors import TensorInfo
from ..core.values import QParams
from .pointwise import Activated
from .steps import Function, Split, split_by


def vector_loop(a: Shape, b: Shape) -> tuple[int, bool]:
    """How many results LiteRT's vector loop takes at a time, and whether it repeats one value.

    From the last axis outward, LiteRT knows five stretches of axes, any of which may be missing:
    both operands vary; one is repeated; both vary; the other is repeated; both vary.
    """

    def repeated(sizes: tuple[int, int]) -> str:
        return "neither" if sizes[0] == sizes[1] else "a" if sizes[0] == 1 else "b"

    axes = [sizes for sizes in zip_longest(a[::-1], b[::-1], fillvalue=1) if sizes != (1, 1)]
    stretches = [(which, math.prod(map(max, sizes))) for which, sizes in groupby(axes, repeated)]
    if not stretches:
        return 1, False
    order, (innermost, length) = [which for which, _ in stretches], stretches[0]
    is_regular = order.count("a") <= 1 and order.count("b") <= 1
    return length if is_regular else 1, innermost != "neither"


def _onnxruntime_swaps(a: Shape, b: Shape) -> bool:
    """It puts b first if a has one value along the axis that its inner loop runs over.

    That is the last axis on which either has more, or else the first one that they share.
    """
    if not a or not b:
        return not a or a[-1] == 1
    shared = list(zip(a[::-1], b[::-1], strict=False))
    return next((sizes for sizes in shared if sizes != (1, 1)), shared[-1])[0] == 1


def _tflite_term(rounding: str, x: TensorInfo, unit: float, left: int) -> Function:
    multiplier, shift = quantize_multiplier(float(x.scale) / unit)

    def term(q: Array) -> Array:
        if rounding == "all_single":
            product = (q - x.zero_point << left) * multiplier
            return np.asarray((product + (1 << 30 + shift)) >> 31 + shift)
        if rounding == "single" and shift <= left:
            return high_mul(q - x.zero_point << left - shift, multiplier)
        scaled = high_mul(q - x.zero_point << left, multiplier)
        return scaled >> shift if rounding == "floor" else rounding_shift(scaled, shift)

    return term


def _tflite_sum(
    rounding: str, sign: int, a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]
) -> Function:
    """Each operand is shifted left and brought to a common scale, under `rounding`."""
    unit, left = 2 * float(max(a.scale, b.scale)), 15 if to.dtype == INT16 else 20
    first, second = (_tflite_term(rounding, x, unit, left) for x in (a, b))
    last = "single" if rounding == "all_single" else "double"
    stage = make_stage(unit / (2**left * float(to.scale)), last, to, *limits)
    return lambda p, q: apply_stage(first(p) + sign * second(q), stage)


def _weighted_sum(
    sign: int, a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]
) -> Function:
    """XNNPACK: the larger ratio of scales becomes a 21-bit integer, and the sum is rounded once."""
    ratios = real_multiplier([a.scale, b.scale], 1, to.scale, "float32")
    bits = 21 - math.frexp(ratios.max())[1]
    a_weight, b_weight = (round(math.ldexp(ratio, bits)) for ratio in ratios)
    stage = make_stage(2.0**-bits, "single", to, *limits)
    return lambda p, q: apply_stage(
        (p - a.zero_point) * a_weight + (q - b.zero_point) * sign * b_weight, stage
    )


def _fused_sum(a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]) -> Function:
    """ONNX Runtime: two fused multiply-adds in float32. float64 holds each product exactly."""
    a_ratio, b_ratio = real_multiplier([a.scale, b.scale], 1, to.scale, "float32")
    zeros = np.float32(a_ratio * a.zero_point + np.float32(b_ratio * b.zero_point))
    offset = np.float32(to.zero_point) - zeros

    def add(p: Array, q: Array) -> Array:
        inner = np.asarray(q * b_ratio + offset, np.float32)
        outer = np.asarray(p * a_ratio + inner, np.float32)
        return np.asarray(np.clip(np.rint(outer), *limits), to.dtype)

    return add


def _is_one_shift(a: TensorInfo, b: TensorInfo, y: TensorInfo) -> bool:
    """Whether all scales are powers of two, and not all the same."""
    exponents = np.log2([a.scale, b.scale, y.scale])
    return bool(np.all(abs(exponents - np.rint(exponents)) < 0.001) and np.ptp(exponents) > 0.5)


_ROUNDINGS = ("double", "single", "all_single", "floor", "weighted_sum")
_CASES = ("scalar", "broadcast", "wide", "shift")
_XNNPACK = Rule("weighted_sum", bounds="even_sum")
_FLAGGED = Rule("double", inexact="in a file that sets pot_scale_int16, it shifts one operand")
_SHIFTS = {f"{preset}/shift": _FLAGGED for preset in TFLITE[1:]}
define_rules(
    "add",
    (*_ROUNDINGS, "fused"),
    {
        "tflite-micro": Rule("double"),
        "litert-reference": Rule("double"),
        "litert-optimized": Rule("single", group=16, leftover="double"),
        "litert-optimized/uint8": Rule("floor", group=8, leftover="double"),
        "litert-optimized/scalar": Rule("floor", group=8, leftover="double"),
        "litert-optimized/wide": Rule(
            "double", inexact="its vector code wraps results that pass 16 bits"
        ),
        "litert-optimized/int16": Rule("double", inexact="its vector code rounds some ties apart"),
        **_SHIFTS,
        "xnnpack": _XNNPACK,
        "onnxruntime": Rule("fused", bounds="even"),
        "cmsis-nn-single": Rule("all_single"),
        "cmsis-nn-single/broadcast": Rule("double"),  # TFLite Micro's own kernel does these
        "tosa": Rule("all_single"),
    },
    cases=_CASES,
)
define_rules(
    "subtract",
    _ROUNDINGS,
    {
        **dict.fromkeys(TFLITE, Rule("double")),
        **_SHIFTS,
        "xnnpack": _XNNPACK,
        "tosa": Rule("all_single"),
    },
    cases=_CASES,
)


class _Sum(Activated):
    sign: ClassVar[int]

    def plain(self, a: Array, b: Array) -> Array:
        return self._clamped(a + self.sign * b)

    def _rule(self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> Rule:
        ratios = real_multiplier([a.scale, b.scale], 1, y.scale, "float32")
        applies = {
            "shift": y.dtype == INT16 and _is_one_shift(a, b, y),
            "wide": y.dtype != INT16 and 255 * ratios.sum() >= 2**15,
            y.dtype.name: True,
            "scalar": vector_loop(a.shape, b.shape)[1],
            "broadcast": a.shape != b.shape,
        }
        cases = [case for case, holds in applies.items() if holds]
        rule = book.rule(self.name, *cases)
        declined = {
            "weighted_sum": y.dtype == INT16 or not 2**-10 <= ratios.min() <= ratios.max() < 2**8,
            "fused": y.dtype == INT16,
        }
        return book.rule(self.name, *cases, declined=True) if declined.get(rule.rounding) else rule

    def formula(
        self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo
    ) -> Split[Function]:
        to, rule = y.per_tensor, self._rule(book, y, a, b)
        limits = clamp_limits(self.activation, to, rule.bounds)

        def formula(rounding: str) -> Function:
            if rounding == "weighted_sum":
                return _weighted_sum(self.sign, a, b, to, limits)
            if rounding != "fused":
                return _tflite_sum(rounding, self.sign, a, b, to, limits)
            book.keep_together(2)  # a batch of one may be swapped where a larger one is not
            if not _onnxruntime_swaps(a.shape, b.shape):
                return _fused_sum(a, b, to, limits)
            swapped = _fused_sum(b, a, to, limits)
            return lambda p, q: swapped(q, p)

        return split_by(book, rule, vector_loop(a.shape, b.shape)[0], formula)


class Add(_Sum):
    name, sign = "add", 1

    def infer(self, a: TensorInfo, b: TensorInfo, *, to: QParams | None) -> TensorInfo:
        """Unlike the other operators, this takes int8 and uint8 together."""
        if a.dtype not in BYTE_TYPES:
            return super().infer(a, b, to=to)
        to = check_to(to, check_quantized("a", a))
        check_quantized("b", b)
        shape = checks.broadcast(a=a.shape, b=b.shape)
        if real_multiplier(max(a.scale, b.scale), 1, to.scale, "float32") >= 2**19:
            raise ValueError(
                f"to has scale {to.scale}, far below those of a and b; use a larger one"
            )
        return TensorInfo.of(shape, to)


class Subtract(_Sum):
    name, sign = "subtract", -1
