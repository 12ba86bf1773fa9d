"""What a diagnosis is about: one layer, taken from a model or given by its operands."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core import checks
from ..core.checks import Array, Shape, on_host
from ..core.presets import Like, as_preset
from ..core.stages import Stage
from ..core.tensors import plain
from ..core.values import QArray, QParams, as_operand
from ..core.windows import patches
from ..models.graph import Model
from ..models.inputs import Batch, check_inputs
from ..models.on_reference import BACKEND, compute_layer
from ..models.plans import Plan, Planned, batched, make_plan
from ..operators.base import OPERATORS
from ..operators.functions import plan_call
from ..operators.weighted import WEIGHTED, WeightedSum

PADDING = 999  # no byte has this value


def check_layer(model: Model, number: int) -> int:
    checks.check_instance("model", model, Model)
    count = len(model.layers)
    return checks.as_integer(f"layer, of {count},", number, -count, count - 1) % count


class Weighted(NamedTuple):
    """A layer with weights, and the operands that it was given."""

    operator: str
    step: WeightedSum
    x: QArray
    w: QArray
    bias: Array | None

    @property
    def shape(self) -> Shape:
        return self.step.y.shape

    @property
    def to(self) -> QParams:
        return self.step.y.per_tensor

    def accumulators(self) -> Array:
        return self.step.accumulators(self.x.values, self.w.values, self.bias)


class Subject(NamedTuple):
    """One layer of a model under one preset, with the values of its operands."""

    plan: Plan
    values: Mapping[int, Array]

    @staticmethod
    def of(model: Model, number: int, operands: Batch, like: Like) -> "Subject":
        layer = model.layers[number]
        given = [index for index in layer.inputs if model.tensors[index].data is None]
        plan = make_plan(model, given, layer.outputs, as_preset(like), operands.size)
        return Subject(replace(plan, layers={number: layer}), operands.values)

    @property
    def planned(self) -> Planned:
        return self.plan.steps[0]

    def operand(self, index: int) -> Any:
        tensor = self.plan.tensors[index]
        return tensor.holding(self.values.get(index, tensor.data))

    def results(self) -> dict[int, Array]:
        return compute_layer(self.plan, self.planned, self.values)

    def result(self) -> Array:
        return self.results()[self.planned.layer.output]

    def weighted(self) -> Weighted | None:
        _, layer, step, _ = self.planned
        if not isinstance(step, WeightedSum) or layer.operator not in WEIGHTED:
            return None
        x, w, *bias = map(self.operand, layer.inputs)
        return Weighted(layer.operator, step, x, w, bias[0] if bias else None)


def starting_point(model: Model, x: Any) -> Batch:
    """x is the model's input, or holds some tensors by index."""
    if not isinstance(x, Mapping):
        return check_inputs(model, x)
    values, sizes = {}, set()
    for index in filter(model.tensors.__contains__, x):
        tensor = model.tensors[index]
        values[index] = checks.as_tensor(f"x[{index}]", plain(x[index]), [tensor.dtype])
        shape = values[index].shape
        sizes.add(size := math.prod(shape[:1]) // math.prod(tensor.shape[:1]))
        if shape != batched(tensor, size).shape or len(sizes) > 1:
            raise ValueError(f"x[{index}] has shape {shape}; pass shape {tensor.shape}")
    return Batch(values, max(sizes, default=1))


def operands_of(model: Model, start: Batch, number: int, like: Like) -> Batch:
    """The computed operands of a layer. Those that are not given come from earlier layers."""
    wanted = [i for i in model.layers[number].inputs if model.tensors[i].data is None]
    missing = [index for index in wanted if index not in start.values]
    if not missing:
        return start
    if not set(model.inputs) <= start.values.keys():
        raise ValueError(f"x lacks tensor {missing[0]}, which layer {number} reads; add it")
    return Batch(BACKEND.compute(model, start, wanted, like), start.size)


def layer_of_model(model: Model, x: Any, number: int, like: Like) -> Subject:
    number = check_layer(model, number)
    operands = operands_of(model, starting_point(model, x), number, like)
    return Subject.of(model, number, operands, like)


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
    keepdims = {"keepdims": True} if operator == "fully_connected" else {}
    definition = OPERATORS[operator](**options, **keepdims)
    step, _, book, values = plan_call(definition, to or QParams(1.0), like, bias, x=x, w=w)
    book.warn()
    assert isinstance(step, WeightedSum)
    arrays = {name: on_host(name, operand) for name, operand in values.items()}
    return Weighted(operator, step, x, w, arrays.get("bias"))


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
        x, w = layer.x.values.astype(np.int16), layer.step.matrix(layer.w.values).astype(np.int16)
        if layer.step.window is not None:
            x = patches(x, layer.step.window, PADDING)
        depthwise, channels = layer.step.depthwise, w.shape[1]
        if depthwise:
            x = x.repeat(channels // x.shape[-1], -1)
        x = x.reshape(math.prod(layer.shape[:-1]), len(w), channels if depthwise else 1)
        bias = 0 if layer.bias is None else layer.bias
        zero_points, biases = (
            np.full(channels, v, np.int64) for v in (layer.step.w_zero_point, bias)
        )
        return Terms(x, w, layer.step.x_zero_point, zero_points, biases)

    def at(self, rows: Array, channels: Array) -> "Terms":
        """Some outputs alone, as the channels of one row."""
        x = self.x[rows, :, channels % self.x.shape[2]].T[None]
        vectors = self.w_zero_point[channels], self.bias[channels]
        return Terms(x, self.w[:, channels], self.x_zero_point, *vectors)

    def filled(self, padding: int) -> Array:
        return np.where(self.x == PADDING, np.int16(padding), self.x)


def unclamped(stage: Any, **changes: Any) -> Stage:
    return replace(stage, dtype="int32", min=None, max=None, **changes)  # type: ignore[no-any-return]
