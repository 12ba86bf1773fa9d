"""A model as a table: its inputs and outputs, and a row for each layer."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lowpcl.core.tables import Table
from lowpcl.core.tensors import TensorInfo
from lowpcl.presets import Preset
from lowpcl.tools.networks.operators.steps import Formula

from .layers import Layer, usual_step

_LONGEST_NAME = 40
_HEADER = ("layer", "operator", "inputs", "output", "shape", "dtype", "scale", "zero point")


def _size(sizes: object) -> str:
    return "x".join(map(str, np.ravel(np.asarray(sizes))))


def _short(name: str) -> str:
    """Converters join the names of all that they fuse with semicolons. The first says most."""
    first = " ".join(name.partition(";")[0].split())
    first = first if len(first) <= _LONGEST_NAME else f"...{first[3 - _LONGEST_NAME :]}"
    return first + ";..." * (";" in name)


def describe(tensor: TensorInfo) -> str:
    scaled = f", scale {tensor.scale!s}, zero point {tensor.zero_point}" if tensor.params else ""
    return f"{tensor.dtype} {_size(tensor.shape) or 'scalar'}{scaled}"


def _options(layer: Layer) -> Iterator[str]:
    options = {} if layer.problem else vars(layer.definition)
    for name in ("size", "stride", "dilation"):
        if options.get(name) and (name, options[name]) != ("dilation", (1, 1)):
            yield f"{name} {_size(options[name])}"
    for name in ("padding", "widths", "activation"):
        if value := layer.options.get(name):
            yield value if isinstance(value, str) else f"padding {np.array(value).tolist()}"


def _where(layer: Layer, tensors: Mapping[int, TensorInfo], preset: Preset) -> str:
    """Where a layer runs within an OpenCL run, if not on the device."""
    if layer.problem:
        return f"unsupported: {layer.problem}"
    step = usual_step(layer, tensors, preset)
    return "in numpy" if isinstance(step, Formula) else ""


def model_table(
    tensors: Mapping[int, TensorInfo],
    layers: Sequence[Layer],
    inputs: Sequence[int],
    outputs: Sequence[int],
    preset: Preset,
) -> Table:
    rows = []
    for number, layer in enumerate(layers):
        y = tensors[layer.output]
        sources = ", ".join(str(i) for i in layer.inputs if tensors[i].data is None)
        weights = [_size(tensors[i].shape) for i in layer.inputs if tensors[i].data is not None]
        params = (y.params.scale, y.params.zero_point) if y.params else ("", "")
        result = (", ".join(map(str, layer.outputs)), _size(y.shape), y.dtype, *params)
        notes = ("".join(weights[:1]), ", ".join(_options(layer)), _short(y.name))
        rows.append(
            (number, layer.opcode, sources, *result, *notes, _where(layer, tensors, preset))
        )
    header = (*_HEADER, "weights", "options", "name", *["runs"] * any(row[-1] for row in rows))
    ends = [
        f"{role}: tensor {i}, {tensors[i].name!r}, {describe(tensors[i])}"
        for role, indices in (("input", inputs), ("output", outputs))
        for i in indices
    ]
    return Table(header, [row[: len(header)] for row in rows], "\n".join(ends))
