"""The real numbers for which stored values stand, and a layer's result with nothing rounded."""

import contextlib
from dataclasses import replace

import numpy as np

from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.tensors import TensorInfo
from lowpcl.core.values import broadcastable
from lowpcl.tools.networks.layers import check_layer_tensors
from lowpcl.tools.networks.operators.base import OPERATORS

from .studied_layer import Subject


def as_real(tensor: TensorInfo, stored: Array) -> Array:
    """The float64 values for which a tensor's stored ones stand."""
    if tensor.params is None:
        return stored.astype(np.float64)
    scale, zero_point = broadcastable(tensor.params, stored.ndim)
    return np.asarray((stored.astype(np.float64) - zero_point) * scale)


def real_results(subject: Subject) -> Array | None:
    """What the layer gives in float32 and with no activation, if lowpcl can run it so."""
    number, layer, _, _ = subject.planned
    tensors = dict(subject.plan.sample)
    values = {index: subject.stored(index) for index in layer.inputs}
    for index in {*layer.inputs, *layer.outputs}:
        if (x := tensors[index]).params is None:
            continue
        if index in values:
            values[index] = as_real(x, values[index]).astype(FLOAT32)
        data = None if x.data is None else values[index]
        tensors[index] = TensorInfo(x.name, x.shape, FLOAT32, None, data)
    if layer.operator in ("quantize", "dequantize"):
        return values[layer.inputs[0]]
    twin = f"float_{layer.operator}"
    options = {name: value for name, value in layer.options.items() if name != "activation"}
    layer = replace(layer, options=options, spelling=None, traits=())
    layer = replace(layer, operator=twin) if twin in OPERATORS else layer
    plan = replace(subject.plan, sample=tensors, layers={number: layer})
    with contextlib.suppress(TypeError, ValueError):
        check_layer_tensors(layer, tensors)
        return Subject(plan, values).result()
    return None
