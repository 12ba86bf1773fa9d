"""Choosing quantization parameters from data, and the arguments of `quantize`."""

from typing import Any

import numpy as np

from . import checks
from .checks import INT8, LIMITS, QUANTIZED_TYPES, UINT8, Array
from .values import QParams, check_axis, check_fits

# The ways in which runtimes choose parameters as they run, and the types that each takes.
DYNAMIC = {"asymmetric": (UINT8, INT8), "symmetric": (INT8,)}


def _range(x: Array, axis: int | None) -> tuple[Array, Array]:
    channel = None if axis is None else check_axis(axis, x.shape)
    others = tuple(d for d in range(x.ndim) if d != channel)
    return x.min(others, initial=0), x.max(others, initial=0)


def choose_params(x: Array, dtype: Any, symmetric: bool, axis: int | None) -> QParams:
    """Parameters that cover the range of x, widened so that real 0 is stored exactly."""
    dtype = checks.as_dtype("dtype", "int8" if dtype is None else dtype, QUANTIZED_TYPES)
    qmin, qmax = LIMITS[dtype]
    low, high = (end.astype(np.float64) for end in _range(x, axis))
    if symmetric and qmin == 0 and np.any(low < 0):
        raise ValueError(
            f"x goes down to {low.min()}, which symmetric uint8 cannot store; use dtype='int8'"
        )
    step = np.maximum(high, -low) / qmax if symmetric else (high - low) / (qmax - qmin)
    scale = np.where(step == 0, 1, np.maximum(step, np.finfo(np.float32).tiny)).astype(np.float32)
    zero_point = 0 if symmetric else np.clip(np.rint(qmin - low / scale), qmin, qmax).astype(int)
    return QParams(scale, zero_point, dtype, axis)


def _as_a_runtime(method: str, x: Array, dtype: Any, symmetric: bool, axis: int | None) -> QParams:
    """The same in float32, as ONNX Runtime's DynamicQuantizeLinear does it, or else torchao."""
    if symmetric != (method == "symmetric"):
        raise ValueError(
            f"symmetric is {symmetric}, but like chooses only {method} parameters; "
            f"pass symmetric={not symmetric}, or pass to"
        )
    dtype = checks.as_dtype(
        "dtype", DYNAMIC[method][0] if dtype is None else dtype, DYNAMIC[method]
    )
    (qmin, qmax), (low, high) = LIMITS[dtype], _range(x, axis)
    if symmetric:
        scale = np.maximum(high, -low) / np.float32(127.5)
        return QParams(np.maximum(scale, np.finfo(np.float32).eps), 0, dtype, axis)
    with np.errstate(all="ignore"):  # QParams refuses a scale that is 0 or infinite
        scale = np.where(high == low, np.float32(1), (high - low) / np.float32(255))
        zero_point = np.rint(np.clip(qmin - low / scale, qmin, qmax)).astype(int)
    return QParams(scale, zero_point, dtype, axis)


def check_quantize(
    x: Any,
    to: QParams | None,
    dtype: Any,
    symmetric: bool,
    axis: int | None,
    method: str | None = None,
) -> tuple[Array, QParams]:
    """x as float32, and the parameters to quantize it with. `method` is one of DYNAMIC."""
    x, symmetric = checks.as_reals("x", x), checks.as_flag("symmetric", symmetric)
    if method is not None:
        return x, _as_a_runtime(method, x, dtype, symmetric, axis)
    if to is None:
        return x, choose_params(x, dtype, symmetric, axis)
    checks.check_instance("to", to, QParams)
    if dtype is not None or symmetric or axis is not None:
        raise ValueError(
            f"to is {to}, which already fixes dtype, symmetric and axis; pass either to or those"
        )
    check_fits(to, x.shape)
    return x, to
