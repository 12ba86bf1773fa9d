"""What the runtime does before it fuses: it works out constants, and drops needless copies."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import helper

from .file import Node, OnnxFile
from .fusion import QUANTIZE, stated_params

_FOLDED = (
    *("Constant", "ConstantOfShape", "Range", "Identity", "Cast", QUANTIZE, "Equal", "Where"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Floor", "Ceil", "Gather", "Slice", "Concat"),
    *("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand"),
)


def is_constant(node: Node) -> bool:
    is_known = all(name in node.constants for name in node.inputs if name)
    return node.op in _FOLDED and node.stored is not None and is_known


def _is_copy(node: Node, source: Node | None) -> bool:
    """PyTorch's exporter casts each quantized tensor to the type that it has already."""
    if node.op == "Cast" and source and source.op == QUANTIZE:
        return bool(helper.np_dtype_to_tensor_dtype(stated_params(source).dtype) == node.get("to"))
    return node.op in ("Identity", "Dropout") and len(node.outputs) == 1 and bool(node.input(0))


def simplified(file: OnnxFile) -> Iterator[Node]:
    originals: dict[str, str] = {}
    writers: dict[str, Node] = {}
    for node in file.nodes:
        node = replace(node, inputs=[originals.get(name, name) for name in node.inputs])
        writers[name := node.outputs[0]] = node
        # A node that fails here fails again in the reader, which then says why.
        with contextlib.suppress(TypeError, ValueError), np.errstate(all="ignore"):
            if is_constant(node):
                file.evaluate(node)
                continue
            if _is_copy(node, writers.get(node.input(0))) and name not in file.outputs:
                originals[name] = node.inputs[0]
                continue
        yield node
