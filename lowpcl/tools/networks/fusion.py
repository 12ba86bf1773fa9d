"""Quicker steps with the same bytes, which only a look at the model's graph can find."""

from dataclasses import replace

from lowpcl.tools.networks.launchers.planes import SlopedLookup
from lowpcl.tools.networks.operators.moving.movement import Pad
from lowpcl.tools.networks.operators.steps import Lookup
from lowpcl.tools.networks.operators.weighted.sums import WeightedSum

from .layers import Layer
from .plans import Plan, Planned

_SIGNS = {"add": (1, 1), "subtract": (1, -1), "quantize": (1,)}  # of the linear operators' operands


def _with_slopes(plan: Plan, planned: Planned) -> Planned:
    _, layer, step, _ = planned
    y, *operands = (plan.tensors[index] for index in (layer.output, *layer.inputs))
    on_bytes = all(tensor.params and tensor.dtype.itemsize == 1 for tensor in (y, *operands))
    if not (layer.operator in _SIGNS and isinstance(step, Lookup) and on_bytes):
        return planned
    signed = zip(_SIGNS[layer.operator], operands, strict=True)
    slopes = tuple(sign * float(x.scale) / float(y.scale) for sign, x in signed)
    return planned._replace(step=SlopedLookup(step.functions, step.dtypes, slopes))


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
    return [_with_slopes(plan, planned) for planned in steps if planned.layer.output not in unused]
