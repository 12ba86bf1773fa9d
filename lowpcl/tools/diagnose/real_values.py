"""The real numbers for which stored values stand, and a layer's result with nothing rounded."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from lowpcl.core.checks import FLOAT32, Array
from lowpcl.core.scaling import nearest
from lowpcl.core.values import broadcastable
from lowpcl.tools.networks.layers import Layer, check_layer_tensors
from lowpcl.tools.networks.operators.base import OPERATORS
from lowpcl.tools.networks.operators.weighted.layers import WeightedLayer
from lowpcl.tools.networks.tensors import TensorInfo

from .studied_layer import Subject


def as_real(tensor: TensorInfo, stored: Array) -> Array:
    """The float64 values for which a tensor's stored ones stand."""
    if tensor.params is None:
        return stored.astype(np.float64)
    scale, zero_point = broadcastable(tensor.params, stored.ndim)
    return np.asarray((stored.astype(np.float64) - zero_point) * scale)


def as_stored(tensor: TensorInfo, real: Array) -> Array:
    """The reverse of `as_real`, for a tensor with one scale or none."""
    if tensor.params is None:
        return real.astype(tensor.dtype)
    return nearest(real.astype(FLOAT32), tensor.per_tensor)


def _in_float(layer: Layer, tensors: Mapping[int, TensorInfo]) -> dict[int, TensorInfo]:
    """The layer's tensors, with float32 in the place of quantized values and of an integer bias."""
    found = {index: tensors[index] for index in (*layer.inputs, *layer.outputs)}
    for index, x in found.items():
        if x.params:
            data = None if x.data is None else as_real(x, x.data).astype(FLOAT32)
            found[index] = TensorInfo(x.name, x.shape, FLOAT32, None, data)
    if isinstance(layer.definition, WeightedLayer) and len(layer.inputs) == 3:
        x, w, bias = (tensors[index] for index in layer.inputs)
        if x.params and w.params and bias.data is not None and bias.dtype != FLOAT32:
            data = (bias.data * (np.float64(x.scale) * w.params.scale)).astype(FLOAT32)
            found[layer.inputs[2]] = replace(bias, dtype=FLOAT32, data=data)
    return found


def float_twin(subject: Subject) -> Callable[..., Array] | None:
    """The layer in float32 with no activation, if lowpcl has that, as a function of its operands.

    The function takes the real values of those that are not constants, by tensor index.
    """
    number, layer, _, _ = subject.planned
    if layer.operator in ("quantize", "dequantize") and layer.inputs[0] in subject.plan.given:
        return lambda reals: reals[layer.inputs[0]]
    tensors, name = _in_float(layer, subject.plan.sample), f"float_{layer.operator}"
    options = {key: value for key, value in layer.options.items() if key != "activation"}
    twin = replace(layer, options=options, spelling=None, traits=())
    twin = replace(twin, operator=name) if name in OPERATORS else twin
    plan = replace(subject.plan, sample=tensors, layers={number: twin}, wanted=(layer.output,))
    try:
        check_layer_tensors(twin, tensors)
        _ = plan.steps
    except (TypeError, ValueError):
        return None
    return lambda reals: Subject(plan, {i: reals[i] for i in plan.given}).result()


def real_operand(tensor: TensorInfo, stored: Array) -> Array:
    """As a float twin takes it: float32, unless it is an index or the like."""
    return as_real(tensor, stored).astype(FLOAT32) if tensor.params else stored


def real_results(subject: Subject) -> Array | None:
    """What the layer's float twin gives for the subject's operands."""
    given = [i for i in subject.planned.layer.inputs if subject.plan.tensors[i].data is None]
    twin = float_twin(subject._replace(plan=replace(subject.plan, given=tuple(given))))
    if twin is None:
        return None
    return twin({i: real_operand(subject.plan.tensors[i], subject.stored(i)) for i in given})
