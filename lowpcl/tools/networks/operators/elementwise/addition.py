"""Sums and differences of two tensors, element by element. Their shapes broadcast."""

import math
from itertools import groupby, zip_longest
from typing import ClassVar

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import BYTE_TYPES, INT16, UINT8, Array, Shape
from lowpcl.core.operands import check_quantized, check_to
from lowpcl.core.scaling import clamp_limits, real_multiplier
from lowpcl.core.steps import Function, Split
from lowpcl.core.tensors import TensorInfo
from lowpcl.core.values import QParams
from lowpcl.presets import Rule, Rulebook, split_by

from .addition_formulas import TFLITE_SUMS, float_sum, fused_sum, tflite_sum, weighted_sum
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


def _is_one_shift(a: TensorInfo, b: TensorInfo, y: TensorInfo) -> bool:
    """Whether all scales are powers of two, and not all the same."""
    exponents = np.log2([a.scale, b.scale, y.scale])
    return bool(np.all(abs(exponents - np.rint(exponents)) < 0.001) and np.ptp(exponents) > 0.5)


_FLOAT_SUMS = ("float32_fused", "float32")
_WEIGHTED_SUMS = ("weighted_sum", "weighted_sum_away")


class _Sum(Activated):
    sign: ClassVar[int]

    def plain(self, a: Array, b: Array) -> Array:
        return self._clamped(a + self.sign * b)

    def _rule(self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> Rule:
        ratios = real_multiplier([a.scale, b.scale], 1, y.scale, "float32")
        applies = {
            "shift": y.dtype == INT16 and _is_one_shift(a, b, y),
            "wide": y.dtype != INT16 and 255 * ratios.sum() >= 2**15,
            "unbroadcast_uint8": y.dtype == UINT8 and a.shape == b.shape,
            y.dtype.name: True,
            "scalar": vector_loop(a.shape, b.shape)[1],
            "broadcast": a.shape != b.shape,
        }
        cases = [case for case, holds in applies.items() if holds]
        return book.rule(self.name, *cases, ratios=ratios.tolist())

    def formula(
        self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo
    ) -> Split[Function]:
        to, rule = y.per_tensor, self._rule(book, y, a, b)
        limits = clamp_limits(self.activation, to, rule.bounds)
        if float(max(a.scale, b.scale)) / float(y.scale) >= (2**14 if y.dtype == INT16 else 2**19):
            book.caveats.append(f"runtimes abort or overflow in a {self.name} to scale {y.scale}")

        def formula(rounding: str) -> Function:
            if rounding in TFLITE_SUMS:
                return tflite_sum(rounding, self.sign, a, b, to, limits)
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
