"""The float32 nodes in which a transformer spends its time, in fewer passes over memory."""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import NodeProto, TensorProto, helper

from lowpcl.core.checks import FLOAT32, INT32, Array, DType

Function = Callable[..., Array | tuple[Array, ...]]
# The reference calls these too, but its checks take longer than they do.
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_PIECE = 2**15  # values that stay in the cache


def _erf(x: Array) -> Array:
    """The reference calls Python for each value. This is formula 7.1.26 of Abramowitz and Stegun.

    It is within 1e-6 in float32.
    """
    y = np.empty(x.size, FLOAT32)
    for start in range(0, x.size, _PIECE):
        piece = x.reshape(-1)[start : start + _PIECE]
        t = np.abs(piece)
        t += 1 / 0.3275911
        np.divide(1 / 0.3275911, t, out=t)
        tail = t * 1.061405429
        for term in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
            tail += term
            tail *= t
        tail *= np.exp(-np.square(piece))
        np.copysign(1 - tail, piece, out=y[start : start + _PIECE])
    return y.reshape(x.shape)


def _softmax(x: Array) -> Array:
    powers = x - x.max(-1, keepdims=True)
    np.exp(powers, out=powers)
    powers *= 1 / powers.sum(-1, keepdims=True)
    return np.asarray(powers)


def _row_means(x: Array) -> Array:
    return np.asarray(x.sum(-1, keepdims=True) / np.float32(x.shape[-1]))


def _quantize_dynamically(x: Array) -> tuple[Array, ...]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / np.float32(255)
    zero_point, steps = np.rint(np.clip(-low / scale, 0, 255)), x / scale
    np.rint(steps, out=steps)
    steps += zero_point
    stored = steps.clip(0, 255, out=steps).astype(np.uint8)
    return stored, np.asarray(scale), np.asarray(zero_point, np.uint8)


def quicker(node: NodeProto) -> tuple[DType | None, Function | None]:
    """The type of first operand for which there is a quicker function, and that function."""
    op, given = node.op_type, {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if op == "Cast" and given == {"to": TensorProto.FLOAT}:
        return INT32, partial(np.asarray, dtype=FLOAT32)
    if op == "Softmax" and given in ({}, {"axis": -1}):
        return FLOAT32, _softmax
    if op == "ReduceMean" and given in ({"axes": [-1]}, {"axes": [-1], "keepdims": 1}):
        return FLOAT32, _row_means
    functions: dict[str, Function] = {"Erf": _erf, "DynamicQuantizeLinear": _quantize_dynamically}
    return FLOAT32, (functions | _ARITHMETIC).get(op)
