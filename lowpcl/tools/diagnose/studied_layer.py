"""What a diagnosis is about: one layer, taken from a model or given by its operands."""

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT16, Array, on_host
from lowpcl.core.steps import Step
from lowpcl.core.values import QArray, QParams, as_operand, plain
from lowpcl.presets import PRESETS, Like, Preset, Rule
from lowpcl.presets.weighted import WEIGHTED
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch, as_values, check_inputs
from lowpcl.tools.networks.layers import Layer, arguments
from lowpcl.tools.networks.on_reference import BACKEND, compute_layer
from lowpcl.tools.networks.operators.base import OPERATORS
from lowpcl.tools.networks.operators.functions import plan_call
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum
from lowpcl.tools.networks.plans import Plan, Planned, batched, make_plan
from lowpcl.tools.networks.tensors import TensorInfo

from .weighted_terms import Weighted


def in_integers(preset: Preset) -> Preset:
    """The preset, but with each group of an ONNX file as one integer layer, as on a chip."""
    if preset.find("qdq_groups") is None:
        return preset
    return replace(preset, rules={**preset.rules, "qdq_groups": Rule("integer")})


def check_layer(model: Model, number: int) -> int:
    checks.check_instance("model", model, Model)
    count = len(model.layers)
    return checks.as_integer(f"layer, of {count},", number, -count, count - 1) % count


class Subject(NamedTuple):
    """A layer of a model under one preset, with the values of its operands.

    Where those were not observed, the plan starts with the layers that make them.
    """

    plan: Plan
    values: Mapping[int, Array]

    @staticmethod
    def of(model: Model, number: int, operands: Batch, like: Like) -> "Subject":
        layer = model.under(like).layers[number]
        given = [index for index in layer.inputs if model.tensors[index].data is None]
        plan = make_plan(model, given, layer.outputs, model.preset(like), operands.size)
        return Subject(replace(plan, layers={number: layer}), operands.values)

    @property
    def planned(self) -> Planned:
        return self.plan.steps[-1]

    @property
    def step(self) -> Step:
        """A step that has no kernel for its types is wrapped in a Formula. This looks inside."""
        step = self.planned.step
        return getattr(step.function, "__self__", step) if isinstance(step, Formula) else step

    @property
    def y(self) -> TensorInfo:
        return self.plan.tensors[self.plan.wanted[0]]

    @property
    def runs_as_written(self) -> bool:
        """Whether the preset leaves in float32 a group of nodes that others fuse."""
        layer = self.planned.layer
        return layer.spelling is not None and layer.spelling.is_float(layer, self.plan.preset)

    def stored(self, index: int) -> Array:
        return np.asarray(self.values.get(index, self.plan.tensors[index].data))

    def results(self) -> dict[int, Array]:
        values = dict(self.values)
        for planned in self.plan.steps:
            values |= compute_layer(self.plan, planned, values)
        return {index: values[index] for index in self.plan.wanted}

    def result(self) -> Array:
        return self.results()[self.plan.wanted[0]]

    def under(self, preset: Preset) -> "Subject":
        return self._replace(plan=replace(self.plan, preset=preset))

    def under_each_preset(self) -> Iterator["Subject"]:
        """The built-in ones, and its own. Those that lack a rule here are left out."""
        own = [] if self.plan.preset in PRESETS.values() else [self.plan.preset]
        for preset in (*PRESETS.values(), *own):
            with contextlib.suppress(ValueError):
                if (other := self.under(preset)).plan.steps:
                    yield other

    def under_each_rule(self) -> Iterator["Subject"]:
        """This subject, and then one for each other set of rules that a preset has for it."""
        firsts: dict[tuple[Rule, ...], Subject] = {}
        for other in (self, *self.under_each_preset()):
            firsts.setdefault(other.rules(), other)
        return iter(firsts.values())

    def rules(self) -> tuple[Rule, ...]:
        """Presets that take the same rules give the same bytes."""
        return tuple(rule for planned in self.plan.steps for rule in planned.book.taken)

    def weighted(self, operators: Collection[str] = WEIGHTED) -> Weighted | None:
        """The layer in its step's layout, if it is a plain weighted sum of known operands."""
        layer, step = self.planned.layer, self.step
        if len(self.plan.steps) > 1 or not isinstance(step, WeightedSum):
            return None
        if layer.operator not in operators or self.plan.tensors[layer.inputs[0]].dtype == INT16:
            return None
        x, w, *bias = (
            layer.seen(i, self.plan.tensors[i]).holding(layer.to_step(i, self.stored(i)))
            for i in layer.inputs
        )
        return Weighted(layer.operator, step, as_operand("x", x), w, bias[0] if bias else None)


