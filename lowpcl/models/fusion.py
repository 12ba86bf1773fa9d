"""Layers that a neighbour's kernel can do on the way, which saves a pass over memory."""

from dataclasses import replace

from ..operators.movement import Pad
from ..operators.weighted import WeightedSum
from .layers import Layer
from .plans import Plan, Planned


def _with_padding(plan: Plan, planned: Planned, pad: Layer) -> Planned:
    """A convolution pads with the zero point too, so it can read what its PAD layer reads."""
    _, layer, step, _ = planned
    x, y, definition = plan.tensors[pad.inputs[0]], plan.tensors[pad.output], pad.definition
    if not (type(step) is WeightedSum and step.window and isinstance(definition, Pad)):
        return planned
    if layer.axes or pad.axes or x.params != y.params or not x.size:
        return planned
    samples, *sides, channels = definition.pairs(x)
    if any((*samples, *channels)):
        return planned
    rows, columns = (
        (a + c, b + d) for (a, b), (c, d) in zip(sides, step.window.padding, strict=True)
    )
    window = replace(step.window, image=(x.shape[1], x.shape[2]), padding=(rows, columns))
    layer = replace(layer, inputs=(*pad.inputs, *layer.inputs[1:]))
    return planned._replace(layer=layer, step=replace(step, window=window))


def fused_steps(plan: Plan) -> list[Planned]:
    """The plan's steps, less each PAD whose result only convolutions need."""
    layers = plan.layers.values()
    pads = {p.output: p for p in layers if p.operator == "pad" and len(p.inputs) == 1}
    steps = [
        _with_padding(plan, planned, pad) if (pad := pads.get(planned.layer.inputs[0])) else planned
        for planned in plan.steps
    ]
    unused = pads.keys() - {*plan.wanted, *(i for planned in steps for i in planned.layer.inputs)}
    return [planned for planned in steps if planned.layer.output not in unused]
