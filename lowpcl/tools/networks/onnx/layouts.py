"""Which nodes ONNX Runtime runs with their channels last. For a few, that changes the rounding.

It puts a Transpose on each side of an integer convolution, and then pushes the later one down the
graph for as long as that lessens the work, which it counts in axes that are not of size 1.
"""

from collections.abc import Collection, Sequence

from lowpcl.core.checks import BYTE_TYPES

from .file import DEQUANTIZE, QUANTIZE, Node
from .fusion import Optimizer
from .kinds import ELEMENTWISE, OF_FIRST_OPERAND
from .pairs import stated
from .wiring import NOBODY

_ENDS = ("Transpose", "Reshape", "Shape")  # these swallow a Transpose, or stop it
_POOLS = ("AveragePool", "GlobalAveragePool")


class Layouts:
    """`last` are the nodes that run with their channels last."""

    def __init__(
        self, optimizer: Optimizer, nodes: Sequence[Node], fused: Collection[Node], open_batch: bool
    ) -> None:
        self._optimizer, self._wiring, self._fused = optimizer, optimizer.wiring, fused
        self._open_batch = open_batch
        self._leading: set[str] = set()  # tensors from which a Transpose would reach another
        for node in reversed(nodes):
            passes = node.op not in _ENDS and self._leading.intersection(node.outputs)
            if self._is_convolution(node) or node.op == "Transpose":
                self._leading.add(node.inputs[0])
            elif passes:
                self._leading.update(self._movable(node))
        self.last: set[Node] = set()
        for node in nodes:
            if self._is_convolution(node) or self._is_pushed_through(node):
                self.last.add(node)

    def _is_convolution(self, node: Node) -> bool:
        return node.op == "Conv" and node in self._fused

    def _is_absorbed(self, node: Node) -> bool:
        """Whether it is part of the fused group before it."""
        writer = self._wiring.writer(node.input(0))
        if node.op in (QUANTIZE, "Relu", "Clip") and writer is not NOBODY:
            return writer in self._fused or (writer.op != QUANTIZE and self._is_absorbed(writer))
        return False

    def _movable(self, node: Node) -> list[str]:
        """The operands from which a Transpose can pass to the results."""
        if node.op in _POOLS:
            return [node.inputs[0]] if node in self._fused else []
        if node.op == "Softmax" and node in self._fused:
            return []
        if node.op == "Resize" and len(self._optimizer.describe(node.inputs[0]).shape) != 4:
            return []
        if node.op in OF_FIRST_OPERAND:
            return [node.inputs[0]]
        if node.op in (*ELEMENTWISE, "Concat"):
            return [name for name in node.inputs if self._optimizer.describe(name).shape]
        return []

    def _rank(self, name: str) -> int:
        batch, *sizes = self._optimizer.describe(name).shape or [1]
        rank = len([size for size in sizes if size != 1])
        if batch != 1 or self._open_batch:
            rank += 1
        return rank

    def _on_integers(self, node: Node) -> bool:
        """Whether no DequantizeLinear is left before it."""
        if node in self._fused:
            return True
        if node.op not in ("MaxPool", "Resize", "Split", "Slice", "Squeeze", "Unsqueeze", *_ENDS):
            return False
        if node.op == "Resize" and node.get("mode", "nearest") != "nearest":
            return False
        source = self._optimizer.source(node.inputs[0])[0]
        reader = self._wiring.only_reader(node.outputs[0])
        if source is NOBODY or reader.op != QUANTIZE:
            return source is not NOBODY and node.op not in ("Resize", "Split")
        return stated(source) is not None and stated(source) == stated(reader)

    def _stored(self, name: str, reader: Node) -> str:
        """The tensor that a node really reads."""
        writer = self._wiring.writer(name)
        return writer.inputs[0] if writer.op == DEQUANTIZE and self._on_integers(reader) else name

    def _can_go(self, name: str) -> bool:
        """Whether all readers of a tensor can take in the Transpose that gives it."""
        readers = []
        for reader in self._wiring.readers[name]:
            later = self._wiring.readers[reader.outputs[0]] if reader.op == DEQUANTIZE else []
            readers += [node if self._on_integers(node) else reader for node in later] or [reader]
        return all(self._is_convolution(node) or self._movable(node) for node in readers)

    def _cost(self, name: str) -> int:
        writer = self._wiring.writer(name)
        if writer.op == DEQUANTIZE and writer not in self.last:
            return self._cost(writer.inputs[0])
        if self._optimizer.describe(name).data is not None:
            return 0
        if writer not in self.last:
            return self._rank(name)
        return -self._rank(name) if self._can_go(name) else 0

    def _is_pushed_through(self, node: Node) -> bool:
        operands = [self._stored(name, node) for name in self._movable(node)]
        if node.op in _ENDS or not any(self._wiring.writer(x) in self.last for x in operands):
            return False
        writer = self._wiring.writer(node.inputs[0])
        if self._is_absorbed(node) or (node.op == QUANTIZE and self._on_integers(writer)):
            return True
        is_bytes = (
            self._on_integers(node) or self._optimizer.describe(node.inputs[0]).dtype in BYTE_TYPES
        )
        if node.op == "MaxPool":
            return is_bytes
        if node.op == "Resize" and is_bytes and node.get("mode", "nearest") == "linear":
            return True
        cost = sum(map(self._cost, operands))
        if not self._leading.intersection(node.outputs):
            cost += max(map(self._rank, node.outputs))
        return cost < 0
