"""Models on the numpy reference, and a look inside single layers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.checks import on_host
from ..core.layers import Like
from ..reference import exponentials, layers, operators
from .execute import Backend, constants
from .graph import Layer, Model, plan

_BACKEND = Backend(
    {
        "conv2d": layers.conv2d,
        "depthwise_conv2d": layers.depthwise_conv2d,
        "fully_connected": layers.fully_connected,
        "add": layers.add,
        "pool2d": layers.pool2d,
        "mean": layers.mean,
        "pad": operators.pad,
        "softmax": exponentials.softmax,
        "quantize": layers.convert,
        "dequantize": layers.to_real,
    },
    lambda model, inputs: (constants(model), [on_host("x", x) for x in inputs]),
    np.array,  # a copy, as a reshape alone would share the caller's memory
)


def run(model: Model, x: Any, *, like: Like = "tflite-micro") -> Any:
    """The model's output for x, as the runtime `like` computes it.

    Any batch size may replace a leading 1 of the input's shape. A model with several inputs takes
    a list, and one with several outputs returns a tuple.

    >>> from lowpcl import QParams
    >>> run(Model.start((1, 2), QParams(1.0)).then("mean", axis=1), np.int8([[1, 3], [5, 9]]))
    array([2, 7], dtype=int8)
    """
    return _BACKEND.run(model, x, like)


def trace(model: Model, x: Any, *, like: Like = "tflite-micro") -> dict[int, Any]:
    """As run, but the input and each layer's result by tensor index: QArrays, or float32 arrays."""
    return _BACKEND.trace(model, x, like)


def run_layer(model: Model, layer: Layer, values: Mapping[int, Any], like: Like) -> Any:
    """One layer alone, on inputs taken from a trace."""
    return _BACKEND.run_layer(model, layer, {**constants(model), **values}, like)


def plan_layer(model: Model, layer: Layer, values: Mapping[int, Any], like: Like) -> Any:
    """One layer's operands and arithmetic, as a plan of `core.layers`, on inputs from a trace."""
    known = {**constants(model), **values}
    return plan(layer, [known[i] for i in layer.inputs], model.tensors[layer.output].params, like)
