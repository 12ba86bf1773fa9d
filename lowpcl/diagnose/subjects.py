"""What a diagnosis is about: one layer, taken from a model or given by its operands."""

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core import checks
from ..core.checks import FLOAT32, INT32, Array, Shape, on_host
from ..core.presets import PRESETS, Like, NoRule, Preset, Rule
from ..core.stages import Stage
from ..core.tensors import TensorInfo, plain
from ..core.values import QArray, QParams, as_operand
from ..core.windows import patches
from ..models.graph import Model
from ..models.inputs import Batch, as_values, check_inputs
from ..models.layers import Layer
from ..models.on_reference import BACKEND, compute_layer
from ..models.plans import Plan, Planned, batched, make_plan, reachable
from ..operators.base import OPERATORS
from ..operators.functions import plan_call
from ..operators.steps import Formula, Step
from ..operators.weighted import WEIGHTED, WeightedSum
from ..operators.weighted_rules import integer_bias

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
    given_bias: Array | None

    @property
    def bias(self) -> Array | None:
        """What is added to the integer sums."""
        bias: Array | None = self.step.integer_bias(self.given_bias)
        return bias

    @property
    def real_bias(self) -> Array | None:
        is_real = self.given_bias is not None and self.given_bias.dtype == FLOAT32
        return self.given_bias if is_real else None

    @property
    def shape(self) -> Shape:
        return self.step.y.shape

    @property
    def to(self) -> QParams:
        return self.step.y.per_tensor

    def accumulators(self) -> Array:
        return self.step.accumulators(self.x.values, self.w.values, self.given_bias)

    def neutral(self) -> "Weighted":
        """With exact sums and a bias in integers, whatever its preset does."""
        step = replace(self.step, saturates=False)
        if self.real_bias is not None:
            scales = self.x.params.scale, self.w.params.scale
            step = replace(step, own_bias=integer_bias(Rule("double"), scales, self.real_bias))
        return self._replace(step=step)


class Subject(NamedTuple):
    """A layer of a model under one preset, with the values of its operands.

    Where those were not observed, the plan starts with the layers that make them.
    """

    plan: Plan
    values: Mapping[int, Array]

    @staticmethod
    def of(model: Model, number: int, operands: Batch, like: Like) -> "Subject":
        layer = model.layers[number]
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

    def stored(self, index: int) -> Array:
        return np.asarray(self.values.get(index, self.plan.tensors[index].data))

    def results(self) -> dict[int, Array]:
        values = dict(self.values)
        for planned in self.plan.steps:
            values |= compute_layer(self.plan, planned, values)
        return {index: values[index] for index in self.plan.wanted}

    def result(self) -> Array:
        return self.results()[self.plan.wanted[0]]

    def under_each_preset(self) -> Iterator["Subject"]:
        """Presets that lack a rule, or whose rule is not exact here, are left out."""
        for preset in PRESETS.values():
            plan = replace(self.plan, preset=preset)
            with contextlib.suppress(ValueError):
                if not any(planned.book.caveats for planned in plan.steps):
                    yield self._replace(plan=plan)

    def rules(self) -> tuple[Rule, ...]:
        """Presets that take the same rules give the same bytes."""
        return tuple(rule for planned in self.plan.steps for rule in planned.book.taken)

    def weighted(self) -> Weighted | None:
        """The layer in its step's layout, if it is a plain weighted sum of known operands."""
        *earlier, (_, layer, step, _) = self.plan.steps
        if earlier or not isinstance(step, WeightedSum) or layer.operator not in WEIGHTED:
            return None
        x, w, *bias = (
            layer.seen(i, self.plan.tensors[i]).holding(layer.to_step(i, self.stored(i)))
            for i in layer.inputs
        )
        return Weighted(layer.operator, step, x, w, bias[0] if bias else None)


def starting_point(model: Model, x: Any, given: Mapping[int, Any] | None = None) -> Batch:
    """x is the model's input, or holds some tensors by index."""
    checks.check_instance("model", model, Model)
    if not isinstance(x, Mapping):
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


def obstacle(model: Model, number: int, known: Collection[int]) -> str:
    """Why a layer cannot run under any preset, when these tensors have values. Or nothing."""
    layer = model.layers[number]
    unknown = [i for i in layer.inputs if model.tensors[i].data is None and i not in known]
    return layer.problem or (f"tensor {unknown[0]} has no value" if unknown else "")


def what_can_run(
    model: Model, given: Collection[int], like: Like
) -> tuple[list[int], dict[int, str]]:
    """The tensors that follow from some given ones, and by layer, why the others do not."""
    known, left_out, preset = set(given), {}, model.preset(like)
    for number, layer in enumerate(model.layers):
        try:
            if reason := obstacle(model, number, known):
                left_out[number] = reason
            elif Subject.of(model, number, Batch({}, 1), preset).planned:
                known.update(layer.outputs)
        except ValueError as error:
            left_out[number] = why_not(preset, error)
    return reachable(model, given, [model.layers[number] for number in left_out]), left_out


