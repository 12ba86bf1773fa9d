"""What all layers ask of their operands and of `to`."""

from typing import Any

import numpy as np

from . import checks
from .checks import BYTE_TYPES, LIMITS, Array, DType
from .values import QArray, QParams, with_params

LAYOUTS = ("NHWC", "NCHW")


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


def check_input(
    name: str, x: Any, allowed: tuple[DType, ...] = BYTE_TYPES, min_rank: int = 0
) -> QArray:
    checks.check_instance(name, x, QArray)
    values = checks.as_tensor(name, x.values, allowed, min_rank)
    return with_params(values, check_per_tensor(name, x.params))


def check_image(x: Any, layout: str = "NHWC") -> QArray:
    checks.check_choice("layout", layout, LAYOUTS)
    image = check_input("x", x)
    if len(image.shape) != 4:
        raise ValueError(f"x has shape {image.shape}; give it four dimensions, {layout}")
    return image


def check_to(to: Any, default: QParams | None, allowed: tuple[DType, ...] = BYTE_TYPES) -> QParams:
    params = check_per_tensor("to", default if to is None else to)
    checks.as_dtype("the dtype of to", params.dtype, allowed)
    return params


def away(x: Any) -> Array:
    """float32 values rounded with ties away from zero. In float64, adding a half is exact."""
    return np.asarray(np.trunc(np.asarray(x, np.float64) + np.copysign(0.5, x)))


def nearest(real: Any, params: QParams) -> Array:
    """The stored integers for float32 constants, with ties away from zero."""
    with np.errstate(over="ignore"):
        steps = away(real / params.scale) + params.zero_point
    return np.asarray(np.clip(steps, *LIMITS[params.dtype]), params.dtype)
