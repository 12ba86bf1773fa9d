"""Choosing quantization parameters from data, and the arguments of `quantize`."""

from typing import Any

import numpy as np

from . import checks
from .checks import LIMITS, QUANTIZED_TYPES, Array
from .values import QParams, check_axis, check_fits


def choose_params(x: Array, dtype: Any, symmetric: bool, axis: int | None) -> QParams:
    """Parameters that cover the range of x, widened so that real 0 is stored exactly."""
    dtype = checks.as_dtype("dtype", "int8" if dtype is None else dtype, QUANTIZED_TYPES)
    qmin, qmax = LIMITS[dtype]
    channel = None if axis is None else check_axis(axis, x.shape)
    others = tuple(d for d in range(x.ndim) if d != channel)
    low = x.min(others, initial=0).astype(np.float64)
    high = x.max(others, initial=0).astype(np.float64)
    if symmetric and qmin == 0 and np.any(low < 0):
        raise ValueError(
            f"x goes down to {low.min()}, which symmetric uint8 cannot store; use dtype='int8'"
        )
    step = np.maximum(high, -low) / qmax if symmetric else (high - low) / (qmax - qmin)
    scale = np.where(step == 0, 1, np.maximum(step, np.finfo(np.float32).tiny)).astype(np.float32)
    zero_point = 0 if symmetric else np.clip(np.rint(qmin - low / scale), qmin, qmax).astype(int)
    return QParams(scale, zero_point, dtype, axis)


def check_quantize(
    x: Any, to: QParams | None, dtype: Any, symmetric: bool, axis: int | None, ties: str
) -> tuple[Array, QParams]:
    """x as float32, and the parameters to quantize it with."""
    checks.check_choice("ties", ties, ("even", "away"))
    x, symmetric = checks.as_reals("x", x), checks.as_flag("symmetric", symmetric)
    if to is None:
        return x, choose_params(x, dtype, symmetric, axis)
    checks.check_instance("to", to, QParams)
    if dtype is not None or symmetric or axis is not None:
        raise ValueError(
            f"to is {to}, which already fixes dtype, symmetric and axis; pass either to or those"
        )
    check_fits(to, x.shape)
    return x, to