def why_not(preset: Preset, error: Exception) -> str:
    if isinstance(error, NoRule):
        return f"{preset.name} has no rule for it"
    return f"under {preset.name}, {str(error).partition(': ')[2] or error}"


def run_what_can(model: Model, start: Batch, like: Like) -> tuple[Batch, dict[int, str]]:
    """As what_can_run, with the values."""
    wanted, left_out = what_can_run(model, start.values, like)
    return Batch(BACKEND.compute(model, start, wanted, like), start.size), left_out


def channel_axis(model: Model, rank: int) -> int:
    """Layers look at images through other axes only if their file has the channels first."""
    return 1 if rank == 4 and any(layer.axes for layer in model.layers) else -1


def tensor_names(model: Model) -> dict[int, str]:
    """What tables show in the place of indices, which an ONNX file does not have."""
    is_onnx = model.preset().name == "onnxruntime"
    return {index: tensor.name for index, tensor in model.tensors.items() if is_onnx}


def name_left_out(reasons: Mapping[int, str], heading: str = "Left out") -> list[str]:
    """A line for each cause, and one for all the layers that merely lack an operand."""
    groups: dict[str, list[int]] = {}
    for number, reason in reasons.items():
        groups.setdefault(re.sub(r"^tensor \d+ has", "an operand has", reason), []).append(number)
    return [f"{heading}: {listed('layer', numbers)}: {why}." for why, numbers in groups.items()]


def listed(noun: str, numbers: Iterable[int]) -> str:
    """Such as "layers 1 to 3, 7"."""
    values = np.unique(list(numbers))
    runs = np.split(values, np.flatnonzero(np.diff(values) > 1) + 1)
    parts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    more = f" and more, {len(values)} in all" * (len(parts) > 8)
    return f"{noun}{'s' * (len(values) > 1)} {', '.join(parts[:8])}{more}"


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


def layer_of_operands(
    x: Any, w: Any, operator: Any, bias: Any, to: QParams | None, like: Like, options: Any
) -> Subject:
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
    options = {**options, **({"keepdims": True} if operator == "fully_connected" else {})}
    definition = OPERATORS[operator](**options)
    _, y, book, values = plan_call(definition, to or QParams(1.0), like, bias, x=x, w=w)
    arrays = dict(enumerate(on_host(name, operand) for name, operand in values.items()))
    tensors = {0: TensorInfo.of(x.shape, x.params), 1: TensorInfo.of(w.shape, w.params), 3: y}
    if bias is not None:
        tensors[2] = TensorInfo("bias", arrays[2].shape, arrays[2].dtype, None, arrays[2])
    layer = Layer(operator, tuple(arrays), 3, options)
    return Subject(Plan(tensors, {0: layer}, layer.inputs, (3,), book.preset, 1), arrays)


def refuse_with_model(**given: Any) -> None:
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"{name} is given, but a model's layer has its own; leave it out")


def refuse_without_model(given: object) -> None:
    if given is not None:
        raise ValueError("given holds tensors of a model, but there is no model; leave it out")


class Terms(NamedTuple):
    """A weighted layer as plain sums: output [row, channel] runs over x[row] and w[:, channel]."""

    x: Array  # [rows, K, groups], where each group of channels reads its own inputs
    w: Array  # [K, channels]
    x_zero_point: int
    w_zero_point: Array
    bias: Array

    @staticmethod
    def of(layer: Weighted) -> "Terms":
        x, w = layer.x.values.astype(np.int16), layer.step.matrix(layer.w.values).astype(np.int16)
        if layer.step.window is not None:
            x = patches(x, layer.step.window, PADDING)
        rows, channels = math.prod(layer.shape[:-1]), w.shape[1]
        groups = x.shape[-1] if layer.step.depthwise else layer.step.groups
        if groups > 1:
            x = x.reshape(*x.shape[:-1], groups, -1).swapaxes(-1, -2)
        x = x.reshape(rows, len(w), groups)
        bias = 0 if layer.bias is None else layer.bias
        zero_points, biases = (
            np.full(channels, v, np.int64) for v in (layer.step.w_zero_point, bias)
        )
        return Terms(x, w, layer.step.x_zero_point, zero_points, biases)

    def at(self, rows: Array, channels: Array) -> "Terms":
        """Some outputs alone, as the channels of one row."""
        x = self.x[rows, :, channels * self.x.shape[2] // self.w.shape[1]].T[None]
        vectors = self.w_zero_point[channels], self.bias[channels]
        return Terms(x, self.w[:, channels], self.x_zero_point, *vectors)

    def filled(self, padding: int) -> Array:
        """x as [rows, K, 1] or [rows, K, channels], with this value for padding."""
        x, groups = np.where(self.x == PADDING, np.int16(padding), self.x), self.x.shape[2]
        return x if groups == 1 else x.repeat(self.w.shape[1] // groups, 2)


def unclamped(stage: Any, **changes: Any) -> Stage:
    return replace(stage, dtype=INT32, min=None, max=None, **changes)  # type: ignore[no-any-return]
