"""A model as a table: its inputs and outputs, and a row for each layer."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lowpcl.core.checks import Shape
from lowpcl.core.tables import Table
from lowpcl.presets import NoRule, Preset
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.viz.wording import counted

from .layers import Layer, is_close, plan_layer, rulebook
from .tensors import TensorInfo

_LONGEST_NAME = 40
_MOST_OPERATORS = 6
_TENSOR_COLUMNS = ("shape", "dtype", "scale", "zero point", "inputs", "output", "weights", "name")


def size_text(sizes: object) -> str:
    return "x".join(map(str, np.ravel(np.asarray(sizes))))


def short_name(name: str) -> str:
    """Converters join the names of all that they fuse with semicolons. The first says most."""
    first = " ".join(name.partition(";")[0].split())
    first = first if len(first) <= _LONGEST_NAME else f"...{first[3 - _LONGEST_NAME :]}"
    return f"{first};..." if ";" in name else first


def describe(tensor: TensorInfo) -> str:
    scaled = f", scale {tensor.scale!s}, zero point {tensor.zero_point}" if tensor.params else ""
    return f"{tensor.dtype} {size_text(tensor.shape) or 'scalar'}{scaled}"


def _options(layer: Layer) -> Iterator[str]:
    options = {} if layer.problem else vars(layer.definition)
    for name in ("size", "stride", "dilation"):
        if options.get(name) and (name, options[name]) != ("dilation", (1, 1)):
            yield f"{name} {size_text(options[name])}"
    in_file = layer.file_options
    for name in ("padding", "widths", "activation"):
        if value := in_file.get(name):
            yield value if isinstance(value, str) else f"padding {np.array(value).tolist()}"
    if in_file.get("axis") is not None:
        yield f"axis {', '.join(map(str, np.ravel(in_file['axis'])))}"
    if attributes := str(in_file.get("node", "")):
        yield attributes


def _standing(layer: Layer, tensors: Mapping[int, TensorInfo], preset: Preset) -> tuple[str, str]:
    """Whether a layer is exact, close, refused or unsupported, and what there is to add."""
    if layer.problem:
        return "unsupported", f": {layer.problem}"
    book = rulebook(layer, tensors, preset)
    try:
        step = plan_layer(book, layer, tensors)
    except NoRule as error:
        return "refused", f": {error}"
    notes = [", not fused"] if layer.spelling and layer.spelling.is_float(layer, preset) else []
    if isinstance(step, Formula):
        notes.append(", in numpy")
    return "close" if is_close(book) else "exact", "".join(notes)


def _summary(layers: Sequence[Layer], standings: Sequence[str], preset: Preset) -> str:
    if not layers:
        return "no layers"
    counts = Counter(layer.opcode for layer in layers).most_common()
    operators = [f"{count} {opcode}" for opcode, count in counts[:_MOST_OPERATORS]]
    if others := sum(count for _, count in counts[_MOST_OPERATORS:]):
        operators.append(counted(others, "other"))
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(standings).most_common())
    return f"{counted(len(layers), 'layer')}: {', '.join(operators)}\nlike {preset.name}: {kinds}"


def _tensor_columns(layer: Layer, tensors: Mapping[int, TensorInfo]) -> tuple[object, ...]:
    y = tensors[layer.output]
    params = (y.params.scale, y.params.zero_point) if y.params else ("", "")
    sources = ", ".join(str(i) for i in layer.inputs if tensors[i].data is None)
    weights = next(
        (size_text(tensors[i].shape) for i in layer.inputs if tensors[i].data is not None), ""
    )
    outputs = ", ".join(map(str, layer.outputs))
    return size_text(y.shape), y.dtype, *params, sources, outputs, weights, short_name(y.name)


def model_table(
    tensors: Mapping[int, TensorInfo],
    layers: Sequence[Layer],
    inputs: Sequence[int],
    outputs: Sequence[int],
    preset: Preset,
    open_sizes: Mapping[int, Shape],
) -> Table:
    standings = [_standing(layer, tensors, preset) for layer in layers]
    rows, notable = [], []
    for number, (layer, (kind, note)) in enumerate(zip(layers, standings, strict=True)):
        options = ", ".join(_options(layer))
        rows.append((number, layer.opcode, kind + note, options, *_tensor_columns(layer, tensors)))
        if kind in ("refused", "unsupported"):
            notable.append(rows[-1])
    title = [_summary(layers, [kind for kind, _ in standings], preset)]
    for role, indices in (("input", inputs), ("output", outputs)):
        for index in indices:
            line = f"{role}: tensor {index}, {tensors[index].name!r}, {describe(tensors[index])}"
            if index in open_sizes:
                line += f"; takes ({', '.join(str(n or 'any') for n in open_sizes[index])})"
            title.append(line)
    header = ("layer", "operator", "result", "options", *_TENSOR_COLUMNS)
    return Table(header, rows, "\n".join(title), notable)
