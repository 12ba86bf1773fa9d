"""A model's predictions, and how far some values lie from others."""

import math
from collections.abc import Collection

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.tools.diagnose.studied_layer import channel_axis
from lowpcl.tools.networks.graph import Model

_KEEP_THE_ORDER = ("softmax", "log_softmax", "logistic", "quantize", "dequantize")


def scores_of(model: Model, known: Collection[int]) -> int | None:
    """The first output, or else a known tensor that it only rescales, such as the logits."""
    index = model.outputs[0]
    for layer in reversed(model.layers):
        if index not in known and layer.output == index and layer.operator in _KEEP_THE_ORDER:
            index = layer.inputs[0]
    return index if index in known else None


def classifies(model: Model, index: int) -> bool:
    """Whether a tensor has one row of scores for each sample, or classes that are chosen already.

    A detector's boxes, or a picture, have a largest value along some axis too, but it is no class.
    """
    tensor = model.tensors[index]
    if tensor.params is None and tensor.dtype.kind != "f":
        return True
    return sum(size > 1 for size in tensor.shape[1:]) <= 1


def top_classes(model: Model, index: int, values: Array) -> Array | None:
    """The predictions in a tensor: one for each sample or pixel. None if it holds no classes."""
    if model.tensors[index].params is None and values.dtype.kind != "f":
        return values.ravel()  # the model has chosen already
    if not values.ndim or values.shape[axis := channel_axis(model, values.ndim)] < 2:
        return None
    return np.ravel(values.argmax(axis))


def decibels(signal: float, noise: float) -> float:
    """The ratio of two sums of squares."""
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal else -math.inf
