"""Sums and differences of two tensors, element by element. Their shapes broadcast."""

import math
from itertools import groupby, zip_longest
from typing import ClassVar

import numpy as np

from ..core import checks
from ..core.checks import BYTE_TYPES, INT16, UINT8, Array, Shape
from ..core.operands import check_quantized, check_to
from ..core.presets import TFLITE, TORCH, Rule, Rulebook, define_rules
from ..core.scaling import clamp_limits, real_multiplier
from ..core.tensors import TensorInfo
from ..core.values import QParams
from .pointwise import Activated
from .steps import Function, Split, split_by
from .sums import TFLITE_SUMS, float_sum, fused_sum, tflite_sum, weighted_sum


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
# The weighted sums take only these ratios of an operand's scale to the result's.
_RATIOS = {"weighted_sum": (2**-10, 2**8), "weighted_sum_away": (2**-14, 2**8)}
_ROUNDINGS = (*TFLITE_SUMS, *_RATIOS)
_CASES = ("scalar", "broadcast", "wide", "shift", "unbroadcast_uint8")
_XNNPACK = Rule("weighted_sum", bounds="even_sum")
_FLAGGED = Rule("double", inexact="in a file that sets pot_scale_int16, it shifts one operand")
_SHIFTS = {f"{preset}/shift": _FLAGGED for preset in TFLITE[1:]}
define_rules(
    "add",
    (*_ROUNDINGS, *_FLOAT_SUMS, "fused"),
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
        **dict.fromkeys(TORCH, Rule("float32_fused", group=64, leftover="float32")),
        "torch-qnnpack/unbroadcast_uint8": Rule("weighted_sum_away"),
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
            "unbroadcast_uint8": y.dtype == UINT8 and a.shape == b.shape,
            y.dtype.name: True,
            "scalar": vector_loop(a.shape, b.shape)[1],
            "broadcast": a.shape != b.shape,
        }
        cases = [case for case, holds in applies.items() if holds]
        rule = book.rule(self.name, *cases)
        low, high = _RATIOS.get(rule.rounding, (0, math.inf))
        takes_type = y.dtype != INT16 or rule.rounding in TFLITE_SUMS
        if takes_type and low <= ratios.min() <= ratios.max() < high:
            return rule
        return book.rule(self.name, *cases, declined=True)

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
            if rounding in _RATIOS:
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
