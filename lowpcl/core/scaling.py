"""From real scales to a stage: its multiplier, and the bounds of a fused activation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import checks
from .checks import FLOAT32, LIMITS, Array, DType
from .fixed_point import round_away, shift_ties_up
from .stages import (
    RECIPES,
    ROUNDINGS,
    FixedPoint,
    FloatScale,
    FunctionScale,
    RoundingFunction,
    quantize_multiplier,
)
from .values import QParams

# The ways to form a_scale * b_scale / out_scale from three float32 arrays.
MULTIPLIER_FORMS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "float64": lambda a, b, out: a.astype(float) * b.astype(float) / out.astype(float),
    "float32": lambda a, b, out: a * b / out,
    "float32_product": lambda a, b, out: (a * b).astype(float) / out.astype(float),
}
# The float64 form, rounded to fit a signed integer of so many bits.
MULTIPLIER_WIDTHS = {f"{bits}_bits": bits for bits in range(2, 33)}
# The roundings that a real multiplier is enough to define, and the usual ones among them.
REAL_ROUNDINGS = tuple(
    r for r, recipe in RECIPES.items() if recipe.kind in (FixedPoint, FloatScale)
)
SCALING_ROUNDINGS = tuple(r for r in REAL_ROUNDINGS if r in ROUNDINGS)
BOUND_ROUNDINGS = ("away", "even", "even_sum", "float64")
ACTIVATIONS = {"relu": (0, np.inf), "relu6": (0, 6), "relu_n1_to_1": (-1, 1)}


def check_activation(activation: str | None) -> None:
    checks.check_choice("activation", activation, (None, *ACTIVATIONS))


def real_multiplier(a_scale: Any, b_scale: Any, out_scale: Any, form: str) -> Array:
    """a_scale * b_scale / out_scale as float64, formed in one of the MULTIPLIER_FORMS or WIDTHS."""
    if bits := MULTIPLIER_WIDTHS.get(form):
        exact = real_multiplier(a_scale, b_scale, out_scale, "float64")
        multiplier, shift = short_multiplier(exact, bits)
        return np.asarray(multiplier * 2.0 ** (1 - bits - shift))
    scales = [np.asarray(scale, FLOAT32) for scale in (a_scale, b_scale, out_scale)]
    with np.errstate(over="ignore"):  # the stages refuse an infinite multiplier
        return np.asarray(MULTIPLIER_FORMS[form](*scales), np.float64)


def short_multiplier(real: Array, bits: int = 16) -> tuple[Array, Array]:
    """As quantize_multiplier, in fewer bits: real is about multiplier * 2**(1 - bits - shift)."""
    multiplier, shift = (np.asarray(part, np.int64) for part in quantize_multiplier(real))
    return np.minimum(shift_ties_up(multiplier, 32 - bits), 2 ** (bits - 1) - 1), shift


def make_stage(
    real: Any,
    rounding: str | RoundingFunction,
    to: QParams,
    low: int | None = None,
    high: int | None = None,
) -> FixedPoint | FloatScale:
    """The stage that scales by `real` under one of the REAL_ROUNDINGS, or a function."""
    if np.max(real, initial=0) >= 2**30:
        raise ValueError(
            f"the scales give a multiplier of {np.max(real):g}; keep it below 2**30, "
            f"with an output scale above {to.scale}"
        )
    if callable(rounding):
        return FunctionScale(real, to.zero_point, to.dtype, low, high, "function", rounding)
    if RECIPES[rounding].kind is FloatScale:
        return FloatScale(real, to.zero_point, to.dtype, low, high, rounding)
    multiplier, shift = quantize_multiplier(real)
    return FixedPoint(multiplier, shift, to.zero_point, to.dtype, low, high, rounding)


def activation_bounds(activation: str | None, to: QParams, ties: str = "away") -> list[Any]:
    """A fused activation as the min and max of a stage."""
    check_activation(activation)
    if activation is None:
        return [None, None]
    limits = np.array(ACTIVATIONS[activation], FLOAT32)
    if ties == "away":
        return list(nearest(limits, to).tolist())
    zero = np.float32(to.zero_point)
    with np.errstate(over="ignore"):
        if ties == "float64":
            steps = round_away(limits.astype(float) / float(to.scale)) + zero
        elif ties == "even_sum":
            steps = np.rint(limits / to.scale + zero)
        else:
            steps = np.rint(limits / to.scale) + zero
    return [int(bound) for bound in np.clip(steps, *checks.LIMITS[to.dtype])]


def clamp_limits(activation: str | None, to: QParams, ties: str = "away") -> tuple[int, int]:
    """The lowest and highest result under a fused activation, or under none."""
    low, high = activation_bounds(activation, to, ties)
    return checks.LIMITS[to.dtype] if activation is None else (low, high)


def check_per_tensor(name: str, params: Any) -> QParams:
    """Parameters with one scale and one zero point, as plain numbers."""
    checks.check_instance(name, params, QParams)
    if params.axis is not None:
        if np.size(params.scale) != 1 or np.size(params.zero_point) != 1:
            raise ValueError(
                f"{name} has parameters per channel, on axis {params.axis}; "
                "give it one scale and one zero point"
            )
        return QParams(params.scale, params.zero_point, params.dtype)
    return params  # type: ignore[no-any-return]


def saturate(steps: Array, dtype: DType) -> Array:
    return np.asarray(np.clip(steps, *LIMITS[dtype]), dtype, order="C")


def nearest(real: Array | np.float32, params: QParams) -> Array:
    """The stored integers for float32 values, with ties away from zero."""
    with np.errstate(over="ignore"):
        return saturate(round_away(real / params.scale) + params.zero_point, params.dtype)
