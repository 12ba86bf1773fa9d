"""What a diagnosis is about: one layer, taken from a model or given by its operands."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core import checks
from ..core.checks import Array, on_host
from ..core.layers import Like, Weighted, check_weighted
from ..core.presets import WEIGHTED
from ..core.stages import Stage
from ..core.values import QArray, QParams, as_operand
from ..models.graph import Layer, Model
from ..models.on_reference import trace
from ..reference.layers import patches, weight_matrix

PADDING = 999  # no byte has this value


def check_layer(model: Model, number: int) -> int:
    checks.check_instance("model", model, Model)
    count = len(model.layers)
    return checks.as_integer(f"layer, of {count},", number, -count, count - 1) % count


def layer_of_model(model: Model, x: Any, number: int, like: Like) -> tuple[Layer, dict[int, Any]]:
    """A layer, and its operands by tensor index. x is the model's input, or holds them already."""
    number = check_layer(model, number)
    layer = model.layers[number]
    if not isinstance(x, Mapping):
        earlier = Model(model.tensors, model.layers[:number], model.inputs, model.inputs)
        return layer, trace(earlier, x, like=like)
    values = {}
    for index in layer.inputs:
        if (tensor := model.tensors[index]).data is not None:
            continue
        if index not in x:
            raise ValueError(f"x lacks tensor {index}, which layer {number} reads; add it")
        given = checks.as_tensor(
            f"x[{index}]", getattr(x[index], "values", x[index]), [tensor.dtype]
        )
        if given.shape[1:] != tensor.shape[1:]:
            raise ValueError(f"x[{index}] has shape {given.shape}; pass shape {tensor.shape}")
        values[index] = tensor.holding(given)
    return layer, values


def layer_of_operands(
    x: Any, w: Any, operator: Any, bias: Any, to: QParams | None, like: Like, options: Any
) -> Weighted:
    """Without `to`, the layer's stages are stand-ins. "matmul" takes w as [K, N]."""
    checks.check_choice("operator", operator, ("matmul", *WEIGHTED))
    known = ["activation", *("stride", "padding", "dilation") * operator.endswith("2d")]
    for name in options:
        checks.check_choice(f"an option of {operator}", name, known)
    x, w = as_operand("x", x), as_operand("w", w)
    if operator == "matmul":
        if len(w.shape) != 2 or w.shape[:1] != x.shape[-1:]:
            raise ValueError(f"x has shape {x.shape} and w {w.shape}; make them [..., K], [K, N]")
        p, operator = w.params, "fully_connected"
        axis = None if p.axis is None else -1 - p.axis
        w = QArray(on_host("w", w.values).T, p.scale, p.zero_point, axis)
    options = {"activation": None, **options, "like": like, "overflow": "wrap"}
    return check_weighted(operator, x, w, bias, QParams(1.0) if to is None else to, **options)


def refuse_with_model(**given: Any) -> None:
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"{name} is given, but a model's layer has its own; leave it out")


class Terms(NamedTuple):
    """A weighted layer as plain sums: output [row, channel] runs over x[row] and w[:, channel]."""

    x: Array  # [rows, K, 1], or [rows, K, channels] where channels read different inputs
    w: Array  # [K, channels]
    x_zero_point: int
    w_zero_point: Array
    bias: Array

    @staticmethod
    def of(layer: Weighted) -> "Terms":
        x, w = on_host("x", layer.x.values).astype(np.int16), weight_matrix(layer).astype(np.int16)
        if layer.window is not None:
            x = patches(x, layer.window, PADDING)
        depthwise, channels = layer.operator == "depthwise_conv2d", w.shape[1]
        if depthwise:
            x = x.repeat(channels // x.shape[-1], -1)
        x = x.reshape(math.prod(layer.shape[:-1]), len(w), channels if depthwise else 1)
        bias = 0 if layer.bias is None else on_host("bias", layer.bias)
        zero_points, biases = (np.full(channels, v, np.int64) for v in (layer.w_zero_point, bias))
        return Terms(x, w, layer.x.params.zero_point, zero_points, biases)

    def at(self, rows: Array, channels: Array) -> "Terms":
        """Some outputs alone, as the channels of one row."""
        x = self.x[rows, :, channels % self.x.shape[2]].T[None]
        vectors = self.w_zero_point[channels], self.bias[channels]
        return Terms(x, self.w[:, channels], self.x_zero_point, *vectors)

    def filled(self, padding: int) -> Array:
        return np.where(self.x == PADDING, np.int16(padding), self.x)


def stage_at(stage: Any, channels: Any) -> Stage:
    """The stage of one channel, or of an array of channels."""
    fields: dict[str, Any] = {name: getattr(stage, name, 0) for name in ("multiplier", "shift")}
    chosen = {name: v[channels % v.size] for name, v in fields.items() if np.ndim(v)}
    return replace(stage, **chosen) if chosen else stage  # type: ignore[no-any-return]


def unclamped(stage: Any, **changes: Any) -> Stage:
    return replace(stage, dtype="int32", min=None, max=None, **changes)  # type: ignore[no-any-return]
