"""What all layers ask of their operands and of `to`."""

from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import (
    BYTE_TYPES,
    FLOAT32,
    INT32_MAX,
    INT32_MIN,
    Array,
    DType,
    as_integer,
    as_integers,
    as_reals,
)
from lowpcl.core.scaling import check_per_tensor
from lowpcl.core.values import QParams
from lowpcl.tools.networks.tensors import TensorInfo

LAYOUTS = ("NHWC", "NCHW")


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


def decode(q: Array, params: QParams) -> Array:
    """The float32 values that stored integers stand for."""
    with np.errstate(over="ignore"):
        return np.asarray((q.astype(np.int32) - params.zero_point).astype(FLOAT32) * params.scale)


def as_real(name: str, value: Any) -> np.float32:
    number = as_reals(name, value)
    if number.ndim:
        raise ValueError(f"{name} has shape {number.shape}; pass one number")
    return np.float32(number[()])


def as_sizes(name: str, value: Any, low: int = INT32_MIN) -> tuple[int, ...]:
    """One integer or several, such as a shape or some axes, as a tuple."""
    return tuple(as_integers(name, value, low, INT32_MAX).ravel().tolist())


def as_one_integer(name: str, value: Any) -> int:
    """Files often store one number, such as an axis, as a list of one."""
    return as_integer(name, np.ravel(value)[0] if np.size(value) == 1 else value)
