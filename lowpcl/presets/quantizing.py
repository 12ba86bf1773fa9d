"""How each runtime rounds real numbers to stored integers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.calibration import check_quantize
from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.fixed_point import fma, round_away
from lowpcl.core.scaling import saturate
from lowpcl.core.steps import Split, Step
from lowpcl.core.values import QParams, broadcastable

from .preset import Like, NoRule, as_preset


@dataclass(frozen=True)
class Rounded(Step):
    """float32 values in steps of a scale."""

    to: QParams
    roundings: Split[str]

    def _round(self, rounding: str, real: Array) -> Array:
        scale, zero_point = broadcastable(self.to, real.ndim)
        with np.errstate(over="ignore", invalid="ignore"):
            match rounding:
                case "reciprocal":
                    steps = np.rint(np.nan_to_num(real * (1 / scale))) + zero_point
                case "reciprocal_sum":
                    steps = np.rint(np.nan_to_num(real * (1 / scale) + zero_point.astype(FLOAT32)))
                case "fused":
                    steps = np.rint(np.nan_to_num(fma(real, 1 / scale, zero_point)))
                case "even":
                    steps = np.rint(real / scale) + zero_point
                case "away":
                    steps = round_away(real / scale) + zero_point
                case _:
                    steps = round_away(real.astype(np.float64) / scale) + zero_point
        return saturate(steps, self.to.dtype)

    def compute(self, x: Array) -> Array:
        return self.roundings.apply(self._round, x)


def plan_quantize(
    x: Any,
    to: QParams | None,
    dtype: Any,
    symmetric: bool,
    axis: int | None,
    ties: str,
    like: Like | None,
) -> tuple[Array, Rounded]:
    """For the function `quantize`: x as float32, and the step that rounds it."""
    checks.check_choice("ties", ties, ("even", "away"))
    if str(dtype) in ("int4", "uint4"):
        raise TypeError(f"dtype is {dtype!r}, which comes only in blocks; pass block=32")
    if like is None:
        x, to = check_quantize(x, to, dtype, symmetric, axis)
        return x, Rounded(to, Split(ties))
    if ties != "even":
        raise ValueError(f"ties is {ties!r}, but like decides the rounding; pass only one of them")
    preset = as_preset(like)
    try:
        method = preset.rule("choose_params").rounding if to is None else None
    except NoRule:
        remedy = "block=32" if preset.find("block_weights") else "to"
        raise NoRule(
            f"like is {preset.name!r}, which does not choose parameters; pass {remedy}"
        ) from None
    x, to = check_quantize(x, to, dtype, symmetric, axis, method)
    cases = [] if to.axis is None else ["per_channel"]
    rule = preset.rule("quantize", *cases, to.dtype.name)
    return x, Rounded(to, rule.split(x.size if to.axis is None else 0, str))
