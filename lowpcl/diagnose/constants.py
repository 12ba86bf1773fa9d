"""The integer constants of sums and products of two tensors, as a runtime's kernel gets them.

The operators keep these inside their formulas. Tests hold the two to the same bytes.
"""

import math
from typing import NamedTuple

from ..core.checks import INT16
from ..core.presets import Rule
from ..core.scaling import SCALING_ROUNDINGS, make_stage, real_multiplier
from ..core.stages import Stage, quantize_multiplier
from ..core.tensors import TensorInfo

SUMS = ("add", "subtract")
_WEIGHT_BITS = {"weighted_sum": 21, "weighted_sum_away": 22}


class CommonScale(NamedTuple):
    """TFLite's sum: operands are shifted left and rescaled, and their sum goes through a stage."""

    left_shift: int
    multipliers: list[int]
    shifts: list[int]
    stage: Stage


class Weights(NamedTuple):
    """XNNPACK's and QNNPACK's sum: each operand is multiplied, and their sum is shifted right."""

    multipliers: list[int]
    shift: int


def constants_of(
    operator: str, rule: Rule, limits: tuple[int, int], y: TensorInfo, a: TensorInfo, b: TensorInfo
) -> CommonScale | Weights | Stage | None:
    """A product has only a stage. Most rules that work in floating point have nothing."""
    to = y.per_tensor
    if operator not in SUMS:
        real = real_multiplier(a.scale, b.scale, y.scale, rule.multiplier)
        is_plain = rule.rounding in SCALING_ROUNDINGS and real < 2**30
        return make_stage(real, rule.rounding, to, *limits) if is_plain else None
    if rule.rounding in _WEIGHT_BITS:
        ratios = real_multiplier([a.scale, b.scale], 1, y.scale, "float32")
        shift = _WEIGHT_BITS[rule.rounding] - math.frexp(ratios.max())[1]
        return Weights([round(math.ldexp(ratio, shift)) for ratio in ratios], shift)
    if rule.rounding not in ("double", "single", "all_single", "floor"):
        return None
    unit, left = 2 * float(max(a.scale, b.scale)), 15 if y.dtype == INT16 else 20
    multipliers, shifts = quantize_multiplier([float(x.scale) / unit for x in (a, b)])
    last = "single" if rule.rounding == "all_single" else "double"
    stage = make_stage(unit / (2**left * float(y.scale)), last, to, *limits)
    return CommonScale(left, multipliers.tolist(), shifts.tolist(), stage)
