"""What all layers ask of their operands and of `to`."""

from typing import Any

import numpy as np

from . import checks
from .checks import BYTE_TYPES, FLOAT32, LIMITS, Array, DType
from .fixed_point import round_away
from .tensors import TensorInfo
from .values import QParams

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


def check_quantized(name: str, x: TensorInfo, allowed: tuple[DType, ...] = BYTE_TYPES) -> QParams:
    """The one scale and zero point of an operand."""
    if x.params is None or x.dtype not in allowed:
        found = x.dtype if x.dtype not in allowed else f"{x.dtype} with no scale"
        raise TypeError(f"{name} has dtype {found}, but must be quantized {checks.either(allowed)}")
    return check_per_tensor(name, x.params)


def check_rank(name: str, x: TensorInfo, least: int = 1) -> None:
    if len(x.shape) < least:
        raise ValueError(f"{name} has shape {x.shape}; give it at least {least} dimension(s)")


def check_image(x: TensorInfo, layout: str = "NHWC") -> None:
    checks.check_choice("layout", layout, LAYOUTS)
    if len(x.shape) != 4:
        raise ValueError(f"x has shape {x.shape}; give it four dimensions, {layout}")


def check_to(to: Any, default: QParams | None, allowed: tuple[DType, ...] = BYTE_TYPES) -> QParams:
    params = check_per_tensor("to", default if to is None else to)
    checks.as_dtype("the dtype of to", params.dtype, allowed)
    return params


def saturate(steps: Array, dtype: DType) -> Array:
    return np.asarray(np.clip(steps, *LIMITS[dtype]), dtype, order="C")


def decode(q: Array, params: QParams) -> Array:
    """The float32 values that stored integers stand for."""
    with np.errstate(over="ignore"):
        return np.asarray((q.astype(np.int32) - params.zero_point).astype(FLOAT32) * params.scale)


def nearest(real: Array | np.float32, params: QParams) -> Array:
    """The stored integers for float32 values, with ties away from zero."""
    with np.errstate(over="ignore"):
        return saturate(round_away(real / params.scale) + params.zero_point, params.dtype)