def starting_point(model: Model, x: Any, given: Mapping[int, Any] | None = None) -> Batch:
    """x is the model's input as `run` takes it, or holds some tensors by index."""
    checks.check_instance("model", model, Model)
    if not isinstance(x, Mapping) or any(isinstance(key, str) for key in x):
        return check_inputs(model, x, given)
    x, values, sizes = {**x, **(given or {})}, {}, set()
    for index in filter(model.tensors.__contains__, x):
        tensor = model.tensors[index]
        values[index] = as_values(f"x[{index}]", plain(x[index]), tensor)
        shape = values[index].shape
        sizes.add(size := math.prod(shape[:1]) // math.prod(tensor.shape[:1]))
        if shape != batched(tensor, size).shape or len(sizes) > 1:
            raise ValueError(f"x[{index}] has shape {shape}; pass shape {tensor.shape}")
    if set(model.inputs) <= values.keys():
        first, *others = (values[index] for index in model.inputs)
        return check_inputs(model, [first, *others] if others else first, values)
    return Batch(values, max(sizes, default=1))


def channel_axis(model: Model, rank: int) -> int:
    """Layers look at images through other axes only if their file has the channels first."""
    return 1 if rank > 2 and any(layer.axes for layer in model.layers) else -1


def tensor_names(model: Model) -> dict[int, str]:
    """What tables show in the place of indices, which an ONNX file does not have."""
    is_onnx = "onnx" in model.preset().formats
    return {index: tensor.name for index, tensor in model.tensors.items() if is_onnx}


def operands_of(model: Model, start: Batch, number: int, like: Like) -> Batch:
    """The computed operands of a layer. Those that are not given come from earlier layers."""
    wanted = [i for i in model.layers[number].inputs if model.tensors[i].data is None]
    missing = [index for index in wanted if index not in start.values]
    if not missing:
        return start
    if not set(model.inputs) <= start.values.keys():
        raise ValueError(f"x lacks tensor {missing[0]}, which layer {number} reads; add it")
    return Batch(BACKEND.compute(model, start, wanted, like), start.size)


def layer_of_model(model: Model, start: Batch, number: int, like: Like) -> Subject:
    number = check_layer(model, number)
    return Subject.of(model, number, operands_of(model, start, number, like), like)


class _DirectCall:
    """The spelling of a layer that stands for a function's call, and not for part of a file."""

    def is_float(self, layer: Layer, preset: Preset) -> bool:
        return False

    def plan(self, book: Rulebook, layer: Layer, tensors: Mapping[int, TensorInfo]) -> Step:
        book.cases = (*book.cases, "direct")
        return layer.definition.plan(book, *arguments(layer, tensors))


def layer_of_operands(
    x: Any, w: Any, operator: Any, bias: Any, to: QParams | None, like: Like, options: Any
) -> Subject:
    """Without `to`, the layer's stages are stand-ins. "matmul" takes w as [K, N]."""
    checks.check_choice("operator", operator, ("matmul", *WEIGHTED))
    known = ["activation"]
    if operator.endswith("2d"):
        known += ["stride", "padding", "dilation"]
    for name in options:
        checks.check_choice(f"an option of {operator}", name, known)
    x, w = as_operand("x", x), as_operand("w", w)
    if operator == "matmul":
        if len(w.shape) != 2 or w.shape[:1] != x.shape[-1:]:
            raise ValueError(f"x has shape {x.shape} and w {w.shape}; make them [..., K], [K, N]")
        p, operator = w.params, "fully_connected"
        axis = None if p.axis is None else -1 - p.axis
        w = QArray(on_host("w", w.values).T, p.scale, p.zero_point, axis)
    options = {**options, **({"keepdims": True} if operator == "fully_connected" else {})}
    definition = OPERATORS[operator](**options)
    _, y, book, values = plan_call(definition, to or QParams(1.0), like, bias, x=x, w=w)
    arrays = dict(enumerate(on_host(name, operand) for name, operand in values.items()))
    tensors = {0: TensorInfo.of(x.shape, x.params), 1: TensorInfo.of(w.shape, w.params), 3: y}
    if bias is not None:
        tensors[2] = TensorInfo("bias", arrays[2].shape, arrays[2].dtype, None, arrays[2])
    layer = Layer(operator, tuple(arrays), 3, options, spelling=_DirectCall())
    return Subject(Plan(tensors, {0: layer}, layer.inputs, (3,), book.preset, 1), arrays)


def refuse_with_model(**given: Any) -> None:
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"{name} is given, but a model's layer has its own; leave it out")


def refuse_without_model(given: object) -> None:
    if given is not None:
        raise ValueError("given holds tensors of a model, but there is no model; leave it out")
