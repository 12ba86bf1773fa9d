"""Quicker steps with the same bytes, which only a look at the model's graph can find."""

from collections import Counter
from dataclasses import replace

from lowpcl.core.checks import Array
from lowpcl.core.steps import Split
from lowpcl.tools.networks.launchers.sloped_lookups import SlopedLookup, ThenAdded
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


def _swapped(step: SlopedLookup) -> SlopedLookup:
    def function(b: Array, a: Array) -> Array:
        return step.functions.main(a, b)

    return SlopedLookup(Split(function), step.dtypes[::-1], step.slopes[::-1])


def _then_added(plan: Plan, convolution: Planned, addition: Planned) -> Planned | None:
    """Both in one step, which takes the addition's place."""
    _, layer, step, _ = convolution
    if not (type(step) is WeightedSum and step.window and len(list(step.parts())) == 1):
        return None
    adds, inputs = addition.step, addition.layer.inputs
    if not (isinstance(adds, SlopedLookup) and len(inputs) == 2 and not adds.functions.leftover):
        return None
    a, b = (plan.tensors[index] for index in inputs)
    if a.shape != b.shape or a.data is not None or b.data is not None:
        return None
    own, other = inputs
    if other == layer.output:
        own, other, adds = other, own, _swapped(adds)
    y, axes = addition.layer.output, dict(layer.axes or {})
    if own in axes:
        axes[y] = axes[other] = axes[own]
    layer = replace(layer, inputs=(other, *layer.inputs), output=y, axes=axes)
    return convolution._replace(layer=layer, step=ThenAdded(step, adds))


def _with_residuals(plan: Plan, steps: list[Planned]) -> list[Planned]:
    """A convolution does the addition that alone reads its result."""
    readers = Counter([*plan.wanted, *(i for planned in steps for i in planned.layer.inputs)])
    by_result: dict[int, Planned] = {}  # in the order of running
    for planned in steps:
        y = planned.layer.output
        sources = [i for i in by_result if i in planned.layer.inputs and readers[i] == 1]
        for source in reversed(sources):
            if fused := _then_added(plan, by_result[source], planned):
                del by_result[source]
                planned = fused
                break
        by_result[y] = planned
    return list(by_result.values())


def fused_steps(plan: Plan) -> list[Planned]:
    """The plan's steps, less each PAD and each addition that a convolution can do itself."""
    layers = plan.layers.values()
    pads = {p.output: p for p in layers if p.operator == "pad" and len(p.inputs) == 1}
    steps = [
        _with_padding(plan, planned, pad) if (pad := pads.get(planned.layer.inputs[0])) else planned
        for planned in plan.steps
    ]
    unused = pads.keys() - {*plan.wanted, *(i for planned in steps for i in planned.layer.inputs)}
    steps = [_with_slopes(plan, planned) for planned in steps if planned.layer.output not in unused]
    return _with_residuals(plan, steps)
