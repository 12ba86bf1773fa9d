"""What the inspector says of a layer and of one of its elements, as HTML."""

from typing import Any

import numpy as np

from lowpcl.core.checks import Shape
from lowpcl.core.tables import Table, folded, paragraphs
from lowpcl.presets import Preset
from lowpcl.tools.diagnose.explaining.explain import explain

from .comparison import Comparison, Gaps
from .layout import shape_of

_LONGEST_NAME = 60


def _range(values: Any) -> str:
    low, high = np.min(values), np.max(values)
    return f"{low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"


def describe_layer(c: Comparison, number: int) -> str:
    """A sentence, and under it the options and tensors, folded."""
    layer, found, rows = c.model.layers[number], c.findings[number], []
    roles = {i: f"from layer {n}" for n, each in enumerate(c.model.layers) for i in each.outputs}
    roles |= dict.fromkeys(layer.outputs, "output")
    for index in (*layer.inputs, *layer.outputs):
        t = c.model.tensors[index]
        role = roles.get(index, "input" if t.data is None else "constant")
        params = map(_range, (t.params.scale, t.params.zero_point)) if t.params else ("", "")
        name = t.name if len(t.name) <= _LONGEST_NAME else f"{t.name[:_LONGEST_NAME]}..."
        rows.append((role, index, shape_of(t), t.dtype, *params, name))
    options = ", ".join(f"{name}={v}" for name, v in layer.file_options.items() if v is not None)
    table = Table(
        ("role", "tensor", "shape", "dtype", "scale", "zero point", "name"), rows, options
    )
    sentence = f"Layer {number}, {layer.opcode}: {found.note}."
    return paragraphs(sentence) + folded("Its options and tensors", table.html())


def _values(c: Comparison, number: int, gaps: "Gaps | None", element: Shape) -> str:
    index, (first, second) = c.findings[number].tensor, c.sides
    held, tensor = c.values[index][element].item(), c.model.tensors[index]

    def shown(value: float) -> str:
        if tensor.params is None or tensor.params.axis is not None:
            return f"{value:.10g}"
        return f"{value:.10g} (real {tensor.scale * (value - tensor.zero_point):.4g})"

    if gaps is None or gaps[element] is np.ma.masked:
        return f"At {list(element)}, {first} gives {shown(held)}. It was not compared."
    gap = gaps[element]
    ours = held - gap if c.holds_second else held
    if not gap:
        return f"At {list(element)}, {first} and {second} both give {shown(ours)}."
    return (
        f"At {list(element)}, {first} gives {shown(ours)}, and {second} gives "
        f"{ours + gap:.10g}, which is {abs(gap):g} {'higher' if gap > 0 else 'lower'}."
    )


def describe_element(
    c: Comparison, number: int, gaps: "Gaps | None", element: Shape, like: Preset
) -> str:
    """Its value on each side, given the same inputs, and any steps that `explain` has for it."""
    if not np.size(c.values.get(c.findings[number].tensor, ())):
        return paragraphs("This layer has no values to show.")
    said = _values(c, number, gaps, element)
    operands = {i: c.values[i] for i in c.model.layers[number].inputs if i in c.values}
    try:
        why = explain(c.model, operands, element, layer=number, like=like)
    except (ValueError, OverflowError) as error:
        cause, _, _remedy = str(error).partition(";")
        return paragraphs(f"{said}\nHere {cause}.")
    return paragraphs(said) + why._repr_html_()
