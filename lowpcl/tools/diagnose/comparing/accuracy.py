"""What quantization costs: predictions, and each layer's noise against the float model."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import LIMITS, Array
from lowpcl.core.tensors import TensorInfo
from lowpcl.core.values import broadcastable
from lowpcl.tools.diagnose.causes.search import check_same_order
from lowpcl.tools.diagnose.studied_layer import channel_axis
from lowpcl.tools.networks.graph import Model

_KEEP_THE_ORDER = ("softmax", "log_softmax", "logistic", "quantize", "dequantize")
# What ONNX Runtime's quantizer appends to the float model's names.
_SUFFIX = re.compile(r"(_quantized|_(De)?[Qq]uantizeLinear_(Output|Input))+$")


def scores_of(model: Model, known: Collection[int]) -> int | None:
    """The first output, or else a known tensor that it only rescales, such as the logits."""
    index = model.outputs[0]
    for layer in reversed(model.layers):
        if index not in known and layer.output == index and layer.operator in _KEEP_THE_ORDER:
            index = layer.inputs[0]
    return index if index in known else None


def top_classes(model: Model, index: int, values: Array) -> Array | None:
    """The predictions in a tensor: one for each sample or pixel. None if it holds no classes."""
    if model.tensors[index].params is None and values.dtype.kind != "f":
        return values.ravel()  # the model has chosen already
    if not values.ndim or values.shape[axis := channel_axis(model, values.ndim)] < 2:
        return None
    return np.ravel(values.argmax(axis))


class Noise(NamedTuple):
    """A layer's result against the float model's."""

    layer: int
    tensor: int
    snr: float  # in dB
    clipped: float  # the share of the float values that lie beyond the quantized range


def _noise(tensor: TensorInfo, stored: Array, real: Array) -> tuple[float, float]:
    ours, clipped = stored.astype(np.float64), 0.0
    if tensor.params:
        scale, zero_point = broadcastable(tensor.params, stored.ndim)
        steps, (low, high) = real / scale + zero_point, LIMITS[tensor.dtype]
        ours = (ours - zero_point) * scale
        clipped = float(np.mean((steps < low - 0.5) | (steps > high + 0.5)))
    signal, noise = np.sum(real**2), np.sum((ours - real) ** 2)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(signal / noise)) if noise else np.inf, clipped


def _activated(tensor: TensorInfo, real: Array) -> Array:
    """In QOperator form, a ReLU or ReLU6 is left to the range of the tensor before it."""
    low, high = LIMITS[tensor.dtype]
    if tensor.zero_point != low:
        return real
    return real.clip(0, 6 if np.isclose((high - low) * tensor.scale, 6) else None)


def noise_by_layer(
    model: Model, values: Mapping[int, Array], floats: Mapping[Any, Any]
) -> tuple[Noise, ...]:
    """For each layer whose result is among `floats`, by name or by index."""
    checks.check_instance("floats", floats, Mapping)
    rows = []
    for number, layer in enumerate(model.layers):
        index, tensor = layer.output, model.tensors[layer.output]
        keys = [key for key in (index, tensor.name, _SUFFIX.sub("", tensor.name)) if key in floats]
        if keys and index in values:
            name, stored = f"floats[{keys[0]!r}]", values[index]
            real = checks.as_reals(name, floats[keys[0]], np.dtype(np.float64))
            check_same_order(name, real.shape, stored.shape)
            if tensor.params and tensor.name == f"{keys[0]}_quantized":
                real = _activated(tensor, real)
            rows.append(Noise(number, index, *_noise(tensor, stored, real.reshape(stored.shape))))
    if not rows:
        names = [model.tensors[layer.output].name for layer in model.layers[:2]]
        raise ValueError(
            f"floats has keys such as {list(floats)[:2]}, but none is a layer's result; "
            f"use tensor indices, or the model's names, such as {names}"
        )
    return tuple(rows)
