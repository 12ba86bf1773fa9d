"""One result of a layer that computes in float32, whatever the types at its ends."""

import math
from fractions import Fraction

import numpy as np

from lowpcl.core.checks import FLOAT32, Array, Shape
from lowpcl.core.scaling import ACTIVATIONS
from lowpcl.tools.diagnose.real_values import as_real, real_results
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.layers import arguments, is_close
from lowpcl.tools.networks.operators.weighted.layers import Conv2D, FullyConnected
from lowpcl.tools.networks.operators.windows import patches

from .explanation import Explanation
from .worked_steps import Row, some_of


def works_in_float(subject: Subject) -> bool:
    layer, tensors = subject.planned.layer, subject.plan.tensors
    ends = {tensors[index].dtype for index in (*layer.inputs[:1], layer.output)}
    return FLOAT32 in ends or subject.runs_as_written


def _terms(subject: Subject, at: Shape) -> tuple[Array, Array, float]:
    """The real inputs, weights and bias of one sum. `at` is in the order of the layer's step."""
    layer, definition = subject.planned.layer, subject.planned.layer.definition
    assert isinstance(definition, FullyConnected | Conv2D)
    y, *described = arguments(layer, subject.plan.tensors)
    stored = [layer.to_step(index, subject.stored(index)) for index in layer.inputs]
    x, w, *bias = map(as_real, described, stored)
    channel, weights = at[-1], np.take(w, at[-1], definition.channel_axis)
    if (window := definition.geometry(*described[:2])[1]) is None:
        inputs = x.reshape(-1, weights.size)[np.ravel_multi_index(at, y.shape) // y.shape[-1]]
    else:
        depth = weights.size // math.prod(window.size)
        first = channel * (x.shape[3] // depth) // y.shape[3] * depth  # of the channel's group
        inputs = patches(x[at[0], ..., first : first + depth], window, 0)[at[1:3]]
    if bias and described[2].dtype != FLOAT32:  # it counts in steps of the accumulator
        bias[0] *= float(described[0].scale) * described[1].params.scale
    return inputs.ravel(), weights.ravel(), float(bias[0][channel]) if bias else 0.0


def _weighted_sum(subject: Subject, at: Shape) -> tuple[list[Row], float]:
    x, w, bias = _terms(subject, at)
    products = math.fsum(x * w)
    rows: list[Row] = [
        ("terms", x.size, f"inputs {some_of(x)} times weights {some_of(w)}"),
        ("sum of products", products, "of real values, here with no rounding"),
        ("bias", bias, "in real units"),
        ("real result", products + bias, "their sum"),
    ]
    return rows, products + bias


def _operands(subject: Subject, index: Shape) -> list[Row]:
    """Those that have a value at this place, as in an element-wise operator."""
    rows: list[Row] = []
    for position, i in enumerate(subject.planned.layer.inputs):
        tensor, name = subject.plan.tensors[i], f"operand {position + 1}"
        sizes = zip(tensor.shape[::-1], subject.y.shape[::-1], strict=False)
        if len(tensor.shape) <= len(index) and all(size in (1, whole) for size, whole in sizes):
            real = np.broadcast_to(as_real(tensor, subject.stored(i)), subject.y.shape)[index]
            rows.append((name, float(real), "its real value at this place"))
        else:
            rows.append((name, "", f"{tensor.dtype} of shape {tensor.shape}"))
    return rows


def _last_step(subject: Subject) -> str:
    layer, tensors = subject.planned.layer, subject.plan.tensors
    if subject.y.params:
        return "rounded and clamped. Near a tie, float32's own errors decide the side"
    if layer.operator.startswith("float_") and any(tensors[i].params for i in layer.inputs):
        return "from integer sums, as the runtime first quantizes the inputs by their own range"
    if is_close(subject.planned.book):
        return "in float32. The runtime's last bits depend on its processor"
    return "in float32"


def explain_in_float(subject: Subject, index: Shape, title: str) -> Explanation:
    layer, y = subject.planned.layer, subject.y
    result = subject.result()[index].item()
    if isinstance(layer.definition, FullyConnected | Conv2D):
        rows, exact = _weighted_sum(subject, layer.step_index(layer.output, index))
    else:
        rows, reals = _operands(subject, index), real_results(subject) if y.params else None
        exact = float(as_real(y, subject.result())[index] if reals is None else reals[index])
        if reals is not None:
            rows.append(("real result", exact, f"of {layer.opcode}"))
    if activation := layer.options.get("activation"):
        exact = float(np.clip(exact, *ACTIVATIONS[activation]))
        rows.append((activation, exact, "to [{}, {}]".format(*ACTIVATIONS[activation])))
    if y.params:
        exact = exact / float(y.scale) + y.zero_point
        rows.append(("steps", exact, f"/ {y.scale!s} + {y.zero_point}"))
    rows.append(("result", result, _last_step(subject)))

    others: dict[str, float] = {}
    for other in subject.under_each_rule() if math.isfinite(exact) else ():
        others[other.plan.preset.name] = other.result()[index].item()
    how = "computed in float32"
    if subject.runs_as_written:
        how += f", as {subject.plan.preset.name} does not fuse its nodes"
    exactly = Fraction(exact if math.isfinite(exact) else 0)
    return Explanation(f"{title} is {result:.9g}, {how}.", tuple(rows), result, exactly, others)
