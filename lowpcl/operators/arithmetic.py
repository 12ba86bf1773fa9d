"""Arithmetic on two tensors, element by element. Their shapes broadcast."""

import math
from dataclasses import dataclass
from itertools import groupby, zip_longest

import numpy as np

from ..core import checks
from ..core.checks import Array, Shape
from ..core.fixed_point import high_mul, rounding_shift
from ..core.operands import check_quantized, check_to
from ..core.presets import Rule, Rulebook, define_rules
from ..core.rounding import apply_stage
from ..core.scaling import check_activation, clamp_limits, make_stage, real_multiplier
from ..core.stages import quantize_multiplier
from ..core.tensors import TensorInfo
from ..core.values import QParams
from .base import Operator, broadcasts_samples
from .steps import Function, Step, elementwise, split_by


def _vector_loop(a: Shape, b: Shape) -> tuple[int, bool]:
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


def _tflite_sum(
    rounding: str, a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]
) -> Function:
    """Each operand is shifted left by 20 bits and brought to a common scale, under `rounding`."""
    unit = 2 * float(max(a.scale, b.scale))
    stage = make_stage(unit / (2**20 * float(to.scale)), "double", to, *limits)

    def term(q: Array, x: TensorInfo) -> Array:
        multiplier, shift = quantize_multiplier(float(x.scale) / unit)
        if rounding == "single" and shift <= 20:
            return high_mul(q - x.zero_point << 20 - shift, multiplier)
        scaled = high_mul(q - x.zero_point << 20, multiplier)
        return scaled >> shift if rounding == "floor" else rounding_shift(scaled, shift)

    return lambda p, q: apply_stage(term(p, a) + term(q, b), stage)


def _weighted_sum(a: TensorInfo, b: TensorInfo, to: QParams, limits: tuple[int, int]) -> Function:
    """XNNPACK: the larger ratio of scales becomes a 21-bit integer, and the sum is rounded once."""
    ratios = real_multiplier([a.scale, b.scale], 1, to.scale, "float32")
    bits = 21 - math.frexp(ratios.max())[1]
    a_weight, b_weight = (round(math.ldexp(ratio, bits)) for ratio in ratios)
    stage = make_stage(2.0**-bits, "single", to, *limits)
    return lambda p, q: apply_stage(
        (p - a.zero_point) * a_weight + (q - b.zero_point) * b_weight, stage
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


define_rules(
    "add",
    ("double", "single", "floor", "weighted_sum", "fused"),
    {
        "tflite-micro": Rule("double"),
        "litert-reference": Rule("double"),
        "litert-optimized": Rule("single", group=16, leftover="double"),
        "litert-optimized/uint8": Rule("floor", group=8, leftover="double"),
        "litert-optimized/scalar": Rule("floor", group=8, leftover="double"),
        "litert-optimized/wide": Rule(
            "double", inexact="its vector code wraps results that pass 16 bits"
        ),
        "xnnpack": Rule("weighted_sum", bounds="even_sum"),
        "onnxruntime": Rule("fused", bounds="even"),
    },
    cases=("scalar", "wide"),
)


@dataclass(frozen=True)
class Add(Operator):
    name = "add"
    activation: str | None = None

    def __post_init__(self) -> None:
        check_activation(self.activation)

    def infer(self, a: TensorInfo, b: TensorInfo, *, to: QParams | None) -> TensorInfo:
        to = check_to(to, check_quantized("a", a))
        check_quantized("b", b)
        shape = checks.broadcast(a=a.shape, b=b.shape)
        if real_multiplier(max(a.scale, b.scale), 1, to.scale, "float32") >= 2**19:
            raise ValueError(
                f"to has scale {to.scale}, far below those of a and b; use a larger one"
            )
        return TensorInfo.of(shape, to)

    def mixes_samples(self, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> bool:
        return broadcasts_samples(y, a, b)

    def plan(self, book: Rulebook, y: TensorInfo, a: TensorInfo, b: TensorInfo) -> Step:
        to, (run, repeats_one) = y.per_tensor, _vector_loop(a.shape, b.shape)
        ratios = real_multiplier([a.scale, b.scale], 1, to.scale, "float32")
        applies = {"wide": 255 * ratios.sum() >= 2**15, to.dtype.name: True, "scalar": repeats_one}
        cases = [case for case, holds in applies.items() if holds]
        rule = book.rule("add", *cases)
        if rule.rounding == "weighted_sum" and not 2**-10 <= ratios.min() <= ratios.max() < 2**8:
            rule = book.rule("add", *cases, declined=True)
        limits = clamp_limits(self.activation, to, rule.bounds)

        def formula(rounding: str) -> Function:
            if rounding == "weighted_sum":
                return _weighted_sum(a, b, to, limits)
            if rounding != "fused":
                return _tflite_sum(rounding, a, b, to, limits)
            book.keep_together(2)  # a batch of one may be swapped where a larger one is not
            if not _onnxruntime_swaps(a.shape, b.shape):
                return _fused_sum(a, b, to, limits)
            swapped = _fused_sum(b, a, to, limits)
            return lambda p, q: swapped(q, p)

        return elementwise(split_by(book, rule, run, formula), a, b)
