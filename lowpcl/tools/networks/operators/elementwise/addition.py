"""Sums and differences of two tensors, element by element. Their shapes broadcast."""

import math
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import ClassVar

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import BYTE_TYPES, INT16, UINT8, Array, Shape
from lowpcl.core.scaling import clamp_limits, real_multiplier
from lowpcl.core.steps import Function, Split
from lowpcl.core.values import QParams
from lowpcl.presets import NoRule, Rule
from lowpcl.tools.networks.operators.base import holding
from lowpcl.tools.networks.operators.operands import check_quantized, check_to
from lowpcl.tools.networks.operators.rulebook import Rulebook, split_by
from lowpcl.tools.networks.tensors import TensorInfo

from .addition_formulas import (
    TFLITE_SUMS,
    WRAPPED_SUMS,
    CommonScale,
    float_sum,
    fused_sum,
    shifted_sum,
    tflite_sum,
    weighted_sum,
)
from .pointwise import Activated


def _stretches(a: Shape, b: Shape) -> list[tuple[str, int]]:
    """From the last axis outward: which operand is repeated, and over how many results."""

    def repeated(sizes: tuple[int, int]) -> str:
        return "neither" if sizes[0] == sizes[1] else "a" if sizes[0] == 1 else "b"

    axes = [sizes for sizes in zip_longest(a[::-1], b[::-1], fillvalue=1) if sizes != (1, 1)]
    found = [(which, math.prod(map(max, sizes))) for which, sizes in groupby(axes, repeated)]
    return found or [("neither", 1)]


def vector_loop(a: Shape, b: Shape) -> tuple[int, bool]:
    """How many results LiteRT's vector loop takes at a time, and whether it repeats one value.

    LiteRT knows five stretches of axes, any of which may be missing: both operands vary; one is
    repeated; both vary; the other is repeated; both vary.
    """
    order, lengths = zip(*_stretches(a, b), strict=True)
    is_regular = order.count("a") <= 1 and order.count("b") <= 1
    return lengths[0] if is_regular else 1, order[0] != "neither"


def _onnxruntime_swaps(a: Shape, b: Shape) -> bool:
    """It puts b first if a has one value along the axis that its inner loop runs over.

    That is the last axis on which either has more, or else the first one that they share.
    """
    if not a or not b:
        return not a or a[-1] == 1
    shared = list(zip(a[::-1], b[::-1], strict=False))
    return next((sizes for sizes in shared if sizes != (1, 1)), shared[-1])[0] == 1


def _shifts(y: TensorInfo, a: TensorInfo, b: TensorInfo) -> list[int] | None:
    """How far each operand goes right to reach the scale of y, if all scales are powers of two."""
    exponents = np.log2([y.scale, a.scale, b.scale])
    if np.any(abs(exponents - np.rint(exponents)) >= 0.001):
        return None
    return [round(exponents[0]) - round(exponent) for exponent in exponents[1:]]


_FLOAT_SUMS = ("float32_fused", "float32")
_WEIGHTED_SUMS = ("weighted_sum", "weighted_sum_away")


@dataclass(frozen=True)
class _Sum(Activated):
    """`pot_scale_int16` is an old file's wish for a mere shift, if scales are powers of two."""

    sign: ClassVar[int]
    pot_scale_int16: bool = False

    def plain(self, a: Array, b: Array) -> Array:
        return self._clamped(a + self.sign * b)

    def _rule(self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> Rule:
        ratios = real_multiplier([a.scale, b.scale], 1, y.scale, "float32")
        is_wide = y.dtype != INT16 and 255 * ratios.sum() >= 2**15 - 256  # it may pass 16 bits
        repeats_one, broadcasts = vector_loop(a.shape, b.shape)[1], not a.size == b.size == y.size
        by_shift = self.pot_scale_int16 and y.dtype == INT16 and _shifts(y, a, b)
        applies = {
            "broadcast_shift": by_shift and broadcasts,
            "shift": by_shift,
            "wide_scalar": is_wide and repeats_one,
            f"wide_{y.dtype}": is_wide,
            "unbroadcast_uint8": y.dtype == UINT8 and a.shape == b.shape,
            "broadcast_int16": y.dtype == INT16 and broadcasts,
            y.dtype.name: True,
            "scalar": repeats_one,
            "broadcast": a.shape != b.shape,
        }
        return book.rule(self.name, *holding(applies), ratios=ratios.tolist())

    def _check_reach(
        self, book: Rulebook, rounding: str, y: TensorInfo, a: TensorInfo, b: TensorInfo
    ) -> None:
        """A rounding means nothing outside the types and scales that its runtime gives it."""
        ratio = float(max(a.scale, b.scale)) / float(y.scale)
        if rounding in _WEIGHTED_SUMS:
            low, high = 2.0**-40, 2.0**20  # so that the one shift goes right, and within int64
        elif rounding in (*TFLITE_SUMS, *WRAPPED_SUMS):
            low, high = 0, 2.0**14 if y.dtype == INT16 else 2.0**19
        else:
            return
        if not low <= ratio < high:
            raise NoRule(
                f"to has scale {y.scale}, at which {book.preset.name} aborts or overflows in "
                f"{self.name}, as every runtime does; use one near {max(a.scale, b.scale)}"
            )

    def _by_shift(
        self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo, limits: tuple[int, int]
    ) -> Function:
        shifts = _shifts(y, a, b)
        if y.dtype != INT16 or not shifts or min(shifts) != 0 or max(shifts) > 31:
            raise NoRule(
                f"like is {book.preset.name!r}, which can only shift one int16 operand of this "
                f"{self.name} right, and here that is not enough; use 'tflite-micro'"
            )
        return shifted_sum(shifts, self.sign, limits)

    def formula(
        self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo
    ) -> Split[Function]:
        to, rule = y.per_tensor, self._rule(book, y, a, b)
        limits = clamp_limits(self.activation, to, rule.bounds)

        def formula(rounding: str) -> Function:
            self._check_reach(book, rounding, y, a, b)
            if rounding in (*TFLITE_SUMS, *WRAPPED_SUMS):
                unwrapped = WRAPPED_SUMS.get(rounding, rounding)
                common = CommonScale.of(unwrapped, a, b, to, limits, rule.multiplier)
                return tflite_sum(common, self.sign, a, b, wraps=rounding in WRAPPED_SUMS)
            if rounding == "shifted":
                return self._by_shift(book, y, a, b, limits)
            if rounding in _WEIGHTED_SUMS:
                return weighted_sum(rounding, self.sign, a, b, to, limits)
            if rounding in _FLOAT_SUMS:
                return float_sum(rounding, a, b, to, limits)
            book.keep_together(2)  # a batch of one may be swapped where a larger one is not
            if not _onnxruntime_swaps(a.shape, b.shape):
                return fused_sum(a, b, to, limits)
            swapped = fused_sum(b, a, to, limits)
            return lambda p, q: swapped(q, p)

        run = vector_loop(a.shape, b.shape)[0]
        if rule.rounding in _FLOAT_SUMS:  # PyTorch's loop takes any broadcast
            run = _stretches(a.shape, b.shape)[0][1]
        return split_by(book, rule, run, formula)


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
