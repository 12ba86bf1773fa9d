"""Groups of nodes: DequantizeLinear, a float operator, QuantizeLinear. Which does the runtime fuse?

A QOperator node is such a group already fused, so it is spelled out, and both forms are read alike.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import BYTE_TYPES, INT8, LIMITS, UINT8, DType
from lowpcl.core.tensors import TensorInfo
from lowpcl.core.values import QParams

from .file import Node

DEQUANTIZE, QUANTIZE = "DequantizeLinear", "QuantizeLinear"
# Where a QOperator has (tensor, scale, zero point) of each operand, and the result's parameters.
_SLOTS = {
    "QLinearConv": ((0, 3), 6),
    "QLinearMatMul": ((0, 3), 6),
    "QGemm": ((0, 3), 7),
    "QLinearAdd": ((0, 3), 6),
    "QLinearMul": ((0, 3), 6),
    "QLinearConcat": (range(2, 3000, 3), 0),
    "QLinearAveragePool": ((0,), 3),
    "QLinearGlobalAveragePool": ((0,), 3),
    "QLinearLeakyRelu": ((0,), 3),
    "QLinearSigmoid": ((0,), 3),
    "QLinearSoftmax": ((0,), 3),
}
_BIAS_SLOTS = {"QLinearConv": 8, "QGemm": 6}
_FUSED = {op.removeprefix("QLinear").removeprefix("Q") for op in _SLOTS}
_NEVER_FUSED = {
    "ReduceMean": "export them as GlobalAveragePool",
    "ConvTranspose": "upsample with a Conv and a DepthToSpace, or with a Resize",
}
_CLAMPS = ("Relu", "Clip")
# The runtime moves quantization across these. It would change no byte across the others either.
_CROSSED = ("Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_ORDER_KEEPING = (*_CROSSED, *_CLAMPS, "Flatten", "GlobalMaxPool")


def spelled_out(node: Node) -> Iterator[Node]:
    if node.op not in _SLOTS:
        yield node
        return
    (slots, result), (name, *_) = _SLOTS[node.op], node.outputs
    operands = {
        f"{name}/{slot}": node.inputs[slot : slot + 3] for slot in slots if node.input(slot)
    }
    axis = 0 if node.op == "QLinearConv" or node.attributes.get("transB") else -1
    for real, x in operands.items():
        yield Node(DEQUANTIZE, x, [real], "", {"axis": axis}, node.constants)
    bias = [node.input(_BIAS_SLOTS[node.op])] if node.op in _BIAS_SLOTS else []
    op = node.op.removeprefix("QLinear").removeprefix("Q")
    real = f"{name}/real" if node.input(result) else name
    yield replace(node, op=op, inputs=[*operands, *bias], outputs=[real], stored=None)
    if real != name:
        inputs = [real, *node.inputs[result:][:2]]
        yield Node(QUANTIZE, inputs, [name], node.label, {}, node.constants)


def stated_params(node: Node, dtype: DType | None = None) -> QParams:
    """Those of a QuantizeLinear or a DequantizeLinear."""
    node.require(block_size=0)
    if dtype is None:
        dtype = INT8 if node.get("output_dtype", 0) == 3 else UINT8  # ONNX's number for int8
        dtype = node.constants.get(node.input(2), np.zeros(0, dtype)).dtype
    checks.as_dtype("the quantized type", dtype, BYTE_TYPES)
    scale, zero_point = node.get("scale", slot=1), node.get("zero point", 0, 2)
    axis = node.get("axis", 1) if max(np.size(scale), np.size(zero_point)) > 1 else None
    return QParams(scale, zero_point, dtype, axis)


def limits(node: Node) -> tuple[float, float]:
    """Of a Relu or a Clip."""
    low = node.get("min", 0 if node.op == "Relu" else -np.inf, 1)
    return np.ravel(low)[0], np.ravel(node.get("max", np.inf, 2))[0]


def is_needless(node: Node, to: QParams) -> bool:
    """Whether it is a Relu or a Clip that quantizing to `to` does anyway."""
    if node.op not in _CLAMPS:
        return False
    low, high = np.rint(np.array(limits(node), np.float32) / to.scale) + to.zero_point
    return bool(low <= LIMITS[to.dtype][0] and high >= LIMITS[to.dtype][1])


def _enclosed(nodes: Sequence[Node], outputs: Sequence[str]) -> set[str]:
    """The float tensors that come from a DequantizeLinear, and are quantized before any output."""
    passing = [node for node in nodes if node.op not in (QUANTIZE, "Shape")]
    dequantized: set[str] = set()
    exposed = set(outputs)
    for node in passing:
        if node.op == DEQUANTIZE or dequantized.intersection(node.inputs):
            dequantized.update(node.outputs)
    for node in reversed(passing):
        if exposed.intersection(node.outputs):
            exposed.update(node.inputs)
    return dequantized - exposed


class Wiring:
    def __init__(self, nodes: Sequence[Node], outputs: Sequence[str]) -> None:
        self.writers = {name: node for node in nodes for name in node.outputs}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in [*nodes, Node("output", outputs, [])]:
            for name in node.inputs:
                self.readers[name].append(node)
        self.all_paired = all(self.is_paired(n.outputs[0]) for n in nodes if n.op == QUANTIZE)
        self.enclosed = _enclosed(nodes, outputs)

    def way_to_quantize(self, name: str) -> list[Node]:
        """The nodes from a float tensor to its only QuantizeLinear, if they keep values' order."""
        way = []
        while readers := [node for node in self.readers[name] if node.op != "Shape"]:
            way.append(node := readers[0])
            if node.input(0) != name or any(n.inputs != node.inputs for n in readers):
                break
            if all(n.op == QUANTIZE for n in readers):
                return way
            if len(readers) > 1 or node.op not in _ORDER_KEEPING:
                break
            name = node.outputs[0]
        return []

    def is_paired(self, name: str) -> bool:
        """Whether a quantized tensor has one reader. Only then does x86 turn int8 into uint8."""
        readers = self.readers[name]
        is_quantized_here = name in self.writers and self.writers[name].label == QUANTIZE
        is_read_once = [node.label for node in readers] == [DEQUANTIZE]
        return is_quantized_here and is_read_once and len(self.readers[readers[0].outputs[0]]) == 1

    def why_float(self, node: Node, operands: Sequence[TensorInfo], way: list[Node]) -> str:
        """What to do about a group that could fuse, but that the runtime would leave in float."""
        if node.label in _NEVER_FUSED:
            return _NEVER_FUSED[node.label]
        if node.label not in _FUSED:
            return ""
        to = stated_params(way[-1])
        types = {x.name: x.dtype for x in operands} | {way[-1].outputs[0]: to.dtype}
        signed = [dtype == INT8 and not self.is_paired(name) for name, dtype in types.items()]
        if any(signed) and (node.op in ("Conv", "MatMul") or not all(signed)):
            return "quantize activations to uint8, or set session.qdqisint8allowed to 1"
        for later in way[:-1]:
            if later.op not in _CROSSED and not is_needless(later, to):
                return f"quantize before the {later.op} too, or to a range that makes it needless"
        for earlier in (self.writers[name] for name in node.inputs[: len(operands)]):
            if earlier.op not in (DEQUANTIZE, *_CROSSED):
                return f"quantize after the {earlier.op} too"
        return ""
