"""Changes to a file's nodes that keep their meaning, so that the reader meets fewer forms.

A group is DequantizeLinear, a float operator and QuantizeLinear. A QOperator node is a group that
is fused already, so it is spelled out, and both forms are read alike.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lowpcl.core.checks import Array

from .evaluation import evaluate, is_constant
from .file import DEQUANTIZE, QUANTIZE, Node, OnnxFile, as_dtype
from .parameters import quantized_type

# Where a QOperator has (tensor, scale, zero point) of each operand, and the result's parameters.
_SLOTS = {
    "QLinearConv": ((0, 3), 6),
    "QLinearMatMul": ((0, 3), 6),
    "QGemm": ((0, 3), 7),
    "QLinearAdd": ((0, 3), 6),
    "QLinearMul": ((0, 3), 6),
    "QLinearConcat": (range(2, 3000, 3), 0),
    "QLinearWhere": ((1, 4), 7),
    "QLinearAveragePool": ((0,), 3),
    "QLinearGlobalAveragePool": ((0,), 3),
    "QLinearLeakyRelu": ((0,), 3),
    "QLinearSigmoid": ((0,), 3),
    "QLinearSoftmax": ((0,), 3),
}
_BIAS_SLOTS = {"QLinearConv": 8, "QGemm": 6}


def is_qoperator(node: Node) -> bool:
    return node.label in _SLOTS


def _spelled_out(node: Node) -> Iterator[Node]:
    (slots, result), (name, *_) = _SLOTS[node.op], node.outputs
    operands = {
        f"{name}/{slot}": node.inputs[slot : slot + 3] for slot in slots if node.input(slot)
    }
    axis = 0 if node.op == "QLinearConv" or node.attributes.get("transB") else -1
    for real, x in operands.items():
        yield Node(DEQUANTIZE, x, [real], node.label, {"axis": axis}, node.constants)
    inputs = [node.input(0), *operands] if node.op == "QLinearWhere" else [*operands]
    if node.op in _BIAS_SLOTS:
        inputs.append(node.input(_BIAS_SLOTS[node.op]))
    op = node.op.removeprefix("QLinear").removeprefix("Q")
    real = f"{name}/real" if node.input(result) else name
    yield replace(node, op=op, inputs=inputs, outputs=[real], stored=None)
    if real != name:
        inputs = [real, *node.inputs[result:][:2]]
        yield Node(QUANTIZE, inputs, [name], node.label, {}, node.constants)


def _is_copy(node: Node, source: Node | None) -> bool:
    """PyTorch's exporter casts each quantized tensor to the type that it has already."""
    if node.op == "Cast" and source and source.op == QUANTIZE:
        return quantized_type(source) == as_dtype("its result", node.get("to"))
    if node.op == "Dropout":
        return len(node.outputs) == 1 and not node.get("training_mode", False, 2)
    return node.op == "Identity" and len(node.inputs) == 1


def _key(node: Node) -> tuple[object, ...]:
    """Equal for two QuantizeLinear nodes that do the same."""
    constants = [node.constants.get(name) for name in node.inputs[1:]]
    given = zip(node.inputs[1:], constants, strict=True)
    values = [name if x is None else (x.dtype, x.shape, x.tobytes()) for name, x in given]
    return node.input(0), *values, str(node.attributes)


def _transposed_weights(transpose: Node, weights: Node) -> Node:
    """DequantizeLinear of the transposed integers, in place of Transpose of the real weights."""
    values, name = weights.constants[weights.inputs[0]], transpose.outputs[0]
    weights.require(block_size=0)
    order = list(transpose.get("perm", range(values.ndim)[::-1]))
    weights.constants[f"{name}/stored"] = np.ascontiguousarray(values.transpose(order))
    attributes = weights.attributes | {"axis": order.index(weights.get("axis", 1) % values.ndim)}
    inputs = [f"{name}/stored", *weights.inputs[1:]]
    return replace(weights, inputs=inputs, outputs=[name], attributes=attributes, stored=None)


def simplified(file: OnnxFile, constants: dict[str, Array]) -> Iterator[Node]:
    """Copies of the nodes. The results of those that can be worked out go to `constants`."""
    originals: dict[str, str] = {}
    writers: dict[str, Node] = {}
    quantized: dict[tuple[object, ...], str] = {}
    for node in file.nodes:
        inputs = [originals.get(name, name) for name in node.inputs]
        node = replace(node, inputs=inputs, constants=constants, asked=set())
        name, source = node.outputs[0], writers.get(node.input(0))
        # A node that fails here fails again in the reader, which then says why.
        with contextlib.suppress(TypeError, ValueError), np.errstate(all="ignore"):
            if is_constant(node):
                evaluate(node, file.opset)
                continue
            if _is_copy(node, source) and name not in file.outputs:
                originals[name] = node.inputs[0]
                continue
            if node.op == QUANTIZE and name not in file.outputs:
                originals[name] = quantized.setdefault(_key(node), name)
                if originals[name] != name:
                    continue
            is_weights = source and source.op == DEQUANTIZE and source.input(0) in constants
            if node.op == "Transpose" and source and is_weights:
                node = _transposed_weights(node, source)
        writers[name] = node
        yield from _spelled_out(node) if node.op in _SLOTS else [node]
