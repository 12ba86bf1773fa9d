"""Which node writes each tensor, and which nodes read it."""

from collections import defaultdict
from collections.abc import Sequence

from .file import QUANTIZE, Node
from .parameters import CLAMPS

# Quantizing before one of these gives the same bytes as quantizing after it.
_ORDER_KEEPING = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice"),
    *("MaxPool", "GlobalMaxPool", *CLAMPS),
)
_CROSSED = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
NOBODY = Node("", [], [""])


def is_crossed(node: Node, opset: int) -> bool:
    """Whether ONNX Runtime copies a pair from one side of a node to the other."""
    return node.op in _CROSSED and (node.op != "MaxPool" or opset >= 12)


class Wiring:
    """A node that reads a tensor twice is listed twice. An output has the reader "output"."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[str]) -> None:
        self.connect(nodes, outputs)

    def connect(self, nodes: Sequence[Node], outputs: Sequence[str]) -> None:
        self._writers = {name: node for node in nodes for name in node.outputs}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in [*nodes, Node("output", outputs, [""])]:
            for name in filter(None, node.inputs):
                self.readers[name].append(node)

    def writer(self, name: str) -> Node:
        return self._writers.get(name, NOBODY)

    def only_reader(self, name: str) -> Node:
        return self.readers[name][0] if len(self.readers[name]) == 1 else NOBODY

    def only_reshapes(self, sizes: str) -> bool:
        """Whether some sizes are only picked and joined, to be the shape of a Reshape."""
        for node in self.readers[sizes]:
            is_picked = node.op in ("Gather", "Unsqueeze", "Concat")
            if not (self.only_reshapes(node.outputs[0]) if is_picked else node.op == "Reshape"):
                return False
        return True

    def way_to_quantize(self, name: str) -> list[Node]:
        """The nodes from a float tensor to its only QuantizeLinear, if they keep values' order."""
        way = []
        while readers := [node for node in self.readers[name] if node.op != "Shape"]:
            way.append(node := readers[0])
            if node.input(0) != name or len(readers) > 1 or len(node.outputs) > 1:
                break
            if node.op == QUANTIZE:
                return way
            if node.op not in _ORDER_KEEPING:
                break
            name = node.outputs[0]
        return []
